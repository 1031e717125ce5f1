//! A fake AWS that injects latency, capacity errors and DNS failures.
