//! `$job_starter`, which the mom runs as the job's owner in place of the job's shell and of each task.
//!
//! It leaves stdin alone: that is where the shell will read the name of the job's script.

use super::{assignment::Assignment, sister};
use crate::{
    Scheduler,
    helper::{Call, Caller},
    variables,
};
use gpu_core::{Claim, Config, Kind, Node, Process, Result, trust};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};

pub(crate) fn is_starting() -> bool {
    env::var_os("PBS_JOBID").is_some()
}

pub(crate) fn start(config: Result<Config>, mom: Process, words: &[OsString]) -> Result<Command> {
    let [program, arguments @ ..] = words else {
        return Err(Kind::BadUsage.because("pbs_mom named nothing to start"));
    };
    let mom_config = format!("/proc/{}/cwd/config", mom.pid);
    if trust::is_root() && is_privileged_starter(mom_config.as_ref()) {
        return Err(Kind::BadSetup.because(
            "the job would run as root; remove $job_starter_run_privileged from mom_priv/config",
        ));
    }
    let mut command = Command::new(program);
    command.args(arguments);
    if is_jobs_shell(program) {
        // The mom drops the dash that makes a login shell when it puts a starter in front.
        let mut name = OsString::from("-");
        name.push(Path::new(program).file_name().unwrap_or(program));
        command.arg0(name);
    }

    // The prologue has refused any GPU job if the configuration is broken, and the others may run.
    let node = Node::read_only(config.unwrap_or_default());
    match claim(&node, mom)? {
        Some(claim) => command.envs(variables::of_claim(&claim, variables::own)),
        // TORQUE takes a prologue that was killed for one that succeeded.
        None if was_assigned_gpus_here() => {
            return Err(Kind::NotNow.because(
                "no prologue locked this job's GPUs; submit it again, and have an admin run gpulatch doctor",
            ));
        }
        None => command.envs(variables::without_gpus(&node.config, variables::own)),
    };
    Ok(command)
}

/// By the job's id: `qsub -V` from within another job passes on that job's `GPULATCH_CLAIM`.
fn claim(node: &Node, mom: Process) -> Result<Option<Claim>> {
    let Some(job) = env::var("PBS_JOBID")
        .ok()
        .filter(|job| super::is_job_id(job))
    else {
        return Ok(None);
    };
    if !sister::is_admitted(node, &job) {
        let claims = node.ledger.of_job(Scheduler::Torque.name(), &job)?;
        Ok(claims.into_iter().rfind(|claim| claim.lapse().is_none()))
    } else if trust::is_root() {
        sister::claim_for_job(&Node::open(node.config.clone())?, Caller::myself()?, mom)
    } else {
        let call = Call::ClaimForJob {
            multi_process: false,
        };
        Ok(call.make(&node.config, |_, _| {})?.claim)
    }
}

/// The number alone is not enough: a task that `mpirun` starts inherits it.
fn is_jobs_shell(program: &OsStr) -> bool {
    env::var_os("PBS_TASKNUM").is_some_and(|number| number == "1")
        && env::var_os("SHELL").is_none_or(|shell| shell == program)
}

fn was_assigned_gpus_here() -> bool {
    let assigned = || {
        let assignment = Assignment::from_gpu_file(env::var_os("PBS_GPUFILE")?.as_ref()).ok()?;
        let hosts = fs::read_to_string(env::var_os("PBS_NODEFILE")?).ok()?;
        Some(assignment.on(hosts.lines().next()?))
    };
    assigned().is_some_and(|gpus| !gpus.is_empty())
}

/// With this setting the mom leaves it to the starter to become the job's owner.
pub(crate) fn is_privileged_starter(mom_config: &Path) -> bool {
    let config = fs::read(mom_config).unwrap_or_default();
    String::from_utf8_lossy(&config)
        .to_lowercase()
        .lines()
        .any(|line| {
            let value = line.trim().strip_prefix("$job_starter_run_privileged");
            // The mom goes by the first letter, except in "on" and "off".
            value
                .and_then(|value| value.split_whitespace().next())
                .is_some_and(|value| value.starts_with(['t', 'y', '1']) || value == "on")
        })
}
