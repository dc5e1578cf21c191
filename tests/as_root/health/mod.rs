//! The sensor and the health check, as real schedulers see them.
