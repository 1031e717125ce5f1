//! Why a pod waits, and why a node stays.

use std::fmt;

use itertools::Itertools;
use tenon_planner::{self as planner, Why};
use tenon_provider_api::{SmolStr, Taint, labels};

use super::live::Sighting;
use super::report::{Detail, Event, Explanation};
use super::{Model, some_of};
use crate::api::ConditionStatus;
use crate::api::keys::condition::{DRAINED, DRIFTED, INITIALIZED, LAUNCHED, REGISTERED, VOLUMES_DETACHED};
use crate::engine::disruption::{Blocker, Horizon};
use crate::state::{Claim, Kind, Place};

/// The object to explain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Pod { namespace: Option<String>, name: String },
    Node(String),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot explain {0:?}; write pod/NAME, pod/NAMESPACE/NAME or node/NAME")]
pub struct BadSubject(String);

impl Subject {
    pub fn parse(text: &str) -> Result<Self, BadSubject> {
        let is_name = |part: &&str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let parts = text.split('/').collect_vec();
        match parts[..] {
            _ if !parts.iter().all(is_name) => Err(BadSubject(text.into())),
            ["pod" | "pods" | "po", name] => Ok(Self::Pod { namespace: None, name: name.into() }),
            ["pod" | "pods" | "po", namespace, name] => {
                Ok(Self::Pod { namespace: Some(namespace.into()), name: name.into() })
            }
            ["node" | "nodes" | "no", name] => Ok(Self::Node(name.into())),
            _ => Err(BadSubject(text.into())),
        }
    }

    /// Gives a pod that has no namespace this one.
    #[must_use]
    pub fn in_namespace(mut self, otherwise: &str) -> Self {
        if let Self::Pod { namespace, .. } = &mut self {
            namespace.get_or_insert_with(|| otherwise.into());
        }
        self
    }

    pub(super) fn parts(&self) -> (Kind, Option<&str>, &str) {
        match self {
            Self::Pod { namespace, name } => {
                (Kind::Pod, Some(namespace.as_deref().unwrap_or("default")), name)
            }
            Self::Node(name) => (Kind::Node, None, name),
        }
    }

    fn key(&self) -> SmolStr {
        let (_, namespace, name) = self.parts();
        namespace.into_iter().chain([name]).join("/").into()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", if matches!(self, Self::Node(_)) { "node" } else { "pod" }, self.key())
    }
}

/// A reason, and a sentence without its capital and its full stop.
type Answer = (SmolStr, String);

fn answer(reason: &str, message: impl fmt::Display) -> Answer {
    (reason.into(), message.to_string())
}

#[derive(Default)]
struct Details(Vec<Detail>);

impl Details {
    fn add(&mut self, about: impl fmt::Display, message: impl fmt::Display) {
        self.0.push(Detail { about: about.to_string(), message: message.to_string() });
    }

    /// Adds each of these conditions that is unmet and says why.
    fn unmet(&mut self, claim: &Claim, names: &[&str]) {
        let conditions = names.iter().filter_map(|name| claim.status.conditions.get(name));
        for condition in
            conditions.filter(|it| it.status != ConditionStatus::True && !it.message.is_empty()).take(1)
        {
            self.add(
                format!("Not {}", condition.name.to_lowercase()),
                format!("{}: {}", condition.reason, condition.message),
            );
        }
    }
}

impl Model {
    pub fn explain(mut self, subject: &Subject, sighting: Sighting) -> Explanation {
        let mut details = Details::default();
        let (reason, mut message) = match subject {
            Subject::Pod { .. } => self.explain_pod(&subject.key(), &sighting, &mut details),
            Subject::Node(_) => self.explain_node(&subject.key(), &mut details),
        };
        if let Some(first) = message.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        message.extend((!message.ends_with('.')).then_some('.'));
        self.notes.extend(sighting.notes);
        let object = subject.to_string();
        Explanation {
            object,
            reason,
            message,
            details: details.0,
            events: sighting.events,
            notes: self.notes,
        }
    }

