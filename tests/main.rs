//! End-to-end tests: the built binaries, a simulated driver, real schedulers.

mod as_root;
mod configuration;
mod health;
mod manual;
mod promises;
mod sensor;
mod support;
mod torque;
