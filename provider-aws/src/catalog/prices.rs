//! Live prices, and estimates for when AWS cannot be asked.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_sdk_pricing::types::{Filter, FilterType};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use smol_str::SmolStr;
use tenon_provider_api::{CapacityType, Notice, Price};
use tokio::time::{Instant, timeout_at};

use super::Hardware;
use crate::api::{Api, CallError, each_page};
use crate::cache::{Held, Refreshed};
use crate::class::BlockDeviceMapping;

const FAMILY_RATES: &str = include_str!("../../data/family-rates.csv");
/// How long after start-up planning waits for live prices, before it makes do with estimates.
const PATIENCE: Duration = Duration::from_secs(20);

/// By instance type, the price in each zone. On-demand prices are under the zone "".
type Table = BTreeMap<SmolStr, Vec<(SmolStr, Price)>>;

/// Empty when AWS has given no prices.
#[derive(Debug, Default, PartialEq)]
pub struct PriceList {
    table: Table,
    pub notice: Option<Notice>,
}

impl PriceList {
    pub fn on_demand(&self, hardware: &Hardware) -> Option<Price> {
        if self.table.is_empty() { estimate(hardware) } else { self.listed(hardware, "") }
    }

    /// Without spot prices, the on-demand price is a safe guess.
    pub fn spot(&self, hardware: &Hardware, zone: &str, on_demand: Option<Price>) -> Option<Price> {
        if self.table.is_empty() { on_demand } else { self.listed(hardware, zone) }
    }

    fn listed(&self, hardware: &Hardware, zone: &str) -> Option<Price> {
        self.table.get(&hardware.name)?.iter().find(|(listed, _)| listed == zone).map(|(_, price)| *price)
    }
}

#[derive(Default)]
pub struct Prices {
    on_demand: Refreshed<Arc<PriceList>>,
    spot: Refreshed<Arc<PriceList>>,
    patient_until: OnceLock<Instant>,
    none: Arc<PriceList>,
}

impl Prices {
    /// The on-demand and the spot list.
    pub async fn current(&self, api: &Arc<Api>, isolated: bool) -> [Arc<PriceList>; 2] {
        let deadline = *self.patient_until.get_or_init(|| Instant::now() + PATIENCE);
        let on_demand = self.on_demand.get(|| {
            let fetch = if isolated {
                async { Ok(Table::new()) }.boxed()
            } else {
                on_demand_prices(Arc::clone(api)).boxed()
            };
            refresh(CapacityType::OnDemand, fetch, self.on_demand.peek()).boxed()
        });
        let spot = self.spot.get(|| {
            refresh(CapacityType::Spot, spot_prices(Arc::clone(api)).boxed(), self.spot.peek()).boxed()
        });
        let lists = tokio::join!(biased; timeout_at(deadline, on_demand), timeout_at(deadline, spot));
        [lists.0, lists.1]
            .map(|list| list.ok().and_then(Result::ok).unwrap_or_else(|| Arc::clone(&self.none)))
    }
}

async fn refresh(
    capacity_type: CapacityType,
    fetch: BoxFuture<'static, Result<Table, CallError>>,
    last: Option<Arc<PriceList>>,
) -> Result<Held<Arc<PriceList>>, CallError> {
    let (interval, retry) = match capacity_type {
        CapacityType::Spot => (Duration::from_hours(1), Duration::from_secs(50)),
        _ => (Duration::from_hours(12), Duration::from_mins(5)),
    };
    let (list, interval) = match fetch.await {
        Ok(table) => (PriceList { table, notice: None }, interval),
        Err(error) => {
            let standing =
                if last.as_ref().is_some_and(|last| !last.table.is_empty()) { "stale" } else { "estimates" };
            let message = format!("{capacity_type} prices are {standing}: {error}");
            tracing::warn!("{message}");
            if let Some(last) = last {
                return Ok(Held::refreshed_after(last, retry));
            }
            (PriceList { table: Table::new(), notice: Some(Notice::new("PricesEstimated", message)) }, retry)
        }
    };
    Ok(Held::refreshed_after(last.filter(|last| **last == list).unwrap_or_else(|| Arc::new(list)), interval))
}

