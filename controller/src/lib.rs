//! Tenon's cloud-neutral Kubernetes controller.
