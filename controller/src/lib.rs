//! Tenon's cloud-neutral Kubernetes controller.
//!
//! [`state`] mirrors the cluster, [`engine`] makes every decision from it, and the shell carries
//! messages between them, the API server and a [`CloudProvider`](tenon_provider_api::CloudProvider).
//! A binary calls [`run`].

pub mod api;
pub mod doctor;
pub mod engine;
mod lean;
pub mod manifest;
mod metrics;
pub mod offline;
mod options;
mod patience;
mod shell;
pub mod state;
mod time;

pub use options::{FeatureGates, LogLevel, MinValuesPolicy, Options, PreferencePolicy, SchedulerConfig};
pub use patience::patient;
pub use shell::{Controller, StartError, run};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
