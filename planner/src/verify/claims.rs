//! Whatever a claim is launched as, its pods and daemons must fit and its pool's rules be kept.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ptr;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{InstanceType, Labels, Offering, Operator, Requirement, Resources, SmolStr, labels};

use super::Refusal;
use super::host::{Filter, Host, Resident, requests};
use crate::{
    MinValuesPolicy, NewNode, Node, NodeSpec, Pod, PodShape, Pool, Snapshot, UnlaunchedClaim, Volumes,
    attach_limit_resource,
};

/// The node that a claim becomes if it is launched from this offering.
pub fn launched(
    name: &str,
    snapshot: &Snapshot,
    spec: &NodeSpec,
    machine: &InstanceType,
    offering: &Offering,
) -> Node {
    let mut node = node_of(pool_named(snapshot, &spec.pool), &spec.labels, machine, offering);
    node.labels.insert(labels::HOSTNAME.into(), name.into());
    Node { name: name.into(), ..node }
}

fn pool_named<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a Pool> {
    snapshot.pools.iter().find(|pool| pool.name == name)
}

fn node_of(pool: Option<&Pool>, own: &Labels, machine: &InstanceType, offering: &Offering) -> Node {
    let mut labels = machine.labels.clone();
    labels.extend(offering.labels.iter().chain(own).map(|(key, value)| (key.clone(), value.clone())));
    labels.extend([labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), "true".into())));
    let prefix = attach_limit_resource("");
    let limit =
        |(name, most): (&SmolStr, i64)| Some((name.strip_prefix(&prefix)?.into(), most.try_into().ok()?));
    Node {
        name: machine.name.clone(),
        labels,
        taints: pool.map(|pool| pool.taints.clone()).unwrap_or_default(),
        allocatable: machine.allocatable.clone(),
        attach_limits: machine.allocatable.iter().filter_map(limit).collect(),
        ..Node::default()
    }
}

/// The offerings of a pool that a claim with these labels and requirements allows.
fn offerings<'a>(
    snapshot: &'a Snapshot,
    pool: &'a Pool,
    own: &Labels,
    requirements: &[Requirement],
) -> Vec<(&'a InstanceType, &'a Offering)> {
    let known_as =
        |rule: &Requirement| snapshot.vocabulary.aliases.get(&rule.key).unwrap_or(&rule.key).clone();
    let rules = requirements.iter().map(|rule| (known_as(rule), rule)).collect_vec();
    let may_suit = |machine: &&InstanceType| {
        rules.iter().all(|(key, rule)| machine.labels.get(key).is_none_or(|value| rule.allows(Some(value))))
    };
    let machines =
        pool.catalog.iter().flat_map(|catalog| &catalog.instance_types).map(|it| &**it).filter(may_suit);
    let suits = |(machine, offering): &(&InstanceType, &Offering)| {
        let label =
            |key: &SmolStr| own.get(key).map(SmolStr::as_str).or_else(|| machine.label(offering, key));
        rules.iter().all(|(key, rule)| rule.allows(label(key)))
    };
    machines.flat_map(|machine| machine.offerings.iter().map(move |it| (machine, it))).filter(suits).collect()
}

/// One node that an unlaunched claim may become, and the labels in which others differ from it.
pub(super) fn example(snapshot: &Snapshot, claim: &UnlaunchedClaim) -> Option<(Node, Vec<SmolStr>)> {
    let pool = pool_named(snapshot, &claim.pool)?;
    let mut own = pool.labels.clone();
    own.insert(labels::NODE_POOL.into(), pool.name.clone());
    let pinned = claim.requirements.iter().filter(|it| it.operator == Operator::In && it.values.len() == 1);
    let custom = pinned.filter(|it| !labels::WELL_KNOWN.contains(&it.key.as_str()));
    own.extend(custom.map(|it| (it.key.clone(), it.values[0].clone())));
    let options = offerings(snapshot, pool, &own, &claim.requirements);
    let &(machine, offering) = options.first()?;
    let differs = |key: &&SmolStr| !options.iter().map(|(machine, it)| machine.label(it, key)).all_equal();
    let undecided = machine.labels.keys().chain(offering.labels.keys()).filter(differs).cloned().collect();
    Some((node_of(Some(pool), &own, machine, offering), undecided))
}

/// What one set of requirements allows.
struct Options<'a> {
    all: Vec<(&'a InstanceType, &'a Offering, Host<'a>)>,
    /// The kinds of pod that have passed on all of them.
    welcome: FxHashSet<(*const PodShape, Option<*const Volumes>)>,
}

/// The new nodes of one plan, or of one pass of moves.
pub(super) struct Purchases<'a> {
    snapshot: &'a Snapshot,
    options: FxHashMap<(&'a Labels, &'a [Requirement]), Options<'a>>,
    /// By pool, what they take of its limits.
    used: BTreeMap<&'a SmolStr, Resources>,
    reserved: BTreeMap<(&'a SmolStr, &'a Labels), u32>,
}

