//! One module per scheduler: read the job, deliver variables, exit codes, report formats.
//!
//! This crate serves the gpulatch commands, and is no interface of its own.

mod condor;
mod daemon;
pub mod helper;
mod hook;
mod job;
mod login;
pub mod report;
mod scheduler;
pub mod setup;
pub mod sge;
mod sharing;
mod slurm;
mod summary;
pub mod torque;
mod variables;

pub use hook::{ExitCodes, Hook, say};
pub use login::login_variables;
pub use scheduler::{Scheduler, is_in_batch_job};
pub use slurm::release_ended_jobs;
