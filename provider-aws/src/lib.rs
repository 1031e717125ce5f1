//! Tenon's AWS provider: Karpenter's `EC2NodeClass`, on the AWS SDK.
//!
//! [`AwsProvider`] implements [`CloudProvider`](tenon_provider_api::CloudProvider). Every AWS call
//! passes through `api`, which gives it credentials, a place in its token bucket, a deadline and an
//! error that names the step that failed. No other module handles an SDK error.

mod api;
mod batch;
mod cache;
mod catalog;
mod class;
mod digest;
mod discovery;
mod drift;
mod info;
mod instances;
mod interruptions;
mod launch;
mod metrics;
mod options;
mod profiles;
mod provider;
mod resolve;
mod tags;
mod user_data;
mod validate;

pub use api::{Environment, Identity, Route, RouteError};
pub use info::info;
pub use options::Options;
pub use provider::AwsProvider;