    fn explain_pod(&self, key: &SmolStr, sighting: &Sighting, details: &mut Details) -> Answer {
        let Some(pod) = self.engine.cluster.pods.get(key) else {
            return answer("Finished", "it has finished, and needs no node");
        };
        if !pod.shape().requests.is_empty() {
            details.add("Requests", &pod.shape().requests);
        }
        let gates = sighting.object["spec"]["schedulingGates"].as_array().into_iter().flatten();
        let gates = gates.filter_map(|gate| gate["name"].as_str()).join(", ");
        match &pod.place {
            Place::On(node) => answer("Scheduled", format!("it is on node {node}")),
            _ if pod.deleted.is_some() => answer("Deleted", "it is being deleted, and needs no node"),
            _ if pod.belongs_to_node() => {
                answer("DaemonPod", "it belongs on one node, so no other is launched for it")
            }
            _ if !gates.is_empty() => answer("Gated", format!("it waits for its scheduling gates: {gates}")),
            Place::Held | Place::Nominated(_) => {
                answer("HeldByScheduler", "kube-scheduler is making room for it, or has yet to give up")
            }
            Place::Undecided => answer(
                "NotYetTried",
                "no scheduler has tried it; check its schedulerName, and that kube-scheduler runs",
            ),
            Place::Unschedulable => self.explain_pending(key, &sighting.events, details),
        }
    }

    fn explain_pending(&self, key: &SmolStr, events: &[Event], details: &mut Details) -> Answer {
        let plan = planner::plan(&self.engine.snapshot());
        let holds = |pods: &[planner::Pod]| pods.iter().any(|pod| pod.name == *key);
        if let Some(unplaced) = plan.unplaced.iter().find(|unplaced| unplaced.pod.name == *key) {
            let Why::Pools(causes) = &*unplaced.why else {
                return answer(unplaced.why.reason(), &unplaced.why);
            };
            causes.iter().skip(1).for_each(|(pool, cause)| details.add(format!("NodePool {pool}"), cause));
            return answer(unplaced.why.reason(), Why::Pools(causes.iter().take(1).cloned().collect()));
        }
        if let Some(planner::Placement { node, .. }) =
            plan.placements.iter().find(|placement| holds(&placement.pods))
        {
            let cluster = &self.engine.cluster;
            let Some(claim) =
                cluster.claims.get(node).or(cluster.claim_of(node)).filter(|claim| !claim.is_initialized())
            else {
                return answer(
                    "FitsExistingNode",
                    format!(
                        "it fits on {node}, so no node is launched; kube-scheduler's events say why it waits"
                    ),
                );
            };
            details.unmet(claim, &[LAUNCHED, REGISTERED, INITIALIZED]);
            return answer(
                "WaitingForNode",
                format!("NodeClaim {} will have room for it once it has started", claim.meta.name),
            );
        }
        for planner::NewNode { spec, .. } in plan.new_nodes.iter().filter(|node| holds(&node.pods)) {
            let node = format!(
                "{} {} in NodePool {}",
                spec.offering.capacity_type, spec.instance_type.name, spec.pool
            );
            details.add("Would fit", format!("{node}, at an estimated {} an hour", spec.offering.price));
        }
        // Only the controller knows what is sold out, and which pools are backing off.
        let last_word =
            events.iter().rev().find(|event| event.reason == "Nominated" || refusal(event).is_some());
        last_word.and_then(refusal).unwrap_or_else(|| {
            answer(
                "AwaitingLaunch",
                "a node can be launched for it, and none has been yet; if that lasts, run `tenon doctor`",
            )
        })
    }

