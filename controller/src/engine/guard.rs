//! Planning so that a fault in the planner costs the pods that bring it out, and neither the process
//! nor a wrong node.

use std::collections::HashSet;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon_planner::verify::{self, Case, Refusal};
use tenon_planner::{Plan, Pod, Snapshot};

use super::Engine;

/// Finding the pods at fault takes a plan for each halving, and gives up after this many.
const MOST_PLANS: usize = 64;

#[derive(Default)]
pub struct Guarded {
    pub plan: Plan,
    /// The pods that are not in the plan, because with them the planner panics or is refused.
    pub left_out: Vec<Pod>,
    /// Why the verifier refused the plan for all pods, and what that was made from.
    pub refused: Option<(Refusal, Snapshot)>,
}

impl Engine {
    /// Counts and logs a refusal, and keeps its case for the shell to serve.
    pub(super) fn note_refusal(&mut self, refusal: &Refusal, case: Case) {
        let subject = case.subject();
        self.metrics.verifier_refused(subject, refusal.reason());
        if self.events.is_news((subject, refusal.reason()), self.now, std::time::Duration::from_mins(1)) {
            tracing::warn!(snapshot = %format!("/refusals/{subject}"), "the verifier refused a {subject}: {refusal}");
            self.refused.push(case);
        }
    }

    /// The cases of the refusals that were logged since the last call.
    pub fn take_refused(&mut self) -> Vec<Case> {
        mem::take(&mut self.refused)
    }
}

pub fn plan_guarded(mut snapshot: Snapshot, planner: impl Fn(&Snapshot) -> Plan) -> Guarded {
    let attempt = |snapshot: &Snapshot| {
        let verified = || {
            let plan = planner(snapshot);
            verify::plan(snapshot, &plan).map(|()| plan)
        };
        catch_unwind(AssertUnwindSafe(verified)).ok()
    };
    let refused = match attempt(&snapshot) {
        Some(Ok(plan)) => return Guarded { plan, ..Guarded::default() },
        Some(Err(refusal)) => Some((refusal, snapshot.clone())),
        None => None,
    };
    let pods = mem::take(&mut snapshot.pending);
    let mut seen = HashSet::new();
    let shapes: Vec<_> = pods.iter().map(|pod| &pod.shape).filter(|shape| seen.insert(*shape)).collect();

    // Adds as many shapes of pod as still give a plan, by halves.
    let (mut plan, mut accepted) = (Plan::default(), HashSet::new());
    let mut groups = vec![shapes.as_slice()];
    for _ in 0..MOST_PLANS {
        let Some(group) = groups.pop() else { break };
        let with_group: HashSet<_> = accepted.iter().chain(group).copied().collect();
        snapshot.pending = pods.iter().filter(|pod| with_group.contains(&pod.shape)).cloned().collect();
        match attempt(&snapshot).and_then(Result::ok) {
            Some(found) => (plan, accepted) = (found, with_group),
            None if group.len() > 1 => groups.extend(group.chunks(group.len().div_ceil(2)).rev()),
            None => {}
        }
    }
    let left_out = pods.iter().filter(|pod| !accepted.contains(&pod.shape)).cloned().collect();
    Guarded { plan, left_out, refused }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tenon_planner::PodShape;

    use super::*;

    fn snapshot() -> Snapshot {
        let pod = |name: String| {
            Pod::new(&name, Arc::new(PodShape { namespace: name[..1].into(), ..PodShape::default() }))
        };
        let names =
            "a b c d e f g".split(' ').flat_map(|shape| [1, 2].map(|replica| format!("{shape}{replica}")));
        Snapshot { pending: names.map(pod).collect(), ..Snapshot::default() }
    }

    #[test]
    fn only_the_pods_that_make_the_planner_panic_go_without_a_plan() {
        let Guarded { plan, left_out, .. } = plan_guarded(snapshot(), |snapshot| {
            assert!(snapshot.pending.iter().all(|pod| pod.shape.namespace != "e"), "a fault in the planner");
            tenon_planner::plan(snapshot)
        });
        assert_eq!(left_out.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>(), ["e1", "e2"]);
        assert_eq!(plan.unplaced.len(), 12);
    }

    #[test]
    fn only_the_pods_whose_plan_is_refused_go_without_one() {
        let Guarded { plan, left_out, refused } = plan_guarded(snapshot(), |snapshot| {
            let mut plan = tenon_planner::plan(snapshot);
            plan.unplaced.retain(|it| it.pod.name != "c2");
            plan
        });
        assert_eq!(left_out.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>(), ["c1", "c2"]);
        assert_eq!(plan.unplaced.len(), 12);
        let (refusal, saved) = refused.unwrap();
        assert_eq!((refusal.to_string().as_str(), saved.pending.len()), ("a pod is lost or doubled", 14));
    }
}
