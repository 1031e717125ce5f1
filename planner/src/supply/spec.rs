//! From a planned node to its claim: the near-priced alternatives that would do as well.

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use tenon_provider_api::resources::NODES;
use tenon_provider_api::{CapacityType, Operator, Price, Requirement, Resources, labels};

use super::stock::within;
use super::{Supply, pin};
use crate::NodeSpec;

/// How much dearer than the plan an alternative may be. Spot gets more, to spread over its pools.
const ON_DEMAND_MARKUP: f64 = 1.15;
const SPOT_MARKUP: f64 = 1.25;
/// The most instance types on a claim, unless `minValues` needs more.
const MOST_TYPES: usize = 60;

/// A planned node's offering, and what its pods ask of any other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub template: usize,
    pub offering: usize,
    pub reaches: Vec<usize>,
    /// Topology keys whose values must not change.
    pub keys: Vec<usize>,
}

/// Bounds on a claim's alternatives.
#[derive(Clone, Copy)]
pub(crate) struct Leeway {
    /// No alternative's price is beyond the chosen one's by this factor, `minValues` aside.
    pub most_markup: f64,
    /// Up to this many types are listed even if they are not near-priced.
    pub wanted_types: usize,
}

impl Leeway {
    pub const FREE: Self = Self { most_markup: f64::INFINITY, wanted_types: 1 };
    pub const WIDEST: Self = Self { wanted_types: MOST_TYPES, ..Self::FREE };
}

