//! End-to-end tests for node autoscalers: clusters, scenarios and the invariants that every run must keep.

pub mod api_faults;
pub mod cloud;
pub mod harness;
pub mod invariants;
pub mod local;
pub mod record;
pub mod runner;
pub mod scenario;
