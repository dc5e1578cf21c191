//! Grid Engine.

#[cfg(test)]
mod fixtures;
pub mod job_file;
pub mod qstat;
pub mod resources;
pub mod shepherd;
pub mod spool;
mod spool_dir;
