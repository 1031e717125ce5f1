//! Cluster backends, scenarios and invariants for testing Tenon end to end.
