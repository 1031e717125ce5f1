//! Tenon against Karpenter's own files, and under the IAM policy that Tenon ships.
//!
//! `KARPENTER_CORPUS` names a folder that holds Karpenter v1.14's CRDs in `karpenter-crds/` and its
//! examples in `karpenter-examples/v1/`. Tests that need it are ignored unless asked for.

#![cfg(feature = "harness")]
#![allow(clippy::unwrap_used)]

mod crds;
mod examples;
mod policy;

use std::path::PathBuf;

use serde_json::Value;
use tenon_controller::manifest;

fn corpus(folder: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("KARPENTER_CORPUS").expect("KARPENTER_CORPUS is not set")).join(folder)
}

fn our_crds() -> Vec<Value> {
    tenon_controller::api::crds(&tenon_provider_aws::info())
}

fn karpenters_crds() -> Vec<Value> {
    manifest::read(&[corpus("karpenter-crds")]).unwrap().into_iter().map(|crd| crd.value).collect()
}

fn yaml(text: &str) -> Value {
    manifest::parse_typed("a test's YAML", text).unwrap()
}
