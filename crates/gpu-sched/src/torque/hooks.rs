//! `prologue`, `epilogue` and their `.parallel` twins.
//!
//! A hook's file name does not give its role, since `qsub -T parallel` runs the twins on the first
//! node. The variables read here are the mom's own: a job's owner cannot set them for a hook.

use super::{GpuRequest, assignment::Assignment, sister};
use crate::{
    ExitCodes, Hook, Scheduler,
    job::{self, Job},
};
use gpu_core::{Holder, Kind, Mark, Node, Process, Result};
use std::{path::Path, time::Duration};

/// 1 aborts the job, and anything higher requeues it.
pub(crate) const EXIT_CODES: ExitCodes = ExitCodes {
    not_now: 2,
    never: 1,
};

/// TORQUE has no back-off of its own, and would start the job here several times a second.
const PAUSE_BEFORE_REQUEUE: Duration = Duration::from_secs(2);

pub(crate) fn prolog(hook: &Hook) -> Result<()> {
    prepare(hook).inspect_err(|failure| {
        if EXIT_CODES.of(failure.kind) == EXIT_CODES.not_now {
            std::thread::sleep(PAUSE_BEFORE_REQUEUE);
        }
    })
}

pub(crate) fn epilog(hook: &Hook) -> Result<()> {
    let (job, _, session) = arguments(hook)?;
    if is_on_sister(hook) {
        sister::forget(hook, job);
        // The mom runs this one itself and waits, so no later run of the job can have begun.
        return hook.release(Scheduler::Torque, job, |_| true);
    }
    // Hooks that are tried by hand have one parent, and no session.
    let parent = Hook::parent().ok();
    let is_this_run = |holder: &Holder| {
        session.parse() == Ok(holder.process.pid) || parent == Some(holder.process)
    };
    // A job that never started has session 0, and its holder has ended.
    hook.release(Scheduler::Torque, job, |claim| {
        claim.holders.iter().any(is_this_run) || claim.lapse().is_some()
    })
}

fn prepare(hook: &Hook) -> Result<()> {
    let (job, user, resource_list) = arguments(hook)?;
    // An earlier run may have ended here with no epilogue.
    sister::forget(hook, job);
    let asked = requested(hook, resource_list);
    if is_on_sister(hook) {
        // A refusal here would requeue the job for ever. The first node's prologue aborts it.
        return match asked.ok().filter(|asked| asked.wants_gpus()) {
            Some(asked) => sister::admit(hook, job, user, asked),
            None => Ok(()),
        };
    }

    let asked = asked?;
    let assignment = match hook.variable("PBS_NODEFILE") {
        Some(node_file) => Assignment::from_gpu_file(Path::new(&(node_file + "gpu")))?,
        None => Assignment::default(),
    };
    let host = hook.variable("PBS_MSHOST").unwrap_or_else(super::host_name);
    let Some(share) = assignment.share_of(&host, asked)? else {
        return Ok(());
    };
    let job = Job {
        scheduler: Scheduler::Torque,
        id: job.into(),
        uid: job::uid_of(user)?,
        user,
        holder: Some(Holder {
            process: session_leader()?,
            mark: Mark::Session,
        }),
        multi_process: asked.multi_process,
    };
    let node = Node::open(hook.config.clone()?)?;
    let claim = |request: &_| node.claim(request, |_, _| {}, |_| Ok(()));
    share.claim(&node, job, claim).map(drop)
}

/// The fork of the mom that runs the prologue, perhaps through a site's script, and then becomes
/// the job. Never the daemon, which outlives it.
fn session_leader() -> Result<Process> {
    let parent = Hook::parent()?;
    let mut moms = super::moms_above(parent);
    Ok(match (moms.next(), moms.next()) {
        (Some(fork), Some(_daemon)) => fork,
        _ => parent,
    })
}

/// The job, its owner, and the fifth argument: a prologue's resources or an epilogue's session.
fn arguments(hook: &Hook) -> Result<(&str, &str, &str)> {
    match &hook.args[..] {
        [job, user, _group, _name, fifth, ..] if super::is_job_id(job) => Ok((job, user, fifth)),
        _ => Err(Kind::BadUsage.because(
            "the hook's arguments must be those of pbs_mom; a script that calls it must pass on \"$@\"",
        )),
    }
}

/// The mom leaves an entry out of the argument if it is long, but never out of these variables.
fn requested(hook: &Hook, resource_list: &str) -> Result<GpuRequest> {
    let mut list = resource_list.to_owned();
    for (key, name) in [
        ("nodes", "PBS_RESOURCE_NODES"),
        ("gres", "PBS_RESOURCE_GRES"),
    ] {
        list.extend(hook.variable(name).map(|value| format!(",{key}={value}")));
    }
    GpuRequest::parse(&list)
}

fn is_on_sister(hook: &Hook) -> bool {
    sister::node_number(hook) > 0
}
