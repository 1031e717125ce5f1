//! Which waiting claims share a launch.
//!
//! A launch gives each claim any of its options, so unlike claims share one by asking only for what
//! suits them all. Whatever a claim gave up is there again for its next attempt.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_provider_api::{CapacityType, LaunchOption, LaunchRequest, ResolvedClass, SmolStr};

use crate::state::Claim;

/// Waiting claims that one request serves.
pub struct Group {
    pub class: Arc<ResolvedClass>,
    pub request: LaunchRequest,
    pub claims: Vec<SmolStr>,
    /// The fewest options that the request may be left with.
    fewest: usize,
}

impl Group {
    /// It has no claims yet.
    pub fn new(claim: &Claim, class: &Arc<ResolvedClass>, request: LaunchRequest) -> Self {
        // Spot needs all of its choice, and so does a pool that asks for some.
        let is_on_demand =
            request.options.iter().all(|it| it.offering.capacity_type == CapacityType::OnDemand);
        let may_narrow =
            is_on_demand && claim.spec.node.requirements.iter().all(|it| it.min_values.is_none());
        let fewest = request.options.len().div_ceil(if may_narrow { 2 } else { 1 });
        Self { class: Arc::clone(class), request, claims: Vec::new(), fewest }
    }

    pub fn alone(claim: &Claim, class: &Arc<ResolvedClass>, request: LaunchRequest) -> Self {
        Self {
            claims: vec![claim.meta.name.clone()],
            fewest: request.options.len(),
            ..Self::new(claim, class, request)
        }
    }
}

/// The index of the group whose instances will serve `new` as cheaply as its own would.
pub fn join(groups: &mut Vec<Group>, new: Group) -> usize {
    for (index, group) in groups.iter_mut().enumerate() {
        let fewest = group.fewest.max(new.fewest);
        if let Some(options) = shared_options(&group.request, &new.request).filter(|it| it.len() >= fewest) {
            (group.request.options, group.fewest) = (options, fewest);
            group.request.requests.raise_to(&new.request.requests);
            return index;
        }
    }
    groups.push(new);
    groups.len() - 1
}

/// The options of both requests, if they differ in nothing else and have the same first choice.
fn shared_options(one: &LaunchRequest, other: &LaunchRequest) -> Option<Vec<LaunchOption>> {
    let is_alike = one.options.first() == other.options.first()
        && one.requests.iter().map(|(name, _)| name).eq(other.requests.iter().map(|(name, _)| name))
        && (&one.labels, &one.taints, one.custom_prices)
            == (&other.labels, &other.taints, other.custom_prices);
    is_alike.then(|| {
        let theirs: BTreeSet<_> =
            other.options.iter().map(|it| (&it.instance_type.name, &it.offering.labels)).collect();
        one.options
            .iter()
            .filter(|it| theirs.contains(&(&it.instance_type.name, &it.offering.labels)))
            .cloned()
            .collect()
    })
}
