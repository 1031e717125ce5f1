//! Subnets and security groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{Discovery, any_of, lifetime, selector_text, tag_filters, text};
use crate::api::{CallError, each_page};
use crate::class::{SecurityGroupTerm, SubnetTerm};

#[derive(Clone, Debug)]
pub struct Subnet {
    pub id: SmolStr,
    pub zone: SmolStr,
    pub zone_id: SmolStr,
    pub vpc: SmolStr,
}

#[derive(Clone, Debug)]
pub struct SecurityGroup {
    pub id: SmolStr,
    pub name: SmolStr,
    pub vpc: SmolStr,
}

impl Discovery {
    /// In order of ID.
    pub async fn subnets(&self, terms: &[SubnetTerm]) -> Result<Arc<[Subnet]>, CallError> {
        let lookup = async {
            let by_id = any_of("subnet-id", terms.iter().filter_map(|term| term.id.as_deref()));
            let by_tags = terms.iter().filter(|term| term.id.is_none()).map(|term| tag_filters(&term.tags));
            let queries: Vec<_> = by_tags.chain([by_id]).filter(|filters| !filters.is_empty()).collect();
            let mut found = BTreeMap::new();
            for filters in queries {
                let request = self.api.ec2.describe_subnets().set_filters(Some(filters)).max_results(500);
                each_page!(self.api, DESCRIBE_SUBNETS, request, |page| {
                    for subnet in page.subnets() {
                        let id = text(subnet.subnet_id());
                        let counted = subnet
                            .available_ip_address_count()
                            .filter(|_| subnet.ipv6_native() != Some(true));
                        self.addresses.reset(&id, counted.unwrap_or(i32::MAX).into());
                        let (zone, zone_id) =
                            (text(subnet.availability_zone()), text(subnet.availability_zone_id()));
                        found.insert(id.clone(), Subnet { id, zone, zone_id, vpc: text(subnet.vpc_id()) });
                    }
                });
            }
            let lifetime = lifetime(!found.is_empty(), self.options.subnet_refresh_interval);
            Ok((found.into_values().collect(), lifetime))
        };
        self.subnets.get(&selector_text(&terms), Box::pin(lookup)).await
    }

    /// In order of ID.
    pub async fn security_groups(
        &self,
        terms: &[SecurityGroupTerm],
    ) -> Result<Arc<[SecurityGroup]>, CallError> {
        let lookup = async {
            let without_id = || terms.iter().filter(|term| term.id.is_none());
            let by_id = any_of("group-id", terms.iter().filter_map(|term| term.id.as_deref()));
            let by_name = any_of("group-name", without_id().filter_map(|term| term.name.as_deref()));
            let by_tags = without_id().filter(|term| term.name.is_none()).map(|term| tag_filters(&term.tags));
            let queries: Vec<_> =
                by_tags.chain([by_id, by_name]).filter(|filters| !filters.is_empty()).collect();
            let mut found = BTreeMap::new();
            for filters in queries {
                let request =
                    self.api.ec2.describe_security_groups().set_filters(Some(filters)).max_results(500);
                each_page!(self.api, DESCRIBE_SECURITY_GROUPS, request, |page| {
                    for group in page.security_groups() {
                        let (id, name, vpc) =
                            (text(group.group_id()), text(group.group_name()), text(group.vpc_id()));
                        found.insert(id.clone(), SecurityGroup { id, name, vpc });
                    }
                });
            }
            let lifetime = lifetime(!found.is_empty(), self.options.security_group_refresh_interval);
            Ok((found.into_values().collect(), lifetime))
        };
        self.security_groups.get(&selector_text(&terms), Box::pin(lookup)).await
    }
}

/// Each subnet's free addresses: EC2's last count, less what our launches have taken since.
#[derive(Default)]
pub struct AddressLedger(Mutex<BTreeMap<SmolStr, Addresses>>);

#[derive(Clone, Copy, Default)]
struct Addresses {
    free: i64,
    /// What launches that were offered the subnet might take. It only spreads launches.
    offered: i64,
}

impl AddressLedger {
    pub fn reset(&self, subnet: &str, free: i64) {
        self.0.lock().insert(subnet.into(), Addresses { free, offered: 0 });
    }

    pub fn free(&self, subnet: &str) -> i64 {
        self.0.lock().get(subnet).map_or(0, |addresses| addresses.free)
    }

    /// Picks the roomiest of `subnets` for a launch that needs `wanted` addresses in all.
    pub fn offer<'a>(&self, subnets: impl Iterator<Item = &'a Subnet>, wanted: i64) -> Option<&'a Subnet> {
        let mut ledger = self.0.lock();
        let best = subnets.max_by_key(|subnet| {
            let addresses = ledger.get(&subnet.id).copied().unwrap_or_default();
            (addresses.free.min(wanted), addresses.free - addresses.offered)
        })?;
        ledger.entry(best.id.clone()).or_default().offered += wanted;
        Some(best)
    }

    /// Our count of what pods take is a guess, so only EC2 can declare a subnet full.
    pub fn take(&self, subnet: &str, taken: i64) {
        if let Some(addresses) = self.0.lock().get_mut(subnet).filter(|addresses| addresses.free > 0) {
            addresses.free = (addresses.free - taken).max(1);
            addresses.offered = (addresses.offered - taken).max(0);
        }
    }
}
