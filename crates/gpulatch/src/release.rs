//! `gpu-release`.

use crate::{
    cli::{self, ConfigFlag},
    desk::Desk,
};
use clap::Parser;
use gpu_core::{ClaimId, Kind, Records, Result};
use gpu_sched::say;
use std::{io::IsTerminal, process::ExitCode};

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

fn run(args: Args) -> Result<()> {
    let desk = Desk::find(&args.config)?;
    let of_shell = std::env::var_os("GPULATCH_CLAIM").unwrap_or_default();
    let of_shell = of_shell.to_string_lossy();
    let mut ids = args.ids;

    // Releasing twice is no error, but a mistyped id must not pass for a release.
    let Records { claims, damaged } = desk.records()?;
    let known = claims.iter().map(|claim| &claim.id);
    let known = Vec::from_iter(known.chain(damaged.iter().map(|(id, _)| id)));
    for id in ids.iter().filter(|id| !known.contains(id)) {
        say(format!(
            "there is no claim {id} now; gpu-status lists the claims"
        ));
    }

    if ids.is_empty() && !args.all {
        if of_shell.is_empty() {
            say("nothing to release: GPULATCH_CLAIM is not set; give a claim's id, or --all");
        } else {
            let malformed = |why| Kind::BadUsage.because(format!("GPULATCH_CLAIM is {why}"));
            ids.push(of_shell.parse().map_err(malformed)?);
        }
    }
    desk.release(&ids, args.all)?;

    let is_this_shells = |id: &ClaimId| id.as_str() == of_shell && (args.all || ids.contains(id));
    if std::io::stderr().is_terminal() && known.into_iter().any(is_this_shells) {
        say("released; this shell's CUDA_VISIBLE_DEVICES is now out of date");
    }
    Ok(())
}
