//! The real EC2 catalogue, from the tables that `data/refresh.py` writes.

use std::{
    str::FromStr,
    sync::{Arc, LazyLock},
};

use super::{Accelerator, InstanceType};
use crate::world::Architecture;

/// Sorted by name, in the order of a zone's bits.
pub(super) static TYPES: LazyLock<Vec<Arc<InstanceType>>> = LazyLock::new(|| {
    rows(include_str!("../../data/instance-types.tsv")).filter_map(instance_type).map(Arc::new).collect()
});

/// A real zone.
pub(super) struct RealZone {
    pub name: &'static str,
    pub id: &'static str,
    bits: Vec<u8>,
}

impl RealZone {
    /// Whether it offers the type at this index of [`TYPES`].
    pub fn offers(&self, index: usize) -> bool {
        self.bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }
}

pub(super) fn zones(region: &str) -> Vec<RealZone> {
    rows(include_str!("../../data/zones.tsv"))
        .filter(|row| row.strip_prefix(region).is_some_and(|rest| rest.as_bytes().get(1) == Some(&b'\t')))
        .filter_map(|row| {
            let mut fields = row.split('\t');
            Some(RealZone {
                name: fields.next()?,
                id: fields.next()?,
                bits: hex::decode(fields.next()?).ok()?,
            })
        })
        .collect()
}

fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.starts_with('#'))
}

fn instance_type(row: &str) -> Option<InstanceType> {
    let mut fields = row.split('\t');
    let mut next = || fields.next().unwrap_or_default();
    let (name, vcpus, threads_per_core, memory_mib) =
        (next(), number(next())?, number(next())?, number(next())?);
    let (architecture, price, flags) = (Architecture::named(next())?, number(next()), next().as_bytes());
    let flag = |letter: u8| flags.contains(&letter);
    Some(InstanceType {
        name: name.into(),
        vcpus,
        threads_per_core,
        memory_mib,
        architecture,
        price,
        zones: None,
        current_generation: flag(b'c'),
        burstable: flag(b'b'),
        free_tier: flag(b'f'),
        on_demand: flag(b'o'),
        spot: flag(b's'),
        capacity_block: flag(b'k'),
        encryption_in_transit: flag(b'e'),
        ena: flag(b'a'),
        local_nvme: flag(b'n'),
        dedicated_attachments: flag(b'd'),
        ebs_optimized: flag(b'z'),
        enclaves: flag(b'v'),
        cluster_placement: flag(b'p'),
        cpu_manufacturer: next().into(),
        clock_ghz: number(next()),
        cpu_features: next().split_terminator(',').map(String::from).collect(),
        hypervisor: Some(next()).filter(|name| !name.is_empty()).map(String::from),
        network_performance: next().into(),
        network_mbps: number(next())?,
        network_cards: next().split(',').map(number).collect::<Option<_>>()?,
        addresses_per_interface: number(next())?,
        efa_interfaces: number(next())?,
        ebs_mbps: number(next())?,
        ebs_attachments: number(next())?,
        local_storage_gb: number(next())?,
        gpu: accelerator(next()),
        neuron: accelerator(next()),
    })
}

fn accelerator(field: &str) -> Option<Accelerator> {
    let (manufacturer, rest) = field.split_once('/')?;
    let mut parts = rest.split('/');
    Some(Accelerator {
        manufacturer: manufacturer.into(),
        name: parts.next()?.into(),
        count: number(parts.next()?)?,
        memory_mib: number(parts.next()?)?,
        cores: number(parts.next()?)?,
    })
}

fn number<T: FromStr>(field: &str) -> Option<T> {
    field.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_parses_so_zone_bits_line_up() {
        assert_eq!(TYPES.len(), rows(include_str!("../../data/instance-types.tsv")).count());
        assert!(TYPES.is_sorted_by_key(|kind| &kind.name));
        let m5 = TYPES.iter().position(|kind| kind.name == "m5.large").unwrap();
        assert_eq!((TYPES[m5].vcpus, TYPES[m5].price, TYPES[m5].addressable_pods()), (2, Some(0.096), 29));
        let offered: Vec<_> = zones("us-east-1").iter().map(|zone| (zone.name, zone.offers(m5))).collect();
        assert!(offered.contains(&("us-east-1a", true)) && offered.contains(&("us-east-1e", false)));
    }
}