impl<'a> Purchases<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, options: FxHashMap::default(), used: BTreeMap::new(), reserved: BTreeMap::new() }
    }

    /// A node that goes leaves its share of the limits to its replacements.
    pub fn credit(&mut self, pool: &'a SmolStr, capacity: &Resources) {
        *self.used.entry(pool).or_default() -= capacity;
    }

    pub fn add(&mut self, NewNode { spec, pods }: &'a NewNode) -> Result<(), Refusal> {
        let flawed = |flaw| Refusal::Claim {
            pool: spec.pool.clone(),
            instance_type: spec.instance_type.name.clone(),
            flaw,
        };
        let ensure = |holds: bool, flaw| if holds { Ok(()) } else { Err(flawed(flaw)) };
        let snapshot = self.snapshot;
        let pool = pool_named(snapshot, &spec.pool).ok_or_else(|| flawed("there is no such pool"))?;
        let catalog = pool.catalog.as_ref().map_err(|_| flawed("the pool is not ready"))?;
        ensure(spec.offering.is_available(), "its offering is unavailable")?;
        ensure(spec.price == spec.offering.price + catalog.surcharge, "its price is not its offering's")?;

        let options = match self.options.entry((&spec.labels, &spec.requirements)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Options::of(snapshot, pool, spec).map_err(flawed)?),
        };
        let is_chosen = |(machine, it, _): &(&InstanceType, &Offering, _)| {
            machine.name == spec.instance_type.name && **it == spec.offering
        };
        ensure(options.all.iter().any(is_chosen), "it rules out its own choice")?;
        let is_smaller =
            |(machine, ..): &(&InstanceType, _, _)| machine.capacity.fits_in(&spec.largest_capacity);
        ensure(options.all.iter().all(is_smaller), "it allows a type above its largest capacity")?;
        options.hold(pods)?;

        let used = self.used.entry(&pool.name).or_default();
        *used += &spec.largest_capacity;
        used.set(NODES, used.get(NODES) + 1);
        ensure(
            pool.remaining_limits.iter().all(|(name, left)| used.get(name) <= left.max(0)),
            "it passes a limit",
        )?;
        let taken = self.reserved.entry((&spec.instance_type.name, &spec.offering.labels)).or_default();
        *taken += 1;
        ensure(
            spec.offering.remaining.is_none_or(|remaining| *taken <= remaining),
            "it overbooks a reservation",
        )
    }
}

impl<'a> Options<'a> {
    fn of(snapshot: &'a Snapshot, pool: &'a Pool, spec: &NodeSpec) -> Result<Self, &'static str> {
        let option = |(machine, offering)| {
            let node = node_of(Some(pool), &spec.labels, machine, offering);
            (machine, offering, Host::new(snapshot, Cow::Owned(node), &[]))
        };
        let all =
            offerings(snapshot, pool, &spec.labels, &spec.requirements).into_iter().map(option).collect_vec();
        if !all.iter().all(|(.., host)| host.meets(&pool.requirements)) {
            return Err("it allows an offering that its pool does not");
        }
        let spans_enough = |rule: &Requirement| {
            let values =
                all.iter().filter_map(|(machine, it, _)| machine.label(it, &rule.key)).unique().count();
            // A custom label has one value on each claim.
            values == 0 || values >= rule.min_values.unwrap_or(0) as usize
        };
        let is_strict =
            snapshot.min_values_policy == MinValuesPolicy::Strict && spec.offering.remaining.is_none();
        if is_strict && !pool.requirements.iter().filter(|it| it.min_values.is_some()).all(spans_enough) {
            return Err("it spans fewer values than minValues asks");
        }
        Ok(Self { all, welcome: FxHashSet::default() })
    }

    fn hold(&mut self, pods: &'a [Pod]) -> Result<(), Refusal> {
        let residents = || pods.iter().map(Resident::from);
        let is_new =
            |pod: &&Pod| self.welcome.insert((&*pod.shape, pod.volumes.as_deref().map(ptr::from_ref)));
        let (untried, together) = (pods.iter().filter(is_new).collect_vec(), requests(residents()));
        let attachments = residents().flat_map(Resident::attachments).collect_vec();
        for (.., host) in &self.all {
            let refusal = |pod: &Pod, filter| Refusal::Filter {
                pod: pod.name.clone(),
                node: host.node.name.clone(),
                filter,
            };
            untried
                .iter()
                .try_for_each(|&pod| host.check(pod.into()).map_err(|filter| refusal(pod, filter)))?;
            let fit = Filter::NodeResourcesFit.unless(host.has_room_for(&together));
            let attach = Filter::NodeVolumeLimits.unless(host.can_attach(attachments.iter().copied()));
            fit.and(attach).map_err(|filter| refusal(&pods[pods.len() - 1], filter))?;
        }
        Ok(())
    }
}
