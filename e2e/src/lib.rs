//! End-to-end tests for node autoscalers: clusters, scenarios and the invariants that every run must keep.
//!
//! [`runner::run`] plays a [`scenario::Scenario`] on a [`harness::Backend`] and returns a
//! [`record::RunRecord`]. [`local::LocalCluster`] is a real control plane for any other test.

pub mod api_faults;
mod cause;
pub mod cloud;
pub mod container;
pub mod engine;
pub mod experiments;
pub mod harness;
pub mod html;
pub mod invariants;
mod json;
pub mod junit;
pub mod kind;
pub mod local;
mod measure;
pub mod monkey;
pub mod neutral;
pub mod objects;
pub mod observe;
mod pod_spec;
pub mod rbac;
pub mod record;
pub mod runner;
pub mod scenario;
pub mod sim;
pub mod summary;
pub mod words;

/// The scenario that `tenon demo` plays.
pub const DEMO: &str = include_str!("../scenarios/demo.yaml");

/// Chooses rustls's cryptography, unless the program already has.
fn install_crypto() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// An HTTP client for servers on this machine, which ignores the user's proxy settings.
fn loopback_client() -> reqwest::Result<reqwest::Client> {
    install_crypto();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(std::time::Duration::from_secs(30))
        .build()
}
