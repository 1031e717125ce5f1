//! What the tests and the benchmark share. None of it uses the planner's own code.

#![allow(dead_code, clippy::unwrap_used)]

pub mod bound;
pub mod build;
pub mod settle;
pub mod verify;
pub mod workloads;
pub mod world;
