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

pub(crate) fn start(
    _: gpu_core::Result<gpu_core::Config>,
    _: gpu_core::Process,
    _: &[std::ffi::OsString],
) -> gpu_core::Result<std::process::Command> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn claim_for_job(
    _: &gpu_core::Node,
    _: crate::helper::Caller,
    _: gpu_core::Process,
    _: bool,
) -> gpu_core::Result<Option<gpu_core::Claim>> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
