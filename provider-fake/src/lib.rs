//! A fake AWS that injects latency, capacity errors and DNS failures.
//!
//! It speaks the wire protocols of EC2, STS, IAM, SSM, SQS, EKS and Pricing on one port, answers DNS for
//! their host names, and can turn the instances that it launches into Kubernetes Nodes.
//!
//! ```
//! # use tenon_provider_fake::FakeCloud;
//! # #[tokio::main] async fn main() -> Result<(), tenon_provider_fake::Error> {
//! let cloud = FakeCloud::start().await?;
//! cloud.inject("{match: {zone: us-east-1a}, error: InsufficientInstanceCapacity}".parse()?)?;
//! let endpoint = cloud.endpoint(); // Give this to any AWS client.
//! # assert!(endpoint.starts_with("http://127.0.0.1:"));
//! # Ok(()) }
//! ```
//!
//! A [`World`] says what exists and a [`Fault`] what goes wrong. The cloud's state is a synchronous machine
//! that is handed the time, so with [`Builder::build`] it also runs without sockets under paused tokio time.

mod api;
mod catalog;
mod cloud;
#[cfg(feature = "testcontainers")]
pub mod container;
mod error;
pub mod fault;
mod glob;
mod kubelet;
mod records;
mod server;
mod span;
mod state;
pub mod world;

pub use catalog::{Accelerator, InstanceType, Label, Offering, Requirement};
pub use cloud::{Builder, ConnectionDropped, FakeCloud};
pub use error::Error;
pub use fault::{DnsFault, Effect, Fault, FaultId, FaultStatus, Match};
pub use kubelet::{KubeletOptions, Kubelets, annotations};
pub use records::{
    Call, CapacityType, Delivery, Instance, InstanceState, LaunchTemplate, RefusedPools, Service, Tags,
    Terminator,
};
pub use server::Listen;
pub use span::Span;
pub use world::{Profile, World};
