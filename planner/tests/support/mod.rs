//! What the tests and the benchmark share.

#![allow(dead_code, clippy::unwrap_used)]

pub mod bound;
pub mod build;
pub mod settle;
pub mod workloads;
