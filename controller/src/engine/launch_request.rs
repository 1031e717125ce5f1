//! What to ask the provider for, given a claim.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_provider_api::{
    InstanceType, Labels, LaunchOption, LaunchRequest, Notice, Offering, Operator, Requirement,
    ResolvedClass, Resources, SmolStr, Taint,
};

use super::Engine;
use super::setbacks::Probe;
use crate::api::keys;
use crate::state::Claim;

/// Enough for any spot strategy, and few enough to store on a claim.
const MOST_TYPES: usize = 60;

/// A value of a custom label that meets every requirement on it, if it must have one.
fn value_for(key: &str, requirements: &[Requirement]) -> Option<SmolStr> {
    let on_key = || requirements.iter().filter(|requirement| requirement.key == key);
    let allowed = |value: Option<&str>| on_key().all(|requirement| requirement.allows(value));
    if allowed(None) {
        return None;
    }
    let listed = on_key()
        .filter(|requirement| requirement.operator == Operator::In)
        .flat_map(|held| held.values.clone());
    let bounds = on_key().flat_map(|held| &held.values).filter_map(|bound| bound.parse::<i64>().ok());
    let numbers = bounds.flat_map(|bound| [bound, bound.saturating_add(1)]).chain([0]);
    listed.chain(numbers.map(|number| number.to_string().into())).find(|value| allowed(Some(value)))
}

impl Engine {
    /// The claim's labels, with a value for each custom label and label choice that lacks one.
    pub(super) fn labels_to_launch_with(&self, claim: &Claim) -> Labels {
        let (mut labels, requirements) = (claim.meta.labels.clone(), &claim.spec.node.requirements);
        labels.insert(self.provider.node_class.label().into(), claim.class().clone());
        for choice in self.last_good_class(claim.class()).iter().flat_map(|class| &class.label_choices) {
            let allowed = |value: &&SmolStr| {
                requirements.iter().all(|rule| rule.key != choice.key || rule.allows(Some(value)))
            };
            if let Some(value) = choice.values.iter().find(allowed) {
                labels.entry(choice.key.clone()).or_insert_with(|| value.clone());
            }
        }
        for key in requirements.iter().map(|requirement| &requirement.key) {
            let known = self.provider.well_known_labels.contains(key)
                || self.provider.label_aliases.contains_key(key);
            if !known && !labels.contains_key(key) {
                labels.extend(value_for(key, requirements).map(|value| (key.clone(), value)));
            }
        }
        labels
    }

    /// The offerings that meet the claim's requirements and hold its pods, available or not.
    fn allowed_options<'a>(
        &self,
        claim: &Claim,
        types: &'a [Arc<InstanceType>],
    ) -> Vec<(&'a Arc<InstanceType>, &'a Offering)> {
        let labels = self.labels_to_launch_with(claim);
        let rules: Vec<_> = (claim.spec.node.requirements.iter())
            .map(|rule| (self.provider.label_aliases.get(&rule.key).unwrap_or(&rule.key), rule))
            .collect();
        let mut options = Vec::new();
        for instance_type in types {
            let refused = |(key, rule): &(&SmolStr, &Requirement)| {
                instance_type.labels.get(*key).is_some_and(|value| !rule.allows(Some(value)))
            };
            if rules.iter().any(refused) || !claim.spec.resources.requests.fits_in(&instance_type.allocatable)
            {
                continue;
            }
            let allowed = instance_type.offerings.iter().filter(|offering| {
                let label =
                    |key| instance_type.label(offering, key).or_else(|| labels.get(key).map(SmolStr::as_str));
                rules.iter().all(|(key, rule)| rule.allows(label(key.as_str())))
            });
            options.extend(allowed.map(|offering| (instance_type, offering)));
        }
        options
    }

    /// The most that a claim with no instance could turn out to have.
    pub(super) fn largest_capacity(&self, claim: &Claim) -> Resources {
        let mut largest = claim.spec.resources.requests.clone();
        if let Some(class) = self.last_good_class(claim.class()) {
            let types = self.corrected_types(class, self.cluster.pool_of(claim));
            self.allowed_options(claim, &types).iter().for_each(|(held, _)| largest.raise_to(&held.capacity));
        }
        largest
    }

    /// A request for one instance, or why the claim has nothing left to launch.
    pub(super) fn launch_request(
        &self,
        claim: &Claim,
        class: &ResolvedClass,
        probe: Option<Probe>,
    ) -> Result<LaunchRequest, Notice> {
        let mut types = self.types_for(class, self.cluster.pool_of(claim), probe).to_vec();
        self.count_down(&class.name, &mut types, false);
        let mut options = self.allowed_options(claim, &types);
        options.sort_by_key(|(_, offering)| offering.price);
        let planned = self.claims.get(&claim.meta.name).and_then(|memory| memory.planned.as_ref());
        let worth_buying = |offering: &Offering| {
            offering.is_available() && planned.is_none_or(|planned| offering.price <= planned.price_ceiling)
        };
        let Some((_, best)) = options.iter().find(|(_, offering)| worth_buying(offering)) else {
            let held = self.setbacks.causes();
            let causes = options.iter().filter_map(|(_, offering)| offering.unavailable.as_ref());
            let cause = causes.min_by_key(|cause| !held.contains(*cause));
            let message = match cause {
                Some(cause) => format!("the offerings that it was planned with are unavailable: {cause}"),
                None => "no offering of its node class meets its requirements and holds its pods".to_owned(),
            };
            return Err(Notice::new("InsufficientCapacityError", message));
        };
        let mut names = BTreeSet::new();
        let options = (options.iter())
            .filter(|(_, offering)| worth_buying(offering) && offering.capacity_type == best.capacity_type)
            .filter(|(held, _)| {
                names.contains(&held.name) || names.len() < MOST_TYPES && names.insert(&held.name)
            })
            .map(|(held, offering)| LaunchOption {
                instance_type: Arc::clone(held),
                offering: (*offering).clone(),
            })
            .collect();
        let spec = &claim.spec.node;
        Ok(LaunchRequest {
            node_pool: claim.pool().cloned().unwrap_or_default(),
            count: 1,
            options,
            labels: self.labels_to_launch_with(claim),
            taints: spec
                .taints
                .iter()
                .chain(&spec.startup_taints)
                .cloned()
                .chain([Taint::UNREGISTERED])
                .collect(),
            requests: claim.spec.resources.requests.clone(),
            custom_prices: claim.meta.annotation(keys::PRICE_OVERLAY_APPLIED) == Some("true"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_label_gets_a_value_that_all_its_requirements_allow() {
        let value = |rules: &[(Operator, &[&str])]| {
            let requirements: Vec<_> =
                rules.iter().map(|(operator, values)| Requirement::new("team", *operator, *values)).collect();
            value_for("team", &requirements)
        };
        assert_eq!(value(&[(Operator::In, &["a", "b"]), (Operator::NotIn, &["a"])]).as_deref(), Some("b"));
        assert_eq!(value(&[(Operator::Gt, &["4"]), (Operator::Lt, &["6"])]).as_deref(), Some("5"));
        assert_eq!(value(&[(Operator::Exists, &[])]).as_deref(), Some("0"));
        assert_eq!(value(&[(Operator::NotIn, &["a"])]), None);
    }
}
