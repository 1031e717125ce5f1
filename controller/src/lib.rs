//! Tenon's cloud-neutral Kubernetes controller.

pub mod manifest;
