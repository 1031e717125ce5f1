//! Node classes: resolving them through the provider, and writing what it found.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tenon_provider_api::{
    ClassCondition, ClusterFacts, Notice, ProviderError, Resolution, ResolvedClass, SmolStr,
};

use super::writes::MetaPatch;
use super::{Call, Effect, Engine, Read, Severity, Step, Task, WAIT, call};
use crate::api::keys::condition::READY;
use crate::api::{ConditionStatus, NodeClassRef};
use crate::state::{Class, Kind};
use crate::time::backoff;

const FACTS_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct ClassMemory {
    /// The version of the class that the provider was last asked about, and when.
    asked: Option<(Version, Timestamp)>,
    /// The latest version of the class, and when it was first seen.
    noticed: Option<(Version, Timestamp)>,
    verdict: Option<Verdict>,
    /// Why the provider gave no answer, when it was last asked.
    silence: Option<Notice>,
    times_not_ready: u32,
    /// Kept while the class is broken, to price the nodes that it has.
    pub last_good: Option<Arc<ResolvedClass>>,
    released: bool,
}

/// An object's UID and generation.
type Version = (SmolStr, Option<i64>);

struct Verdict {
    about: Version,
    /// When the question was put. Launches since then are not counted in finite offerings.
    asked_at: Timestamp,
    conditions: Vec<ClassCondition>,
    status: Map<String, Value>,
    class: Option<Arc<ResolvedClass>>,
}

/// Why a class cannot launch.
pub enum Unusable {
    /// The provider has not answered for its present spec yet.
    Unresolved(Notice),
    Broken(Notice),
}

impl Unusable {
    pub fn notice(&self) -> &Notice {
        let (Self::Unresolved(notice) | Self::Broken(notice)) = self;
        notice
    }
}

fn version(class: &Class) -> Version {
    (class.meta.uid.clone(), class.meta.generation)
}

impl Engine {
    pub(super) fn read_facts(&mut self) -> Step {
        if let Some((_, read_at)) = self.facts {
            self.wait_after(read_at, FACTS_INTERVAL)?;
        }
        Break(Some(Effect::ReadFacts))
    }

    pub(super) fn facts_read(&mut self, facts: ClusterFacts) {
        self.facts = Some((facts, self.now));
        for class in self.cluster.classes.keys() {
            self.agenda.wake(Task::Resolve(class.clone()));
        }
    }

    /// Whether an object that refers to this class is for this controller's provider.
    pub(super) fn is_ours(&self, class: &NodeClassRef) -> bool {
        (&class.group, &class.kind) == (&self.provider.node_class.group, &self.provider.node_class.kind)
    }

    fn verdict(&self, class: &Class) -> Option<&Verdict> {
        self.classes.get(&class.meta.name)?.verdict.as_ref().filter(|verdict| verdict.about == version(class))
    }

    pub(super) fn resolved_at(&self, name: &str) -> Option<Timestamp> {
        Some(self.classes.get(name)?.verdict.as_ref()?.asked_at)
    }

    pub(super) fn last_good_class(&self, name: &str) -> Option<&Arc<ResolvedClass>> {
        self.classes.get(name)?.last_good.as_ref()
    }

    pub(super) fn usable_class(&self, name: &SmolStr) -> Result<&Arc<ResolvedClass>, Unusable> {
        let kind = &self.provider.node_class.kind;
        let notice = |reason, what: &str| Notice::new(reason, format!("{kind} {name} {what}"));
        let Some(class) = self.cluster.classes.get(name) else {
            return Err(Unusable::Broken(
                match self.cluster.malformed.get(&(Kind::NodeClass, name.clone())) {
                    Some(malformed) => {
                        notice("NodeClassMalformed", &format!("cannot be read: {}", malformed.error))
                    }
                    None => notice("NodeClassNotFound", "does not exist"),
                },
            ));
        };
        if class.meta.is_deleting() {
            return Err(Unusable::Broken(notice("NodeClassTerminating", "is being deleted")));
        }
        if let Some(refusal) = self.refused_annotation(class) {
            return Err(Unusable::Broken(notice(
                &refusal.reason,
                &format!("is not ready: {}", refusal.message),
            )));
        }
        let Some(verdict) = self.verdict(class) else {
            return Err(Unusable::Unresolved(
                match self.classes.get(name).and_then(|held| held.silence.as_ref()) {
                    Some(silence) => {
                        notice(&silence.reason, &format!("cannot be resolved: {}", silence.message))
                    }
                    None => notice("NodeClassReadinessUnknown", "has not been resolved yet"),
                },
            ));
        };
        verdict.class.as_ref().ok_or_else(|| {
            let problem = verdict.conditions.iter().find_map(|condition| condition.problem.as_ref());
            Unusable::Broken(match problem {
                Some(problem) => notice(&problem.reason, &format!("is not ready: {}", problem.message)),
                None => notice("NodeClassNotReady", "is not ready"),
            })
        })
    }

