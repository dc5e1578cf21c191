//! End-to-end tests: the built binaries, a simulated driver, real schedulers.
// Clippy's allowance for tests does not reach their helpers.
#![allow(clippy::unwrap_used)]

mod as_root;
mod configuration;
mod health;
mod manual;
mod promises;
mod sensor;
mod support;
mod torque;
