//! `gpu-health`.

/// Check the GPUs of this node
#[derive(clap::Parser)]
#[command(name = "gpu-health", version)]
pub struct Args {}

pub fn main() -> std::process::ExitCode {
    crate::cli::finish(Err(gpu_core::Kind::BadUsage.because("not built yet")))
}
