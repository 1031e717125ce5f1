//! Keeps dependency features the same in every build.
