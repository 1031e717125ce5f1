use serde_json::Value;
use sha2::{Digest, Sha256};

/// A 64-bit digest that is the same in every release, whatever the order of `value`'s keys.
pub fn digest(mut value: Value) -> u64 {
    value.sort_all_objects();
    let hash = Sha256::digest(value.to_string());
    hash.iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
}
