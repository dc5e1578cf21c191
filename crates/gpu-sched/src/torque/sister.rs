//! A job's nodes after the first.
//!
//! 1. `prologue.parallel` takes nothing, and leaves a note of whose the job is and what it asked for.
//! 2. The starter of each task sees the note and calls the root helper.
//! 3. The helper reads the mom's job file. The first task claims, and later ones join that claim.
//!
//! Only the tasks hold the claim, because TORQUE skips `epilogue.parallel` in several cases.
//! A task's environment proves nothing: `mpirun` replaces it with that of the first node.

use super::{
    GpuRequest,
    assignment::{Assignment, Share, is_same_host},
    job_file::JobFile,
};
use crate::{
    Hook, Scheduler, daemon,
    helper::Caller,
    job::{self, Job},
};
use gpu_core::{Claim, Failure, Holder, Kind, Mark, Node, Process, Result, Shelf};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
struct Note {
    uid: u32,
    user: String,
    asked: GpuRequest,
    node_number: usize,
    mom_priv: PathBuf,
}

/// This node's place among the job's. The first is 0.
pub(super) fn node_number(hook: &Hook) -> usize {
    let number = hook.variable("PBS_NODENUM");
    number.and_then(|number| number.parse().ok()).unwrap_or(0)
}

pub(super) fn admit(hook: &Hook, job: &str, user: &str, asked: GpuRequest) -> Result<()> {
    // A site's script may have left the mom's directory.
    let myself = Process::current()?;
    let mom = super::moms_above(myself).next().unwrap_or(myself);
    let mom_priv = std::fs::read_link(format!("/proc/{}/cwd", mom.pid))
        .map_err(|error| Failure::io("find", Path::new("mom_priv"), &error))?;
    let notes = notes(&Node::open(hook.config.clone()?)?);
    for other in notes.names()? {
        if let Ok(Some(note)) = notes.read::<Note>(&other)
            && !JobFile::exists(&note.mom_priv, &other)
        {
            notes.remove(&other)?;
        }
    }
    let note = Note {
        uid: job::uid_of(user)?,
        user: user.into(),
        asked,
        node_number: node_number(hook),
        mom_priv,
    };
    notes.write(job, &note)
}

/// A note that stays behind grants nothing once the mom has dropped the job.
pub(super) fn forget(hook: &Hook, job: &str) {
    if let Ok(config) = hook.config.clone() {
        let _ = notes(&Node::read_only(config)).remove(job);
    }
}

pub(super) fn is_admitted(node: &Node, job: &str) -> bool {
    notes(node).path(job).exists()
}

/// `PBS_JOBID` only chooses among the jobs that the caller is running on this node anyway.
pub(crate) fn claim_for_job(node: &Node, caller: Caller, mom: Process) -> Result<Option<Claim>> {
    let refuse = |why: &str| Kind::NotPermitted.because(why);
    let task =
        task_of(caller, mom).ok_or_else(|| refuse("the caller is no task that pbs_mom started"))?;
    let job = task
        .variable("PBS_JOBID")
        .filter(|job| super::is_job_id(job))
        .ok_or_else(|| refuse("the task has no valid PBS_JOBID"))?;
    let not_running = || {
        refuse(&format!(
            "the caller has no job {job} with GPUs on this sister node"
        ))
    };
    let note = notes(node)
        .read::<Note>(&job)?
        .filter(|note| note.uid == caller.uid)
        .ok_or_else(not_running)?;
    let file = JobFile::read(&note.mom_priv, &job)?.ok_or_else(not_running)?;
    let Some(share) = share(&note, &file)? else {
        return Ok(None);
    };

    let job = Job {
        scheduler: Scheduler::Torque,
        id: job,
        uid: note.uid,
        user: &note.user,
        holder: Some(Holder {
            process: task,
            mark: Mark::Session,
        }),
        multi_process: note.asked.multi_process,
    };
    share
        .claim(node, job, |request| job::claim_once(node, request))
        .map(Some)
}

/// The mom's child that the caller is, or descends from.
fn task_of(caller: Caller, mom: Process) -> Option<Process> {
    let task = caller
        .process
        .lineage()
        .find(|above| above.parent == mom.pid)?;
    (daemon::is_genuine(mom, "pbs_mom") && task.process.credentials()?.real_uid == caller.uid)
        .then_some(task.process)
}

fn share(note: &Note, file: &JobFile) -> Result<Option<Share>> {
    let (hosts, own_name) = (file.hosts(), super::host_name());
    // The number is wrong under job_radix, and the name where the mom goes by an alias.
    let host = (hosts.iter().find(|host| is_same_host(host, &own_name)))
        .or(hosts.get(note.node_number))
        .map_or(own_name.as_str(), |host| host);
    // Several chunks of a request may land on one node.
    let most = note.asked.in_all.max(note.asked.gres) as usize;
    match Assignment::parse(&file.exec_gpus)?.share_of(host, note.asked)? {
        Some(Share::Assigned(gpus)) if gpus.len() > most => {
            Err(Kind::NotPermitted.because(format!(
                "TORQUE assigned {} GPUs on {host} to a job that asked for {most}; see qstat -f",
                gpus.len()
            )))
        }
        share => Ok(share),
    }
}

fn notes(node: &Node) -> Shelf {
    node.state("torque")
}
