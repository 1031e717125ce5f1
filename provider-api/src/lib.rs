//! The contract between Tenon's core and a cloud.
//!
//! A provider implements [`CloudProvider`]. The core brings everything else: planning, back-off,
//! the sold-out cache, learned allocatable, orphan collection and disruption.

mod catalog;
mod class;
#[cfg(feature = "clock")]
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
#[cfg(feature = "faults")]
pub mod faults;
mod info;
mod instance;
pub mod labels;
mod launch;
mod price;
mod provider;
mod requirement;
pub mod resources;
mod taint;

pub use async_trait::async_trait;
pub use smol_str::SmolStr;

pub use catalog::{CapacityType, InstanceType, LabelChoice, Offering, OfferingScope};
pub use class::{ClassCondition, ClusterFacts, NodeClass, Notice, Resolution, ResolvedClass};
#[cfg(feature = "clock")]
pub use clock::Clock;
pub use error::{ErrorKind, ProviderError, Step};
pub use info::{Abilities, NodeClassKind, ProviderInfo, RepairRule};
pub use instance::{Drift, Instance, InstanceState, Interruption, ProviderId, Termination, Urgency};
pub use labels::Labels;
pub use launch::{LaunchAttempt, LaunchOption, LaunchOutcome, LaunchRequest, LaunchToken};
pub use price::Price;
pub use provider::CloudProvider;
pub use requirement::{Operator, Requirement};
pub use resources::{QuantityError, Resources};
pub use taint::{Taint, TaintEffect};
