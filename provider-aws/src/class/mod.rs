//! The `EC2NodeClass` resource.

mod crd;
mod family;
mod kubelet;
mod spec;
pub mod status;

pub use crd::crd;
pub use family::{Alias, Family};
pub use kubelet::{Kubelet, Threshold};
pub use spec::*;
