//! One module per scheduler: read the job, deliver variables, exit codes, report formats.

pub mod sge;
