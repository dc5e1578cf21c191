//! `gpu-sensor`.

/// Tell the scheduler which GPUs are there and free
#[derive(clap::Parser)]
#[command(name = "gpu-sensor", version)]
pub struct Args {}

pub fn main() -> std::process::ExitCode {
    crate::cli::finish(Err(gpu_core::Kind::BadUsage.because("not built yet")))
}
