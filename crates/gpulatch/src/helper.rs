//! The root helper, reached through sudo. docs/trust.md states what it trusts.
//!
//! It takes no option and reads only the system's configuration. The user comes from sudo, and the
//! calling process and its job from /proc.

use crate::{cli, desk, manual, shelter};
use gpu_core::{Claim, Config, Kind, Node, Process, Result, audit, trust};
use gpu_sched::{
    Scheduler,
    helper::{Call, Caller, ManualClaim, Outcome, Reply},
};
use std::{io::Read, process::ExitCode};

const MAX_REQUEST_BYTES: u64 = 64 * 1024;

/// Claim and release GPUs as root for ordinary users. gpu-claim and the hooks run it through sudo
#[derive(clap::Parser)]
#[command(name = "gpulatch-helper", version)]
struct Args {
    /// The sudoers rule that it is called under
    #[arg(value_parser = ["manual", "job"])]
    rule: String,
}

pub fn main() -> ExitCode {
    let Args { rule } = clap::Parser::parse();
    let sudo_uid = std::env::var("SUDO_UID")
        .ok()
        .and_then(|uid| uid.parse().ok());
    shelter::enter(cli::exit_code(Kind::NotNow));
    shelter::die_of_interrupts();

    let config = Config::load_or_last_good(None);
    match config
        .clone()
        .and_then(|config| serve(config, &rule, sudo_uid))
    {
        Ok(outcome) => {
            // A claim has been answered already, as its delivery.
            let _ = outcome.map(|outcome| reply(&Reply::Done(outcome.into())));
            ExitCode::SUCCESS
        }
        Err(failure) => {
            if failure.kind == Kind::NotPermitted || rule == "job" {
                let uid = sudo_uid.map_or("-".into(), |uid: u32| uid.to_string());
                audit::warn(
                    &config.unwrap_or_default(),
                    format!("refused uid={uid}: {failure}"),
                );
            }
            let _ = reply(&Reply::Failed(failure.clone()));
            cli::fail(&failure)
        }
    }
}

fn serve(config: Config, rule: &str, sudo_uid: Option<u32>) -> Result<Option<Outcome>> {
    let caller = identify(sudo_uid).ok_or_else(|| {
        Kind::NotPermitted.because("the helper serves only users who call it through sudo")
    })?;
    let call: Call =
        serde_json::from_reader(std::io::stdin().take(MAX_REQUEST_BYTES)).map_err(|error| {
            Kind::NotPermitted.because(format!("not a request that the helper takes: {error}"))
        })?;
    if call.rule() != rule {
        return Err(
            Kind::NotPermitted.because(format!("that request needs the rule {:?}", call.rule()))
        );
    }

    let node = Node::open(config)?;
    let warned = |warnings| {
        Some(Outcome {
            claim: None,
            warnings,
        })
    };
    Ok(match call {
        Call::Claim(asked) => claim(&node, caller, &asked).map(|_| None)?,
        Call::Release { ids, all } => warned(manual::release(caller, &node, &ids, all)?),
        Call::ClaimForJob { multi_process } => {
            let claim = Scheduler::claim_for_job(&node, caller, multi_process)?;
            Some(Outcome {
                claim,
                warnings: Vec::new(),
            })
        }
        Call::ReleaseForJob => warned(Scheduler::release_for_job(&node, caller)?.warnings),
    })
}

fn claim(node: &Node, caller: Caller, asked: &ManualClaim) -> Result<Claim> {
    if gpu_sched::is_in_batch_job(caller.process)
        || node.ledger.enclosing_job(caller.process)?.is_some()
    {
        return Err(desk::in_batch_job());
    }
    let request = manual::request(caller, node, asked)?;
    gpu_sched::release_ended_jobs(node);
    let mut told = None;
    let waiting = |why: &gpu_core::Failure, place| {
        if told.replace((why.message.clone(), place)) != Some((why.message.clone(), place)) {
            let _ = reply(&Reply::Waiting {
                why: why.clone(),
                place,
            });
        }
    };
    node.claim(&request, waiting, |claim| {
        reply(&Reply::Done(
            Outcome {
                claim: Some(claim.clone()),
                warnings: Vec::new(),
            }
            .into(),
        ))
    })
}

/// The first process above sudo's own, provided that it is the user's whom sudo names.
fn identify(sudo_uid: Option<u32>) -> Option<Caller> {
    let uid = sudo_uid.filter(|&uid| uid != 0 && trust::is_root())?;
    let mut above = Process::current()
        .ok()?
        .lineage()
        .map_while(|info| Some((info.process, info.process.credentials()?)));
    let (process, ids) = above.find(|(_, ids)| ids.effective_uid != 0)?;
    (ids.real_uid == uid).then_some(Caller { uid, process })
}

/// Never waits: a caller that stopped reading could otherwise keep root, and a lock, for ever.
fn reply(reply: &Reply) -> Result<()> {
    use nix::fcntl::{FcntlArg::F_SETFL, OFlag, fcntl};
    let line = serde_json::to_string(reply).map_err(|error| cli::unwritable(error.into()))?;
    let _ = fcntl(std::io::stdout(), F_SETFL(OFlag::O_NONBLOCK));
    cli::print(&(line + "\n"))
}