impl Supply<'_> {
    /// The offerings, available or not, that meet the rules of the node's pods and hold `load`.
    fn suitable(&self, choice: &Choice, load: &[i64]) -> FixedBitSet {
        let template = choice.template;
        let mut offerings = FixedBitSet::clone(self.allowed(template));
        for &reach in &choice.reaches {
            match self.reachable(reach, template, None) {
                // The earliest term that the chosen offering meets is what the pod would rather have.
                Some(any) => {
                    let terms = (0..self.classes.reaches[reach].term_count())
                        .filter_map(|it| self.reachable(reach, template, Some(it)));
                    offerings.intersect_with(&{ terms }.find(|mask| mask[choice.offering]).unwrap_or(any));
                }
                None => offerings.clear(),
            }
        }
        for key in choice.keys.iter().map(|key| self.classes.keys[*key]) {
            let value = self.values(template, [choice.offering].into_iter(), key)[0];
            self.narrow(template, &mut offerings, &pin(key, value));
        }
        self.keep_holding(template, &mut offerings, load);
        offerings
    }

    /// The cheapest launchable offering for a node whose pods have changed.
    pub fn cheapest(&self, choice: &Choice, load: &[i64]) -> Option<usize> {
        let mut offerings = self.suitable(choice, load);
        offerings.intersect_with(&self.launchable_now(self.templates[choice.template].pool));
        offerings.ones().min_by_key(|&at| (self.price(choice.template, at), at != choice.offering))
    }

    /// The claim for a node that holds `load`, which is left to fill in its requests. Its capacity
    /// may exceed `charged` by its share, among `nodes`, of what is left of the limits.
    pub fn spec(
        &self,
        choice: &Choice,
        load: &[i64],
        charged: &Resources,
        nodes: usize,
        leeway: Leeway,
    ) -> NodeSpec {
        let (template, index, pool) =
            (choice.template, self.index(choice.template), self.pool(choice.template));
        let chosen = index.offerings[choice.offering].offering;
        let price = self.price(template, choice.offering);
        let limits = self.limits(template).iter().filter(|(resource, _)| *resource != NODES);
        let most: Resources =
            limits.map(|(it, left)| (it, charged.get(it) + left.max(0) / nodes as i64)).collect();
        let suitable = self.suitable(choice, load);

        let (mut picked, mut span) = (Vec::new(), self.span(template));
        // Other capacity types are listed only if `minValues` cannot do without them.
        for any_capacity_type in [false, true] {
            let options = self.options(choice, &suitable, &most, any_capacity_type);
            let near =
                if chosen.capacity_type == CapacityType::Spot { SPOT_MARKUP } else { ON_DEMAND_MARKUP };
            let mut types = FixedBitSet::with_capacity(index.types.len());
            let mut type_count = 0;
            (picked, span) = (Vec::new(), self.span(template));
            for (option_price, at) in options {
                let markup =
                    if option_price <= price { 1.0 } else { option_price.dollars() / price.dollars() };
                let is_new = !types[index.offerings[at].instance_type];
                let is_near = markup <= near && (!is_new || type_count < MOST_TYPES);
                let is_wanted = is_new && type_count < leeway.wanted_types;
                let affordable = (is_near || is_wanted) && markup <= leeway.most_markup;
                let widens_span = is_new && span.add(at);
                if affordable || widens_span {
                    types.insert(index.offerings[at].instance_type);
                    type_count += usize::from(is_new);
                    picked.push(at);
                }
            }
            if span.unmet().next().is_none() {
                break;
            }
        }

        let mut requirements: Vec<Requirement> = Vec::new();
        for key in [labels::INSTANCE_TYPE, labels::CAPACITY_TYPE, labels::ZONE] {
            let column = index.column(key);
            let mut values = picked.iter().filter_map(|&at| column.value(at)).unique().collect_vec();
            if key != labels::INSTANCE_TYPE {
                values.sort_unstable();
            }
            requirements.extend((!values.is_empty()).then(|| Requirement::new(key, Operator::In, values)));
        }
        let labels = &self.templates[template].labels;
        let custom =
            labels.iter().filter(|(key, _)| *key != labels::NODE_POOL && !pool.labels.contains_key(*key));
        for (key, value) in custom.chain(chosen.labels.iter().filter(|_| chosen.remaining.is_some())) {
            if requirements.iter().all(|known| known.key != *key) {
                requirements.push(pin(key, Some(value)));
            }
        }
        let narrowed = requirements.iter().map(|requirement| requirement.key.clone()).collect_vec();
        for requirement in
            pool.requirements.iter().filter(|it| it.min_values.is_some() || !narrowed.contains(&it.key))
        {
            let lowered =
                span.unmet().find(|(unmet, _)| *unmet == requirement).map(|(_, found)| found.max(1));
            requirements
                .push(Requirement { min_values: lowered.or(requirement.min_values), ..requirement.clone() });
        }

        let mut largest_capacity = Resources::new();
        for at in picked.iter().map(|&at| index.offerings[at].instance_type).unique() {
            largest_capacity.raise_to(&index.types[at].capacity);
        }
        NodeSpec {
            pool: pool.name.clone(),
            instance_type: index.type_of(choice.offering).clone(),
            offering: chosen.clone(),
            price,
            labels: labels.clone(),
            requirements,
            price_ceiling: picked
                .iter()
                .map(|&at| index.offerings[at].offering.price)
                .max()
                .unwrap_or(chosen.price),
            requests: Resources::new(),
            largest_capacity,
            min_values_relaxed: span.unmet().next().is_some(),
        }
    }

    /// The available offerings that a claim could list, with their prices: the chosen one, and then
    /// the cheapest first.
    ///
    /// A claim allows each of its types in each of its zones and capacity types, so a type is an
    /// option only if all of those combinations are `suitable`.
    fn options(
        &self,
        choice: &Choice,
        suitable: &FixedBitSet,
        most: &Resources,
        any_capacity_type: bool,
    ) -> Vec<(Price, usize)> {
        let (template, index) = (choice.template, self.index(choice.template));
        let chosen = &index.offerings[choice.offering];
        let mut options = vec![(self.price(template, choice.offering), choice.offering)];
        // An instance is set aside for the claim, so it needs no alternative.
        if chosen.offering.remaining.is_some() {
            return options;
        }
        let columns = [labels::ZONE, labels::CAPACITY_TYPE].map(|key| index.column(key));
        let own = [0, 1].map(|axis| columns[axis].ids[choice.offering] as usize);
        let mut listed =
            [0, 1].map(|axis| (0..columns[axis].values.len()).map(|id| id == own[axis]).collect_vec());
        let narrowest = listed.clone();
        for at in suitable.ones().filter(|&at| index.offerings[at].offering.remaining.is_none()) {
            listed[0][columns[0].ids[at] as usize] = true;
            listed[1][columns[1].ids[at] as usize] |= any_capacity_type;
        }
        let allowed = self.allowed(template);
        let combinations = |listed: &[Vec<bool>; 2], instance_type: usize| {
            let is_listed =
                |at: &usize| allowed[*at] && (0..2).all(|axis| listed[axis][columns[axis].ids[*at] as usize]);
            index.of_type(instance_type).filter(is_listed).collect_vec()
        };
        if !combinations(&listed, chosen.instance_type).iter().all(|&at| suitable[at]) {
            listed = narrowest;
        }
        let dearest =
            if self.has_min_values(template) { f64::INFINITY } else { options[0].0.dollars() * 4.0 };
        let within_reach = |at: &usize| self.price(template, *at).dollars() <= dearest;
        let types = self.one_per_size(template, suitable).into_iter().filter(within_reach);
        for instance_type in types.map(|at| index.offerings[at].instance_type).dedup() {
            let offerings = combinations(&listed, instance_type);
            if within(most, &index.types[instance_type].capacity) && offerings.iter().all(|&at| suitable[at])
            {
                // An offering with only so many instances is never a fallback: none was set aside.
                let open =
                    |at: &usize| index.available[*at] && index.offerings[*at].offering.remaining.is_none();
                let others = offerings.into_iter().filter(open).filter(|at| *at != choice.offering);
                options.extend(others.map(|at| (self.price(template, at), at)));
            }
        }
        options[1..].sort_unstable();
        options
    }
}
