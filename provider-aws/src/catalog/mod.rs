//! Instance types: EC2's facts and prices, and what a node class makes of them.

mod hardware;
mod offerings;
mod prices;
mod sizing;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenon_provider_api::{InstanceType, Notice};

pub use hardware::{Hardware, architecture, quota_group};
pub use offerings::{Layout, Zone, offering_labels};
pub use prices::disk_cost;

use crate::api::{Api, CallError};
use crate::cache::Refreshed;
use crate::options::Options;
use prices::{PriceList, Prices};

pub type InstanceTypes = Arc<Vec<Arc<InstanceType>>>;

pub struct Catalog {
    api: Arc<Api>,
    options: Arc<Options>,
    hardware: Refreshed<Arc<Vec<Hardware>>>,
    prices: Prices,
    /// By layout. Classes that differ in nothing that matters here share their types.
    built: Mutex<BTreeMap<u64, Built>>,
}

/// Types, with the data that they were built from.
struct Built {
    types: Weak<Vec<Arc<InstanceType>>>,
    hardware: Weak<Vec<Hardware>>,
    prices: [Weak<PriceList>; 2],
}

impl Catalog {
    pub fn new(api: &Arc<Api>, options: &Arc<Options>) -> Self {
        Self {
            api: Arc::clone(api),
            options: Arc::clone(options),
            hardware: Refreshed::default(),
            prices: Prices::default(),
            built: Mutex::default(),
        }
    }

    /// Every type that the region offers, in order of name.
    pub async fn hardware(&self) -> Result<Arc<Vec<Hardware>>, CallError> {
        self.hardware.get(|| Box::pin(hardware::load(Arc::clone(&self.api)))).await
    }

    pub fn known_hardware(&self) -> Arc<Vec<Hardware>> {
        self.hardware.peek().unwrap_or_default()
    }

    /// The types of a class, and why any of their prices are estimates.
    pub async fn instance_types(
        &self,
        layout: &Layout<'_>,
    ) -> Result<(InstanceTypes, Vec<Notice>), CallError> {
        let hardware = self.hardware().await?;
        let prices = self.prices.current(&self.api, self.options.isolated_vpc).await;
        let notices = prices.iter().filter_map(|list| list.notice.clone()).collect();

        let mut built = self.built.lock();
        built.retain(|_, built| built.types.strong_count() > 0);
        let key = layout.digest();
        let sources = (Arc::downgrade(&hardware), prices.each_ref().map(Arc::downgrade));
        let unchanged = built.get(&key).filter(|built| {
            built.hardware.ptr_eq(&sources.0)
                && built.prices.iter().zip(&sources.1).all(|(old, new)| old.ptr_eq(new))
        });
        let types = unchanged.and_then(|built| built.types.upgrade()).unwrap_or_else(|| {
            let [on_demand, spot] = &prices;
            let types = layout.instance_types(&hardware, on_demand, spot, &self.options, &self.api.region);
            let types = Arc::new(types);
            built
                .insert(key, Built { types: Arc::downgrade(&types), hardware: sources.0, prices: sources.1 });
            types
        });
        Ok((types, notices))
    }
}
