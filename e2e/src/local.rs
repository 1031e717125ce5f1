//! The `local` cluster: a real control plane, and the controller, as child processes.

mod backend;
pub mod binaries;
mod cluster;
mod controller;
mod process;
pub(crate) mod proxy;

pub(crate) use backend::ServedCloud;
pub use backend::{LocalBackend, Sandbox};
pub use cluster::LocalCluster;
pub(crate) use cluster::{Launcher, Program, connect, secret};
pub use controller::{CloudAccess, ControllerCommand};
pub use process::{Process, Supervisor, free_port};
