//! Which task runs next. Each has at most one effect in flight, and backs off on its own.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_provider_api::{LaunchToken, ProviderId, SmolStr};

/// One thing that the engine looks after. Tasks that are due together run in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    ReadFacts,
    /// Loads and stores learned capacity.
    Learn,
    Resolve(SmolStr),
    Class(SmolStr),
    Overlay(SmolStr),
    /// Creates a planned claim.
    Create(SmolStr),
    Claim(SmolStr),
    /// A Node that has no claim.
    Node(SmolStr),
    Pool(SmolStr),
    /// Binds pods to reserved nodes, and opens those nodes.
    Bind,
    Evict(SmolStr),
    /// Deletes a pod outright, as its node's deadline nears.
    ForceOut(SmolStr),
    /// Gathers claims that await an instance into launches.
    Gather,
    Launch(LaunchToken),
    NameInstance(SmolStr),
    List,
    /// Finds the instances that no claim owns.
    FindOrphans,
    Orphan(ProviderId),
    Interruptions,
    Acknowledge(u64),
    Move(u64),
    Provision,
    Buffer(SmolStr),
    Disrupt,
    Sweep,
    Tidy,
}

#[derive(Debug, Default)]
pub struct Agenda {
    due: BTreeMap<Task, Timestamp>,
    queue: BTreeSet<(Timestamp, Task)>,
    busy: BTreeSet<Task>,
    failing: BTreeMap<Task, Failing>,
}

#[derive(Debug)]
struct Failing {
    times: u32,
    retry_at: Timestamp,
}

impl Agenda {
    pub fn wake(&mut self, task: Task) {
        self.wake_at(task, Timestamp::MIN);
    }

    /// A task has one alarm, and the earliest wins. So each run must set again those that it needs.
    pub fn wake_at(&mut self, task: Task, at: Timestamp) {
        let at = self.failing.get(&task).map_or(at, |failing| at.max(failing.retry_at));
        match self.due.get(&task) {
            Some(set) if *set <= at => return,
            Some(set) => _ = self.queue.remove(&(*set, task.clone())),
            None => {}
        }
        self.due.insert(task.clone(), at);
        self.queue.insert((at, task));
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.queue.first().map(|(at, _)| *at)
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<Task> {
        while self.next_alarm()? <= now {
            let (_, task) = self.queue.pop_first()?;
            self.due.remove(&task);
            match self.failing.get(&task) {
                // It is woken when its effect ends.
                _ if self.busy.contains(&task) => {}
                Some(failing) if failing.retry_at > now => self.wake(task),
                _ => return Some(task),
            }
        }
        None
    }

    pub fn start(&mut self, task: Task) {
        self.busy.insert(task);
    }

    pub fn succeed(&mut self, task: Task) {
        self.forgive(&task);
        self.resume(task);
    }

    /// Runs the task again, and keeps its count of failures.
    pub fn resume(&mut self, task: Task) {
        self.busy.remove(&task);
        self.wake(task);
    }

    pub fn fail(&mut self, task: Task, retry_at: Timestamp) {
        self.busy.remove(&task);
        self.failing.insert(task.clone(), Failing { times: self.failures(&task) + 1, retry_at });
        self.wake(task);
    }

    /// How often in a row the task has failed.
    pub fn failures(&self, task: &Task) -> u32 {
        self.failing.get(task).map_or(0, |failing| failing.times)
    }

    pub fn forgive(&mut self, task: &Task) {
        self.failing.remove(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_failing_task_waits_and_holds_up_no_other() {
        let mut agenda = Agenda::default();
        agenda.fail(Task::List, at(10));
        agenda.wake(Task::List);
        agenda.wake(Task::Provision);
        assert_eq!(agenda.pop(at(1)), Some(Task::Provision));
        assert_eq!(agenda.pop(at(9)), None);
        assert_eq!(agenda.pop(at(10)), Some(Task::List));
    }

    #[test]
    fn a_busy_task_runs_again_only_when_its_effect_ends() {
        let mut agenda = Agenda::default();
        agenda.start(Task::List);
        agenda.wake(Task::List);
        assert_eq!(agenda.pop(at(1)), None);
        agenda.succeed(Task::List);
        assert_eq!(agenda.pop(at(1)), Some(Task::List));
    }
}
