//! `gpu-release`.

use crate::{
    cli::{self, ConfigFlag},
    desk::Desk,
};
use clap::Parser;
use gpu_core::{ClaimId, Kind, Result};
use std::process::ExitCode;

/// Give back GPUs that were claimed with gpu-claim
#[derive(Parser)]
#[command(name = "gpu-release", version)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// The claims to release [default: the one in GPULATCH_CLAIM]
    #[arg(value_name = "CLAIM_ID")]
    ids: Vec<ClaimId>,
    /// Release all of your manual claims
    #[arg(long)]
    all: bool,
}

pub fn main() -> ExitCode {
    cli::finish(run(Args::parse()))
}

fn run(
    Args {
        config,
        mut ids,
        all,
    }: Args,
) -> Result<()> {
    let desk = Desk::find(&config)?;
    if ids.is_empty() && !all {
        match std::env::var_os("GPULATCH_CLAIM").filter(|id| !id.is_empty()) {
            Some(id) => ids.push(
                id.to_string_lossy()
                    .parse()
                    .map_err(|why| Kind::BadUsage.because(format!("GPULATCH_CLAIM is {why}")))?,
            ),
            None => gpu_sched::say(
                "nothing to release: GPULATCH_CLAIM is not set; give a claim's id, or --all",
            ),
        }
    }
    desk.release(&ids, all)
}
