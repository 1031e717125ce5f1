//! Amounts of resources, in the integer units that kube-scheduler compares: millicores for CPU,
//! and whole units (bytes, pods, devices) for the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// Not a resource of a node: in a pool's limits, it counts the nodes themselves.
pub const NODES: &str = "nodes";

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

/// Amounts by resource name. An absent resource reads as zero, and arithmetic saturates.
///
/// It is written as Kubernetes writes a resource list: `{"cpu": "1930m", "memory": "6903Mi"}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(Vec<(SmolStr, i64)>);

impl Resources {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Reads pairs of a name and a Kubernetes quantity.
    pub fn parse<K: AsRef<str>, V: AsRef<str>>(
        quantities: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, QuantityError> {
        let parse =
            |(name, text): (K, V)| Ok((SmolStr::new(&name), parse_amount(name.as_ref(), text.as_ref())?));
        quantities.into_iter().map(parse).collect()
    }

    pub fn get(&self, name: &str) -> i64 {
        self.stated(name).unwrap_or(0)
    }

    /// Tells an explicit zero from an absent resource, as limits must.
    pub fn stated(&self, name: &str) -> Option<i64> {
        self.0.iter().find(|(held, _)| held == name).map(|(_, amount)| *amount)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        *self.entry(name) = amount;
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(held, _)| held != name);
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= 0 || amount <= room.get(name))
    }

    /// Raises each amount to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            let held = self.entry(name);
            *held = operation(*held, amount);
        }
    }

    fn entry(&mut self, name: &str) -> &mut i64 {
        let index = self.0.binary_search_by(|(held, _)| held.as_str().cmp(name)).unwrap_or_else(|index| {
            self.0.insert(index, (name.into(), 0));
            index
        });
        &mut self.0[index].1
    }
}

impl<K: AsRef<str>> FromIterator<(K, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(amounts: I) -> Self {
        let mut resources = Self::new();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

/// Amounts may go below zero.
impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, amount)) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{name} {}", format_amount(name, amount))?;
        }
        Ok(())
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, format_amount(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quantities = BTreeMap::<SmolStr, serde_json::Value>::deserialize(deserializer)?;
        let texts = quantities.into_iter().filter_map(|(name, quantity)| match quantity {
            serde_json::Value::Null => None,
            serde_json::Value::String(text) => Some((name, text)),
            number => Some((name, number.to_string())),
        });
        Self::parse(texts).map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[error(
    "{resource}: {text:?} is not a quantity; write a number with an optional suffix, such as 500m or 4Gi"
)]
pub struct QuantityError {
    pub resource: SmolStr,
    pub text: String,
}

/// Reads a Kubernetes quantity in `resource`'s unit, rounding away from zero and saturating.
pub fn parse_amount(resource: &str, text: &str) -> Result<i64, QuantityError> {
    let unit_digits = if resource == CPU { 3 } else { 0 };
    scaled(text, unit_digits).ok_or_else(|| QuantityError { resource: resource.into(), text: text.into() })
}

fn scaled(text: &str, unit_digits: i32) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_length = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_length);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (power_of_two, power_of_ten) = multiplier(suffix)?;

    // Digits that a u64 has no room for only count for rounding.
    let mut mantissa = 0_u128;
    let mut exponent = i64::from(power_of_ten) + i64::from(unit_digits) - fraction.len() as i64;
    let mut dropped_some = false;
    for digit in whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0')) {
        if mantissa < 10_u128.pow(19) {
            mantissa = mantissa * 10 + digit;
        } else {
            exponent += 1;
            dropped_some |= digit != 0;
        }
    }
    let value = (mantissa + u128::from(dropped_some)) << power_of_two;
    let scale = 10_u128.saturating_pow(exponent.unsigned_abs().min(64) as u32);
    let value = if exponent >= 0 { value.saturating_mul(scale) } else { value.div_ceil(scale) };
    let magnitude = i64::try_from(value).unwrap_or(i64::MAX);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// A suffix's powers of two and of ten.
fn multiplier(suffix: &str) -> Option<(u32, i32)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((10 * (index as u32 + 1), 0));
    }
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 3 * index as i32 - 9));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// Writes an amount as a Kubernetes quantity, exactly.
pub fn format_amount(resource: &str, amount: i64) -> String {
    if resource == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let counts_bytes =
        resource == MEMORY || resource.ends_with("storage") || resource.starts_with("hugepages-");
    let steps = if counts_bytes && amount != 0 { amount.trailing_zeros() / 10 } else { 0 };
    match steps {
        0 => amount.to_string(),
        steps => format!("{}{}", amount >> (10 * steps), BINARY_SUFFIXES[steps as usize - 1]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_form_of_quantity() {
        for (resource, text, amount) in [
            (CPU, "1", 1000),
            (CPU, "0.1", 100),
            (CPU, ".5", 500),
            (CPU, "250m", 250),
            (CPU, "1u", 1),
            (CPU, "1k", 1_000_000),
            (MEMORY, "1.5Gi", 3 << 29),
            (MEMORY, "129e6", 129_000_000),
            (MEMORY, "1E", 10_i64.pow(18)),
            (MEMORY, "1E3", 1000),
            (MEMORY, "1288490188800m", 1_288_490_189),
            (MEMORY, "+2Ki", 2048),
            (MEMORY, "-2Ki", -2048),
            (MEMORY, "100Ei", i64::MAX),
            (MEMORY, "1e999", i64::MAX),
            (MEMORY, "1.0000000000000000000000001", 2),
            (PODS, "0e999", 0),
        ] {
            assert_eq!(parse_amount(resource, text), Ok(amount), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", ".", "Gi", "1GB", "1gi", "1.2.3", "1 Gi", "--1", "1e", "1e1.5", "${MEMORY}"] {
            assert!(parse_amount(MEMORY, text).is_err(), "{text}");
        }
    }

    #[test]
    fn is_written_as_kubernetes_writes_it() {
        let read: Resources =
            serde_json::from_str(r#"{"cpu": 1.93, "memory": "7068672Ki", "pods": 29, "gpu": null}"#).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), r#"{"cpu":"1930m","memory":"6903Mi","pods":"29"}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn amounts_survive_writing(amount in 0..i64::MAX >> 20, shift in 0..20, resource in "cpu|memory|pods") {
            let amount = amount << shift;
            prop_assert_eq!(parse_amount(&resource, &format_amount(&resource, amount)), Ok(amount));
        }
    }
}
