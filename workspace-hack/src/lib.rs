//! Holds no code. Depending on every shared library gives each build the same features, so that
//! the AWS SDK is compiled once.
