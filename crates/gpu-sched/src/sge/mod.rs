//! Grid Engine.

#[cfg(test)]
mod fixtures;
mod hooks;
pub mod job_file;
pub mod qstat;
mod request;
pub mod resources;
pub mod shepherd;
pub mod spool;
mod spool_dir;
mod starter;
mod tasks;

pub(crate) use hooks::{EXIT_CODES, epilog, prolog};
pub(crate) use starter::{is_starting, start};
pub(crate) use tasks::claim_for_job;
