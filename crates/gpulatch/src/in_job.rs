//! `gpulatch start` and `gpulatch env`: delivery of variables inside a job.

#[derive(clap::Args)]
pub struct StartArgs {}

#[derive(clap::Args)]
pub struct EnvArgs {}

/// `Some` if this run is a starter's, whose words must never be parsed as options.
pub fn as_starter() -> Option<std::process::ExitCode> {
    None
}

pub fn env(_: &crate::cli::ConfigFlag, _: &EnvArgs) -> gpu_core::Result<()> {
    Err(gpu_core::Kind::BadUsage.because("not built yet"))
}
