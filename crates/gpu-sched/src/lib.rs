//! One module per scheduler: read the job, deliver variables, exit codes, report formats.
//!
//! This crate serves the gpulatch commands, and is no interface of its own.

pub mod helper;
mod hook;
mod scheduler;
pub mod sge;
mod summary;

pub use hook::{ExitCodes, Hook, say};
pub use scheduler::{Scheduler, is_in_batch_job};