    /// New nodes would lack the settings that such an annotation holds.
    fn refused_annotation(&self, class: &Class) -> Option<Notice> {
        let mut refused = self.provider.refused_annotations.iter();
        let (key, remedy) = refused.find(|(key, _)| class.meta.annotation(key).is_some())?;
        let message = format!("Tenon does not read the annotation {key}; {remedy}, and then remove it");
        Some(Notice::new("AnnotationNotSupported", message))
    }

    /// When the class's present spec was first seen, if the provider's answer to it is still to come.
    pub(super) fn awaited_since(&self, name: &SmolStr) -> Option<Timestamp> {
        let class = self.cluster.classes.get(name).filter(|class| !class.meta.is_deleting())?;
        let memory = self.classes.get(name);
        let answered = self.verdict(class).is_some() || memory.is_some_and(|memory| memory.silence.is_some());
        let noticed =
            memory.and_then(|memory| memory.noticed.as_ref()).filter(|(about, _)| *about == version(class));
        (!answered).then(|| noticed.map_or(self.now, |(_, at)| *at))
    }

    pub(super) fn resolve_class(&mut self, name: &SmolStr) -> Step {
        let (Some(class), Some((facts, _))) = (self.cluster.classes.get(name).cloned(), self.facts.clone())
        else {
            return WAIT;
        };
        // Resolving may create things in the cloud, which only the finalizer gets cleaned up.
        if class.meta.is_deleting() || !class.meta.has_finalizer(&self.provider.node_class.finalizer()) {
            return WAIT;
        }
        let answered_at = self.verdict(&class).map(|verdict| verdict.asked_at);
        let memory = self.classes.entry(name.clone()).or_default();
        let interval = match memory.times_not_ready {
            0 => self.provider.refresh,
            times => {
                backoff(Duration::from_secs(1), self.provider.refresh.min(Duration::from_secs(20)), times - 1)
            }
        };
        match answered_at {
            Some(at) => self.wait_after(at, interval)?,
            None => memory.times_not_ready = 0,
        }
        self.classes.entry(name.clone()).or_default().asked = Some((version(&class), self.now));
        call(Call::Resolve(class.for_provider(), facts))
    }

    /// Takes in the provider's answer about a class.
    pub fn set_resolution(&mut self, name: &SmolStr, resolution: Resolution) {
        let Some(class) = self.cluster.classes.get(name).cloned() else { return };
        for notice in &resolution.notices {
            self.warn(Kind::NodeClass, &class.meta, &notice.reason, &notice.message);
        }
        if let Some(problem) = resolution.conditions.iter().find_map(|condition| condition.problem.as_ref()) {
            self.warn(Kind::NodeClass, &class.meta, &problem.reason, &problem.message);
        }
        let memory = self.classes.entry(name.clone()).or_default();
        let (about, asked_at) = memory.asked.clone().unwrap_or_else(|| (version(&class), self.now));
        let verdict = Verdict {
            about,
            asked_at,
            conditions: resolution.conditions,
            status: resolution.status,
            class: resolution.class.map(Arc::new),
        };
        let edited = memory.verdict.as_ref().is_none_or(|last| last.about != verdict.about);
        let changed = edited || memory.verdict.as_ref().is_some_and(|last| !last.says_the_same(&verdict));
        let fingerprints = [&memory.last_good, &verdict.class].map(|it| Some(&it.as_ref()?.node_fingerprint));
        let has_new_nodes = matches!(fingerprints, [Some(was), Some(is)] if was != is);
        memory.times_not_ready = if verdict.class.is_some() { 0 } else { memory.times_not_ready + 1 };
        memory.last_good = verdict.class.clone().or(memory.last_good.take());
        (memory.verdict, memory.silence) = (Some(verdict), None);
        if edited || has_new_nodes {
            self.give_class_another_chance(name);
        }
        if changed {
            self.class_changed(name);
        }
    }

