//! The first stage: each pod gets a host that has room, or else its domains and a menu.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Assignment, Batch, Launch, Scheduler, Target};
use crate::Pod;
use crate::amounts::add;
use crate::classes::Class;
use crate::cluster::Site;
use crate::supply::Place;

/// The pods of one class that have no place yet.
struct Job<'a> {
    class: usize,
    /// Next last.
    pods: Vec<&'a Pod>,
    /// For each lane, or for all hosts at once, the first host that may still admit the class.
    cursors: Vec<usize>,
    launches: Option<Rc<[Launch]>>,
}

#[derive(Default)]
struct Round<'a> {
    assignments: Vec<Assignment<'a>>,
    /// Hostname affinities whose first match is on a node that is not planned yet.
    awaited: FxHashSet<usize>,
    /// By hostname affinity, the classes that have it and their numbers of pods.
    followers: FxHashMap<usize, Vec<(usize, usize)>>,
    thresholds: Vec<u32>,
}

const EXHAUSTED: usize = usize::MAX;

impl<'a> Scheduler<'a> {
    /// Returns the assignments in order, and the pods that got none.
    pub(super) fn assign(&mut self, pods: Batch<'a>) -> (Vec<Assignment<'a>>, Batch<'a>) {
        let classes = &self.cluster.classes.all;
        let mut round = Round::default();
        for (&class, pods) in &pods {
            for companion in &classes[class].companions {
                round.followers.entry(companion.rule).or_default().push((class, pods.len()));
            }
        }
        let job = |(class, mut pods): (usize, Vec<&'a Pod>)| {
            pods.reverse();
            Job { class, pods, cursors: Vec::new(), launches: None }
        };
        let (mut sequenced, mut free): (Vec<Job>, Vec<Job>) =
            pods.into_iter().map(job).partition(|job| classes[job.class].sequenced);

        self.cluster.topology.forget_promises();
        loop {
            for job in sequenced.iter_mut().filter(|job| job.launches.is_none()) {
                for launch in self.launches(job, &round).iter() {
                    self.cluster.topology.promise(&classes[job.class], &launch.domains);
                }
            }
            // Pods that must join a node go before its room is taken, then those with least choice.
            sequenced.sort_by_key(|job| {
                (classes[job.class].companions.is_empty(), job.launches.as_ref().map(|it| it.len()))
            });
            loop {
                let before = round.assignments.len();
                sequenced.retain_mut(|job| !self.advance(job, &mut round));
                if round.assignments.len() == before {
                    break;
                }
            }
            let waits =
                |job: &Job| classes[job.class].companions.iter().any(|it| round.awaited.contains(&it.rule));
            // Every stuck class is offered the chance, so this must not stop at the first.
            if sequenced.iter_mut().filter(|job| !waits(job)).filter_map(|job| self.relax(job)).count() == 0 {
                break;
            }
            free.extend(sequenced.extract_if(.., |job| !classes[job.class].sequenced));
        }
        free.retain_mut(|job| {
            loop {
                if self.advance(job, &mut round) {
                    break false;
                }
                if self.relax(job).is_none() {
                    break true;
                }
            }
        });
        let stuck = sequenced
            .into_iter()
            .chain(free)
            .flat_map(|job| job.pods.into_iter().rev().map(move |pod| (job.class, pod)));
        (round.assignments, super::batch(stuck))
    }

    fn relax(&self, job: &mut Job) -> Option<()> {
        job.class = self.cluster.classes.all[job.class].relaxed?;
        job.cursors.clear();
        job.launches = None;
        Some(())
    }

    /// Assigns a job's pods until one finds no place, and says whether they all did.
    fn advance(&mut self, job: &mut Job<'a>, round: &mut Round<'a>) -> bool {
        let class = &self.cluster.classes.all[job.class];
        if !class.companions.is_empty() {
            // A host that had no match may have one by now.
            job.cursors.clear();
        }
        job.cursors.resize(if class.rules.is_empty() { 1 } else { self.cluster.lanes.len() }, 0);
        while let Some(&pod) = job.pods.last() {
            self.spent += 8;
            self.cluster.topology.thresholds(class, &mut round.thresholds);
            let awaits = class
                .companions
                .iter()
                .any(|it| self.cluster.is_unmatched(it.rule) && round.awaited.contains(&it.rule));
            if awaits {
                return false;
            }
            let target = if let Some(host) = self.find_host(job, &round.thresholds) {
                self.cluster.enter(host, job.class, pod);
                self.touched.grow_and_insert(host);
                Target::Host(host)
            } else if let Some(launch) = self.find_launch(job, round) {
                self.cluster.pin(job.class, launch.domains.clone());
                let awaited = class
                    .bounds
                    .iter()
                    .filter(|bound| bound.matches && round.followers.contains_key(&bound.rule));
                round.awaited.extend(awaited.map(|bound| bound.rule));
                Target::New(launch)
            } else {
                return false;
            };
            round.assignments.push(Assignment { class: job.class, pod, target });
            job.pods.pop();
        }
        true
    }

