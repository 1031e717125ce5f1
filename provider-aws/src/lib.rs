//! Tenon's AWS provider.
