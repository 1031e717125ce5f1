//! The provider, through the real SDK, against the fake cloud and against moto.

#![allow(clippy::unwrap_used)]

mod catalog;
mod classes;
mod conformance;
mod credentials;
mod instances;
mod interruptions;
mod launches;
mod moto;
mod network;
mod rig;
mod settings;
mod tokens;
mod user_data;