    fn explain_node(&mut self, name: &SmolStr, details: &mut Details) -> Answer {
        let cluster = &self.engine.cluster;
        let (Some(node), Some(claim)) = (cluster.nodes.get(name), cluster.claim_of(name)) else {
            return answer("Unmanaged", "it has no NodeClaim, so Tenon never removes it");
        };
        let kind = [labels::CAPACITY_TYPE, labels::INSTANCE_TYPE]
            .iter()
            .filter_map(|key| node.meta.label(key))
            .join(" ");
        let price = self.engine.price_of(claim).map(|price| format!(", at an estimated {price} an hour"));
        details.add("Instance", kind + &price.unwrap_or_default());
        details.add(
            "NodeClaim",
            format!("{} of NodePool {}", claim.meta.name, claim.pool().map_or("(none)", |pool| pool)),
        );
        let pods = cluster.pods_on(name).filter(|pod| pod.is_movable()).map(|pod| pod.key()).collect_vec();
        details.add("Pods to move", if pods.is_empty() { "none".into() } else { some_of(pods) });
        if let Some(lifetime) = claim.spec.node.expire_after.get() {
            details.add("Expires", crate::time::after(claim.meta.created, lifetime));
        }
        let drift = claim.status.conditions.get(DRIFTED).filter(|_| claim.is(DRIFTED));
        drift.inspect(|drift| details.add("Drifted", format!("{}: {}", drift.reason, drift.message)));

        if claim.meta.is_deleting() || node.meta.is_deleting() {
            details.unmet(claim, &[DRAINED, VOLUMES_DETACHED]);
            return answer("Terminating", "it is being drained and removed");
        }
        if node.has_taint(&Taint::DISRUPTED) {
            return answer("Leaving", "it goes as soon as its replacement is ready");
        }
        details.unmet(claim, &[REGISTERED, INITIALIZED]);
        let is_drifted = drift.is_some();
        match (self.verdict(name, Horizon::Now), is_drifted) {
            (Some((reason, message)), _) if reason == "NotQuiet" => {
                self.verdict(name, Horizon::Eventually).inspect(|(_, then)| details.add("After that", then));
                (reason, message)
            }
            (Some(verdict), false) => verdict,
            (None, false) => self.verdict(name, Horizon::Eventually).unwrap_or_else(|| {
                answer("NoNodePool", "its NodePool is gone, or belongs to another provider")
            }),
            (Some(verdict), true)
                if matches!(
                    &*verdict.0,
                    "Drifted"
                        | "DoNotDisrupt"
                        | "PodDisruptionBudget"
                        | "PodHasNoPlace"
                        | "NodePoolWeight"
                        | "PodPreference"
                        | "NotInitialized"
                ) =>
            {
                verdict
            }
            (_, true) => answer(
                "Budget",
                "it has drifted, and is replaced once its NodePool's disruption budget allows",
            ),
        }
    }

    /// What one pass of disruption makes of a node, if it gets as far as that node.
    fn verdict(&mut self, node: &SmolStr, horizon: Horizon) -> Option<Answer> {
        let review = self.engine.review(horizon, self.now);
        if let Some((reason, found)) =
            review.answer.moves.iter().find(|(_, found)| found.remove.contains(node))
        {
            let launched = found.launch.iter().map(|new| &new.spec.instance_type.name).collect_vec();
            let what = if launched.is_empty() {
                "removed".into()
            } else {
                format!("replaced by {}", some_of(launched))
            };
            let others = found.remove.iter().filter(|other| *other != node).collect_vec();
            let company = if others.is_empty() {
                String::new()
            } else {
                format!(", together with {}", some_of(others))
            };
            let saving = found.saving.dollars_per_month();
            return Some(answer(
                &reason.to_string(),
                format!("it can be {what}{company}, which saves an estimated ${saving:.2} a month"),
            ));
        }
        let stay = |stay: &planner::Stay| answer(stay.reason(), stay);
        let blocked = review.blocked.get(node).map(|blocker| answer(reason(blocker), blocker));
        review.answer.stuck.get(node).map(stay).or(blocked).or(review.answer.stays.get(node).map(stay))
    }
}

/// The controller's own account, if the event is its refusal to launch for a pod.
fn refusal(event: &Event) -> Option<Answer> {
    let (reason, message) = event.message.strip_prefix("No node can be launched (")?.split_once("): ")?;
    Some(answer(reason, message))
}

/// A stable name in UpperCamelCase.
pub(super) fn reason(blocker: &Blocker) -> &'static str {
    match blocker {
        Blocker::NotInitialized => "NotInitialized",
        Blocker::Leaving => "Leaving",
        Blocker::NodeProtected | Blocker::PodProtected { .. } => "DoNotDisrupt",
        Blocker::Budget { .. } | Blocker::SeveralBudgets { .. } => "PodDisruptionBudget",
        Blocker::Awaited { .. } | Blocker::Inbound { .. } => "Receiving",
        Blocker::TaintMayPass { .. } => "NotInitialized",
        Blocker::Backoff { .. } => "Backoff",
        Blocker::Static => "StaticNodePool",
        Blocker::Never => "ConsolidationOff",
        Blocker::NotQuiet { .. } | Blocker::CoolingDown { .. } => "NotQuiet",
        Blocker::Settled { .. } => "Settled",
        Blocker::NoPrice => "NoPrice",
    }
}
