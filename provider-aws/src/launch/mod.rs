//! Launches: choosing parameters, keeping launch templates, and reaching a verdict on each token.

mod failures;
mod fleet;
mod parameters;
mod prepare;
mod template;
mod templates;
mod verdict;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use parameters::Parameters;
pub use templates::Templates;

use crate::api::Api;
use crate::catalog::Catalog;
use crate::discovery::Discovery;
use crate::instances::Instances;
use crate::options::Options;
use crate::profiles::Profiles;

pub struct Launcher {
    api: Arc<Api>,
    options: Arc<Options>,
    catalog: Arc<Catalog>,
    discovery: Arc<Discovery>,
    instances: Arc<Instances>,
    profiles: Arc<Profiles>,
    pub templates: Templates,
    records: verdict::Records,
    /// Spreads launches over the partitions that their claims allow.
    next_partition: AtomicUsize,
}

impl Launcher {
    pub fn new(
        api: &Arc<Api>,
        options: &Arc<Options>,
        catalog: &Arc<Catalog>,
        discovery: &Arc<Discovery>,
        instances: &Arc<Instances>,
        profiles: &Arc<Profiles>,
    ) -> Self {
        Self {
            api: Arc::clone(api),
            options: Arc::clone(options),
            catalog: Arc::clone(catalog),
            discovery: Arc::clone(discovery),
            instances: Arc::clone(instances),
            profiles: Arc::clone(profiles),
            templates: Templates::new(api, &options.cluster_name),
            records: verdict::Records::default(),
            next_partition: AtomicUsize::new(0),
        }
    }
}
