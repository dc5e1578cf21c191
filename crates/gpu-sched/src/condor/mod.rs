//! HTCondor.

pub(crate) fn prolog(_: &crate::Hook) -> gpu_core::Result<()> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn epilog(_: &crate::Hook) -> gpu_core::Result<()> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn exit_codes(_: &crate::Hook) -> crate::ExitCodes {
    crate::sge::EXIT_CODES
}
pub(crate) fn claim_for_job(
    _: &gpu_core::Node,
    _: crate::helper::Caller,
    _: gpu_core::Process,
    _: bool,
) -> gpu_core::Result<Option<gpu_core::Claim>> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
pub(crate) fn release_for_job(
    _: &gpu_core::Node,
    _: crate::helper::Caller,
    _: gpu_core::Process,
) -> gpu_core::Result<gpu_core::Released> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
