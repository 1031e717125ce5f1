//! Seeded randomness and the identifiers made from it.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

/// One random stream. Only raw words are drawn, so outcomes do not change with a library's sampling.
pub(crate) struct Dice(ChaCha8Rng);

impl Dice {
    /// The stream of resource ids. Faults use the streams from 1 up.
    pub const RESOURCES: u64 = 0;
    /// The stream of request ids, messages and credentials, which polling draws on.
    pub const CHATTER: u64 = u64::MAX;
    /// The stream of boot delays.
    pub const BOOTS: u64 = u64::MAX - 1;

    pub fn new(seed: u64, stream: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream);
        Self(rng)
    }

    /// From 0 up to but not including 1.
    pub fn fraction(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn choose<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        options.get((self.fraction() * options.len() as f64) as usize).copied()
    }

    /// Sixteen hex digits.
    pub fn hex(&mut self) -> String {
        format!("{:016x}", self.0.next_u64())
    }

    /// An EC2 id, such as `i-0123456789abcdef0`.
    pub fn id(&mut self, prefix: &str) -> String {
        format!("{prefix}-0{:016x}", self.0.next_u64())
    }

    pub fn uuid(&mut self) -> String {
        let (a, b) = (self.0.next_u64(), self.0.next_u64());
        format!(
            "{:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}",
            a >> 32,
            a >> 16 & 0xffff,
            a & 0xfff,
            b & 0xfff,
            b >> 16
        )
    }
}

/// A hash that is the same in every run and release (FNV-1a, then mixed).
pub(crate) fn stable_hash(parts: &[&str]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for part in parts {
        for &byte in part.as_bytes() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
        hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    hash ^ hash >> 29
}

/// An EC2 id that depends only on what it names.
pub(crate) fn stable_id(prefix: &str, parts: &[&str]) -> String {
    format!("{prefix}-0{:016x}", stable_hash(parts))
}

/// Whether `id` is the prefix, a dash, and 8 or 17 hex digits.
pub(crate) fn is_well_formed(prefix: &str, id: &str) -> bool {
    id.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('-')).is_some_and(|digits| {
        matches!(digits.len(), 8 | 17)
            && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}
