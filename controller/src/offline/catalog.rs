//! What each pool can launch.

use itertools::Itertools;
use tenon_planner::{self as planner, Vocabulary};
use tenon_provider_api::{Operator, Requirement, Resources, labels};

use super::Model;
use super::plan::as_a_node_shows;
use super::report::{Catalog, CatalogEntry, Offering};

impl Model {
    pub fn catalog(self) -> Catalog {
        let mut snapshot = self.engine.snapshot();
        snapshot.daemons.clear();
        let mut catalog = Catalog { notes: self.notes, ..Catalog::default() };
        for (name, stored) in &self.engine.cluster.pools {
            // A pool that is full today can still launch the same types tomorrow.
            let pool =
                planner::Pool { remaining_limits: Resources::new(), ..self.engine.planner_pool(stored) };
            match Self::cheapest_node(pool.clone(), &snapshot) {
                Ok(_) => catalog.entries.extend(entries(&pool, &snapshot.vocabulary)),
                Err(cause) => catalog.empty_pools.push((name.clone(), cause)),
            }
        }
        catalog
    }
}

fn entries(pool: &planner::Pool, vocabulary: &Vocabulary) -> Vec<CatalogEntry> {
    let Ok(catalog) = &pool.catalog else { return Vec::new() };
    // The template's labels bind too. A pool chooses the values of other keys itself.
    let from_labels = pool.labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value]));
    let mut requirements = pool.requirements.iter().cloned().chain(from_labels).collect_vec();
    requirements.retain_mut(|requirement| {
        let key = &mut requirement.key;
        *key = vocabulary.aliases.get(key).unwrap_or(key).clone();
        vocabulary.well_known.contains(key) && catalog.label_choices.iter().all(|choice| choice.key != *key)
    });

    let entries = catalog.instance_types.iter().filter_map(|instance_type| {
        let allowed = instance_type.offerings.iter().filter(|offering| {
            let label =
                |key: &str| instance_type.label(offering, key).or(pool.labels.get(key).map(|value| &**value));
            offering.is_available()
                && requirements.iter().all(|requirement| requirement.allows(label(&requirement.key)))
        });
        let offerings = allowed
            .map(Offering::from)
            .sorted_by_key(|offering| (offering.price_per_hour, offering.zone.clone()));
        let mut labels = instance_type.labels.clone();
        labels.extend(pool.labels.clone());
        labels.insert(labels::NODE_POOL.into(), pool.name.clone());
        (offerings.len() > 0).then(|| CatalogEntry {
            node_pool: pool.name.clone(),
            instance_type: instance_type.name.clone(),
            labels,
            capacity: as_a_node_shows(&instance_type.capacity),
            allocatable: as_a_node_shows(&instance_type.allocatable),
            offerings: offerings.collect(),
        })
    });
    entries.sorted_by_key(|entry| (entry.offerings[0].price_per_hour, entry.instance_type.clone())).collect()
}
