//! Planning so that a fault in the planner costs the pods that bring it out, and not the process.

use std::collections::HashSet;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon_planner::{Plan, Pod, Snapshot};

/// Finding the pods at fault takes a plan for each halving, and gives up after this many.
const MOST_PLANS: usize = 64;

#[derive(Default)]
pub struct Guarded {
    pub plan: Plan,
    /// The pods that are not in the plan, because the planner panics with them.
    pub left_out: Vec<Pod>,
}

pub fn plan_guarded(mut snapshot: Snapshot, planner: impl Fn(&Snapshot) -> Plan) -> Guarded {
    let attempt = |snapshot: &Snapshot| catch_unwind(AssertUnwindSafe(|| planner(snapshot))).ok();
    if let Some(plan) = attempt(&snapshot) {
        return Guarded { plan, left_out: Vec::new() };
    }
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
        match attempt(&snapshot) {
            Some(found) => (plan, accepted) = (found, with_group),
            None if group.len() > 1 => groups.extend(group.chunks(group.len().div_ceil(2)).rev()),
            None => {}
        }
    }
    Guarded { plan, left_out: pods.iter().filter(|pod| !accepted.contains(&pod.shape)).cloned().collect() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tenon_planner::PodShape;

    use super::*;

    #[test]
    fn only_the_pods_that_make_the_planner_panic_go_without_a_plan() {
        let pod = |name: String| {
            Pod::new(&name, Arc::new(PodShape { namespace: name[..1].into(), ..PodShape::default() }))
        };
        let names =
            "a b c d e f g".split(' ').flat_map(|shape| [1, 2].map(|replica| format!("{shape}{replica}")));
        let snapshot = Snapshot { pending: names.map(pod).collect(), ..Snapshot::default() };
        let Guarded { plan, left_out } = plan_guarded(snapshot, |snapshot| {
            assert!(snapshot.pending.iter().all(|pod| pod.shape.namespace != "e"), "a fault in the planner");
            tenon_planner::plan(snapshot)
        });
        assert_eq!(left_out.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>(), ["e1", "e2"]);
        assert_eq!(plan.unplaced.len(), 12);
    }
}
