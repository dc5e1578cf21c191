//! The nine promises of docs/architecture.md, through the built commands.
// The harness shows what a test has printed only if it fails.
#![allow(clippy::print_stdout)]

pub mod claims;
mod clean_up;
mod crash;
mod driver_faults;
mod formats;
mod hangs;
mod ledger;
mod no_setter;
mod races;
mod random;
mod syslog;
mod tracer;