async fn spot_prices(api: Arc<Api>) -> Result<Table, CallError> {
    let request = api
        .ec2
        .describe_spot_price_history()
        .product_descriptions("Linux/UNIX")
        .product_descriptions("Linux/UNIX (Amazon VPC)")
        .start_time(SystemTime::from(api.clock.now()).into())
        .max_results(2000);
    let mut table = Table::new();
    each_page!(api, DESCRIBE_SPOT_PRICES, request, |page| {
        for entry in page.spot_price_history() {
            let price = entry.spot_price().and_then(parse_price);
            if let (Some(name), Some(zone), Some(price)) =
                (entry.instance_type(), entry.availability_zone(), price)
            {
                table.entry(name.as_str().into()).or_default().push((zone.into(), price));
            }
        }
    });
    table.values_mut().for_each(Vec::shrink_to_fit);
    Ok(table)
}

async fn on_demand_prices(api: Arc<Api>) -> Result<Table, CallError> {
    let mut table = Table::new();
    let Some(pricing) = &api.pricing else { return Ok(table) };
    // Later prices replace earlier ones, and bare metal is listed under dedicated tenancy.
    for (tenancy, product_family) in
        [("Dedicated", "Compute Instance (bare metal)"), ("Shared", "Compute Instance")]
    {
        let terms = [
            ("regionCode", api.region.as_str()),
            ("serviceCode", "AmazonEC2"),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", tenancy),
            ("productFamily", product_family),
        ];
        let term = |(field, value)| {
            Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build()
        };
        let filters = terms.map(term).into_iter().flatten().collect();
        let request =
            pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters)).max_results(100);
        each_page!(api, GET_PRODUCTS, request, |page| {
            let prices = page.price_list().iter().filter_map(|product| product_price(product));
            table.extend(prices.map(|(name, price)| (name, vec![(SmolStr::default(), price)])));
        });
    }
    Ok(table)
}

fn product_price(json: &str) -> Option<(SmolStr, Price)> {
    #[derive(Deserialize)]
    struct Entry {
        product: Product,
        terms: Terms,
    }
    #[derive(Deserialize)]
    struct Product {
        attributes: Attributes,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Attributes {
        instance_type: SmolStr,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Terms {
        on_demand: BTreeMap<String, Offer>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Offer {
        price_dimensions: BTreeMap<String, Rate>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Rate {
        /// By currency, of which a region has one.
        price_per_unit: BTreeMap<String, String>,
    }

    let entry: Entry = serde_json::from_str(json).ok()?;
    let rates = entry.terms.on_demand.values().flat_map(|offer| offer.price_dimensions.values());
    let price = rates.flat_map(|rate| rate.price_per_unit.values()).find_map(|text| parse_price(text))?;
    Some((entry.product.attributes.instance_type, price))
}

fn parse_price(text: &str) -> Option<Price> {
    text.parse().ok().map(Price::from_dollars).filter(|price| *price > Price::ZERO)
}

fn estimate(hardware: &Hardware) -> Option<Price> {
    let family = hardware.family_and_size().0;
    let rates = FAMILY_RATES.lines().find_map(|line| line.strip_prefix(family)?.strip_prefix(','))?;
    let amounts =
        [hardware.vcpus as f64, hardware.memory_mib as f64 / 1024.0, hardware.accelerator_count().into()];
    let parts = rates.split(',').zip(amounts).map(|(rate, amount)| Some(rate.parse::<f64>().ok()? * amount));
    parts.sum::<Option<f64>>().map(Price::from_dollars)
}

/// What a node's volumes cost, at us-east-1's list prices.
pub fn disk_cost(disks: &[BlockDeviceMapping]) -> Price {
    let monthly = disks.iter().filter_map(|disk| disk.ebs.as_ref()).map(|volume| {
        let [size, iops, throughput] =
            [volume.gibibytes(), volume.iops, volume.throughput].map(|amount| amount.unwrap_or(0) as f64);
        match volume.volume_type.as_deref() {
            Some("gp3") => {
                size * 0.08 + (iops - 3000.0).max(0.0) * 0.005 + (throughput - 125.0).max(0.0) * 0.04
            }
            Some("io1" | "io2") => size * 0.125 + iops * 0.065,
            Some("st1") => size * 0.045,
            Some("sc1") => size * 0.015,
            Some("standard") => size * 0.05,
            _ => size * 0.10,
        }
    });
    Price::from_dollars(monthly.sum::<f64>() / Price::HOURS_PER_MONTH)
}
