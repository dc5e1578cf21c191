//! Grid Engine.

#[cfg(test)]
mod fixtures;
mod hooks;
pub mod job_file;
pub mod qstat;
pub mod resources;
pub mod shepherd;
pub mod spool;
mod spool_dir;

pub(crate) use hooks::{EXIT_CODES, epilog, prolog};
