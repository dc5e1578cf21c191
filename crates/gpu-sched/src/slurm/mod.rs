//! Slurm.

pub(crate) fn prolog(_: &crate::Hook) -> gpu_core::Result<()> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn epilog(_: &crate::Hook) -> gpu_core::Result<()> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn exit_codes(_: &crate::Hook) -> crate::ExitCodes {
    crate::sge::EXIT_CODES
}
