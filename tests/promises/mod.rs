//! The nine promises of docs/architecture.md, through the built commands.
// Clippy's allowance for tests does not reach their helpers.
#![allow(clippy::unwrap_used)]

pub mod claims;
mod crash;
mod no_setter;
mod random;
mod tracer;