    /// The first host that takes the pod, in the domain where its spreads count the fewest.
    fn find_host(&mut self, job: &mut Job, thresholds: &[u32]) -> Option<usize> {
        let class = &self.cluster.classes.all[job.class];
        if class.rules.is_empty() {
            job.cursors[0] = self.next_host(job.class, None, job.cursors[0]);
            return Some(job.cursors[0]).filter(|host| *host != EXHAUSTED);
        }
        let mut best: Option<(u32, usize)> = None;
        for (lane, cursor) in job.cursors.iter_mut().enumerate().filter(|(_, cursor)| **cursor != EXHAUSTED) {
            let (domains, _) = self.cluster.lanes.get_index(lane)?;
            let Ok(crowding) = self.cluster.topology.crowding(class, thresholds, domains) else { continue };
            if best.is_none_or(|best| (crowding, *cursor) < best) {
                *cursor = self.next_host(job.class, Some(lane), *cursor);
                best = best.into_iter().chain((*cursor != EXHAUSTED).then_some((crowding, *cursor))).min();
            }
        }
        best.map(|(_, host)| host)
    }

    /// The first open host from `from` that admits the class.
    fn next_host(&mut self, index: usize, lane: Option<usize>, from: usize) -> usize {
        const BITS: usize = usize::BITS as usize;
        let (cluster, class) = (&self.cluster, &self.cluster.classes.all[index]);
        let mut refusals = self
            .refusals
            .as_mut()
            .filter(|_| class.companions.is_empty())
            .map(|it| it.entry(index).or_default());
        let word = |set: &fixedbitset::FixedBitSet, at: usize| set.as_slice().get(at).copied().unwrap_or(0);
        for at in from / BITS..cluster.hosts.len().div_ceil(BITS) {
            let mut hosts = word(&cluster.open, at) & lane.map_or(!0, |lane| word(&cluster.lanes[lane], at));
            hosts &= !refusals.as_ref().map_or(0, |refusals| word(refusals, at));
            hosts &= if at == from / BITS { !0 << (from % BITS) } else { !0 };
            self.spent += 1 + u64::from(hosts.count_ones());
            while hosts != 0 {
                let host = at * BITS + hosts.trailing_zeros() as usize;
                hosts &= hosts - 1;
                if cluster.admits(host, class) {
                    return host;
                }
                let lasting =
                    || !self.touched.contains(host) && matches!(cluster.hosts[host].site, Site::Node(_));
                if let Some(refusals) = &mut refusals
                    && lasting()
                {
                    refusals.grow_and_insert(host);
                }
            }
        }
        EXHAUSTED
    }

    /// The best-ranked launch that the rules allow, in the emptiest and then the cheapest domain.
    fn find_launch(&mut self, job: &mut Job, round: &Round) -> Option<Launch> {
        let class = &self.cluster.classes.all[job.class];
        if !class.companions.iter().all(|it| it.opens && self.cluster.is_unmatched(it.rule)) {
            return None;
        }
        let launches = self.launches(job, round);
        let allowed = launches.iter().filter_map(|launch| {
            let crowding = self.cluster.topology.crowding(class, &round.thresholds, &launch.domains).ok()?;
            Some(((launch.offer.rank, crowding, launch.offer.price), launch))
        });
        allowed.min_by_key(|(rank, _)| *rank).map(|(_, launch)| launch.clone())
    }

    fn launches(&mut self, job: &mut Job, round: &Round) -> Rc<[Launch]> {
        if let Some(known) = &job.launches {
            return known.clone();
        }
        let class = &self.cluster.classes.all[job.class];
        let mut padded =
            self.padded_requests(job, round).into_iter().map(|request| self.find_launches(class, request));
        let launches = padded.find(|launches| !launches.is_empty()).unwrap_or_else(|| {
            let known = self.launches.get(&job.class).cloned();
            known.unwrap_or_else(|| {
                let launches = self.find_launches(class, class.request.as_slice().into());
                self.launches.insert(job.class, launches.clone());
                launches
            })
        });
        job.launches.insert(launches).clone()
    }

    /// A pod's request with room for its share of the pods that must join its node, then for half
    /// as many, and so on.
    fn padded_requests(&self, job: &Job, round: &Round) -> Vec<Rc<[i64]>> {
        let classes = &self.cluster.classes.all;
        let class = &classes[job.class];
        let leaders = if class.companions.is_empty() { job.pods.len() } else { 1 };
        let followers = class
            .bounds
            .iter()
            .filter(|bound| bound.matches)
            .filter_map(|bound| round.followers.get(&bound.rule));
        let share = |&(follower, pods): &(usize, usize)| {
            let others = pods - usize::from(follower == job.class);
            let together = classes[follower].bounds.iter().map(|bound| bound.room(Default::default())).min();
            (follower, others.div_ceil(leaders.max(1)).min(together.unwrap_or(u32::MAX) as usize))
        };
        let mut shares = followers.flatten().unique().map(share).collect_vec();
        let mut requests = Vec::new();
        while shares.iter().any(|(_, pods)| *pods > 0) {
            let mut request = class.request.clone();
            for (follower, pods) in &mut shares {
                add(&mut request, &classes[*follower].request, *pods as i64);
                *pods = *pods * 3 / 4;
            }
            requests.push(request.into());
        }
        requests
    }

    fn find_launches(&mut self, class: &Class, request: Rc<[i64]>) -> Rc<[Launch]> {
        let places = self.cluster.supply.places(class.reach, if class.sequenced { &class.keys } else { &[] });
        let launch = |place: &Place| {
            self.spent += 32;
            let offer = self.cluster.supply.offer(class.reach, &request, place)?;
            Some(Launch {
                domains: self.cluster.topology.locate(&class.keys, place).into(),
                offer,
                request: request.clone(),
            })
        };
        places.iter().filter_map(launch).collect()
    }
}
