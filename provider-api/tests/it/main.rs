#![allow(clippy::unwrap_used)]

mod cloud;
mod conformance;
mod faults;
