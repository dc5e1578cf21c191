//! The TaskProlog. It runs as the user before the batch script and before each task, never loads
//! NVML, and speaks to Slurm in lines of `export NAME=VALUE` and `print TEXT`.

use super::{
    job_id, list,
    note::{self, Grant, Note, Outcome},
    required,
};
use crate::{Hook, job, variables};
use gpu_core::{Claim, Config, GpuUuid, Kind, Mode, Node, Result, printable};
use std::{fmt::Display, io::Write};

const MPS_SHARE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

pub(super) fn prolog(hook: &Hook) -> Result<()> {
    set_up(hook).inspect_err(tell_user)
}

fn set_up(hook: &Hook) -> Result<()> {
    // A share of a card under MPS does not count among a step's GPUs.
    let has_gpus = step_gpu_count(hook) > 0 || hook.variable(MPS_SHARE).is_some();
    let node = match hook.config.clone() {
        Ok(config) => Node::read_only(config),
        Err(broken) if has_gpus => return Err(broken),
        Err(_) => return hide(hook, &Config::default()),
    };
    let refuse = |why: &str| Err(Kind::NotNow.because(why));
    match note::shelf(&node).read::<Note>(&job_id(hook)?) {
        Ok(Some(note)) => match note.outcome {
            Outcome::Granted(grant) => show(hook, &node, &grant),
            Outcome::OtherMake => Ok(()),
            Outcome::Refused(why) => refuse(&why),
            Outcome::Unfinished => refuse("the Prolog was killed before it had this job's GPUs"),
        },
        _ if !has_gpus => hide(hook, &node.config),
        Ok(None) => refuse(
            "no Prolog has locked this job's GPUs; an admin should look for gpulatch in this \
             node's syslog, and at Prolog in slurm.conf",
        ),
        Err(failure) => Err(failure),
    }
}

fn show(hook: &Hook, node: &Node, grant: &Grant) -> Result<()> {
    let Some(mut claim) = node.ledger.record(&grant.claim)? else {
        return Err(Kind::NotNow.because("this job's claim on its GPUs has been released"));
    };
    let is_first_task = hook.variable("SLURM_LOCALID").is_none_or(|id| id == "0");
    if is_first_task
        && job::opts_out(hook.variable("GPULATCH_MULTI_PROCESS"))
        && claim.mode == Some(Mode::ExclusiveProcess)
        && !claim.switched.is_empty()
    {
        tell_user(
            &"the GPUs are exclusive: under Slurm, opt out with --comment=GPULATCH_MULTI_PROCESS=1",
        );
    }
    // An MPS server has its own indices, so only a UUID names the card to its clients.
    if claim.shared && claim.gpus.len() == 1 && hook.variable(MPS_SHARE).is_some() {
        claim.by_uuid = true;
        return export(claim.variables(|_| true));
    }
    match own_gpus(hook, grant) {
        // A step that asked for none of the job's GPUs.
        Some(own) if own.is_empty() => hide(hook, &node.config),
        Some(own) => export(narrowed(claim, &own).variables(|_| true)),
        None => export([("GPULATCH_CLAIM", claim.id)]),
    }
}

/// Slurm sets or unsets this for every task. `SLURM_JOB_GPUS` may be left from another job.
fn step_gpu_count(hook: &Hook) -> usize {
    required(hook, "SLURM_GPUS_ON_NODE").unwrap_or(0)
}

/// The GPUs that Slurm gave this task, which may be fewer than the job's. `None` if it is unclear.
///
/// Slurm's `CUDA_VISIBLE_DEVICES` holds positions in its own list, which CUDA would take for its
/// indices. Under a device cgroup it only counts from 0, and with `no_gpu_env` it is absent.
fn own_gpus<'a>(hook: &Hook, grant: &'a Grant) -> Option<Vec<&'a GpuUuid>> {
    let named = |entry: &String| {
        let mut gpus = grant.gpus.iter();
        let found = gpus.find(|(at, uuid)| entry.parse() == Ok(*at) || entry == uuid.as_str());
        found.map(|(_, uuid)| uuid)
    };
    let visible = list(hook, "CUDA_VISIBLE_DEVICES");
    let count = match visible.len() {
        0 => step_gpu_count(hook),
        _ if !grant.confined => return visible.iter().map(named).collect(),
        count => count,
    };
    // A batch script may have inherited this, but it has all of the job's GPUs.
    let step = list(hook, "SLURM_STEP_GPUS");
    match count {
        0 => Some(Vec::new()),
        _ if count == grant.gpus.len() => Some(grant.gpus.iter().map(|(_, uuid)| uuid).collect()),
        _ if count >= step.len() && !step.is_empty() => step.iter().map(named).collect(),
        _ => None,
    }
}

fn narrowed(mut claim: Claim, own: &[&GpuUuid]) -> Claim {
    let identity = |uuid: &&GpuUuid| claim.gpus.iter().find(|gpu| gpu.uuid == **uuid).cloned();
    claim.gpus = own.iter().filter_map(identity).collect();
    claim
}

fn hide(hook: &Hook, config: &Config) -> Result<()> {
    export(variables::without_gpus(config, |name| hook.variable(name)))
}

fn export(variables: impl IntoIterator<Item = (&'static str, impl Display)>) -> Result<()> {
    let line = |(name, value)| format!("export {name}={value}\n");
    let lines: String = variables.into_iter().map(line).collect();
    std::io::stdout()
        .write_all(lines.as_bytes())
        .map_err(|error| Kind::NotNow.because(format!("cannot set the job's variables: {error}")))
}

/// A TaskProlog's stderr goes nowhere.
fn tell_user(message: &impl Display) {
    let message = message.to_string();
    let _ = writeln!(std::io::stdout(), "print gpulatch: {}", printable(&message));
}
