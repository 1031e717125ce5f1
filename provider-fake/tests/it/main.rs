//! The fake cloud, tested from outside.
#![allow(clippy::unwrap_used)]

mod browser;
mod clients;
#[cfg(feature = "testcontainers")]
mod container;
mod control;
mod dns;
mod faults;
mod fleets;
mod identity;
mod instances;
mod properties;
mod queues;
mod support;
mod tokens;
mod worlds;
