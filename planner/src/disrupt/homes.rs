//! Choosing which of several like pods gets which of their planned places.
//!
//! A spread sends a pod back to the zone that it was evicted from, whichever node's turn it is. So each
//! node is given pods from its own zone.

use std::cell::LazyCell;
use std::iter::{repeat, zip};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Mover, Trial};
use crate::Pod;
use crate::cluster::{Change, Cluster};

impl Mover<'_> {
    pub(super) fn keep_pods_in_their_domains(&mut self, members: &[usize], trial: &Trial) {
        let Cluster { journal, hosts, classes, .. } = &mut self.scheduler.cluster;
        let nodes = members.iter().filter_map(|&it| Some((&self.candidates[it].pods, self.hosts[it]?)));
        let homes = nodes.flat_map(|(pods, host)| zip(pods.iter().map(|pod| &pod.name), repeat(host)));
        let homes = LazyCell::new(|| homes.collect::<FxHashMap<_, _>>());
        let seats = journal[trial.start..].iter_mut().filter_map(|change| match change {
            Change::Entered { host, class, pod } if classes.all[*class].sequenced => {
                Some((*class, (*host, pod)))
            }
            _ => None,
        });
        for (class, mut seats) in seats.into_group_map() {
            let domains = |host: usize| {
                classes.all[class].keys.iter().map(|key| hosts[host].domains[*key]).collect_vec()
            };
            let mut unseated = IndexMap::<_, Vec<&Pod>, FxBuildHasher>::default();
            for (_, pod) in &seats {
                unseated.entry(homes.get(&pod.name).copied().map(domains)).or_default().push(pod);
            }
            seats.retain_mut(|(host, seated)| {
                let local = unseated.get_mut(&Some(domains(*host))).and_then(Vec::pop);
                local.map(|pod| **seated = pod).is_none()
            });
            zip(seats, unseated.into_values().flatten()).for_each(|((_, seated), pod)| *seated = pod);
        }
    }
}
