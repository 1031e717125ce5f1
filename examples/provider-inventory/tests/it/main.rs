#![allow(clippy::unwrap_used)]

mod contract;
mod rack;
mod scenarios;
