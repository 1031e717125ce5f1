//! The trait that a Tenon cloud provider implements.