    pub(super) fn resolution_failed(&mut self, name: &SmolStr, error: &ProviderError) {
        tracing::error!(class = %name, reason = %error.reason, "cannot resolve the node class: {error}");
        self.classes.entry(name.clone()).or_default().silence =
            Some(Notice::new(&error.reason, &error.message));
        if self.usable_class(name).is_err() {
            self.class_changed(name);
        }
    }

    pub(super) fn class_changed(&mut self, name: &SmolStr) {
        self.agenda.wake(Task::Class(name.clone()));
        self.agenda.wake(Task::Gather);
        self.wake_pools();
        for claim in self.cluster.claims.values().filter(|claim| claim.class() == name) {
            self.agenda.wake(Task::Claim(claim.meta.name.clone()));
        }
        self.overlays_changed();
    }

    pub(super) fn tend_class(&mut self, name: &SmolStr) -> Step {
        let Some(class) = self.cluster.classes.get(name).cloned() else {
            self.classes.remove(name);
            return WAIT;
        };
        if class.meta.is_deleting() {
            return self.release_class(&class);
        }
        let noticed = &mut self.classes.entry(name.clone()).or_default().noticed;
        noticed.take_if(|(about, _)| *about != version(&class));
        noticed.get_or_insert((version(&class), self.now));
        let mut patch = MetaPatch::new(&class.meta);
        patch.finalizer(&self.provider.node_class.finalizer(), true);
        if let Some(stamp) = self.usable_class(name).ok().and_then(|resolved| self.class_stamp(resolved)) {
            stamp.apply(&mut patch);
        }
        self.patch(Kind::NodeClass, name, patch.take())?;
        self.agenda.wake(Task::Resolve(name.clone()));
        self.write_class_status(&class)
    }

    fn write_class_status(&self, class: &Class) -> Step {
        let mut status = class.status.clone();
        let mut conditions = class.conditions();
        if let Some(refusal) = self.refused_annotation(class) {
            conditions.set_checked(READY, Some(&refusal), self.now);
        } else if let Some(verdict) = self.verdict(class) {
            let parts: Vec<&str> =
                verdict.conditions.iter().map(|condition| condition.name.as_str()).collect();
            conditions.retain(|name| name == READY || parts.contains(&name));
            for condition in &verdict.conditions {
                conditions.set_checked(&condition.name, condition.problem.as_ref(), self.now);
            }
            conditions.conclude(&parts, class.meta.generation, self.now);
            for (field, value) in &verdict.status {
                status[field] = value.clone();
            }
        } else if let Some(silence) =
            self.classes.get(&class.meta.name).and_then(|held| held.silence.as_ref())
        {
            conditions.set(READY, ConditionStatus::Unknown, &silence.reason, &silence.message, self.now);
        } else {
            return WAIT;
        }
        status["conditions"] = json!(conditions);
        self.write_status(Kind::NodeClass, &class.meta.name, &class.status, &status)
    }

    fn release_class(&mut self, class: &Class) -> Step {
        let (name, finalizer) = (&class.meta.name, self.provider.node_class.finalizer());
        if !class.meta.has_finalizer(&finalizer) {
            return Continue(());
        }
        let users =
            self.cluster.claims.values().filter(|claim| self.is_ours(&claim.spec.node.node_class_ref));
        let users = users.filter(|claim| claim.class() == name).count();
        if users > 0 {
            let message = format!("The class goes once its NodeClaims have gone, and {users} remain");
            self.tell(
                Kind::NodeClass,
                &class.meta,
                Severity::Normal,
                "WaitingOnNodeClaimTermination",
                &message,
            );
            return WAIT;
        }
        if !self.classes.get(name).is_some_and(|memory| memory.released) {
            self.confirm([Read::All(Kind::NodeClaim)])?;
            return call(Call::Release(class.for_provider()));
        }
        self.patch(Kind::NodeClass, name, MetaPatch::new(&class.meta).finalizer(&finalizer, false).take())
    }

    pub(super) fn class_released(&mut self, name: &SmolStr) {
        self.classes.entry(name.clone()).or_default().released = true;
    }
}

impl Verdict {
    /// What the provider keeps in a class's `detail` is taken to show in its status.
    fn says_the_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|verdict| {
            let class = verdict.class.as_ref();
            class.map(|class| {
                (&class.instance_types, &class.spec_hash, &class.node_fingerprint, class.surcharge)
            })
        });
        self.conditions == other.conditions && self.status == other.status && ours == theirs
    }
}
