//! Ends the claims of jobs whose Epilog never ran.
//!
//! A job's processes prove that it lives, but their absence proves nothing: an allocation may have
//! no step. Only the controller can say that a job has ended.

use super::note::{self, Cluster, Note};
use crate::{Scheduler, daemon};
use gpu_core::{Kind, Node, ProcessInfo, Result, audit};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);
const ENDED: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// For root's commands other than the hooks. It asks the controller only if a GPU job has no step
/// running here, and keeps every claim when there is no answer.
pub fn release_ended_jobs(node: &Node) {
    if let Err(failure) = release_ended(node) {
        let event = format!("cannot tell which Slurm jobs have ended: {failure}");
        audit::warn(&node.config, event);
    }
}

fn release_ended(node: &Node) -> Result<()> {
    let notes = note::shelf(node);
    let mut jobs = notes.names()?;
    if jobs.is_empty() {
        return Ok(());
    }
    let steps = step_titles();
    jobs.retain(|job| {
        !steps
            .iter()
            .any(|title| title.contains(&format!("[{job}.")))
    });

    // All is read before the question: a job that starts after the answer is not in it.
    let mut silent = Vec::new();
    for job in jobs {
        if let Ok(Some(note)) = notes.read::<Note>(&job) {
            let claims = node.ledger.of_job(Scheduler::Slurm.name(), &job)?;
            silent.push((job, note, claims));
        }
    }
    let mut answers: Vec<(&Cluster, Vec<String>)> = Vec::new();
    for (job, note, claims) in &silent {
        if answers.iter().all(|(asked, _)| **asked != note.cluster) {
            answers.push((&note.cluster, live_jobs(&note.cluster)?));
        }
        if answers.iter().any(|(_, live)| live.contains(job)) {
            continue;
        }
        for claim in claims {
            let event = format!("repair: removing claim {claim}: its job ended with no Epilog");
            audit::warn(&node.config, event);
            node.release(claim)?;
        }
        if notes.read::<Note>(job)?.as_ref() == Some(note) {
            notes.remove(job)?;
        }
    }
    Ok(())
}

/// Such as "slurmstepd: [42.batch]".
fn step_titles() -> Vec<String> {
    let all = ProcessInfo::all().unwrap_or_default().into_iter();
    all.filter(|info| info.name == "slurmstepd")
        .filter(|info| (info.process.credentials()).is_some_and(|ids| ids.real_uid == 0))
        .filter_map(|info| std::fs::read(format!("/proc/{}/cmdline", info.process.pid)).ok())
        .map(|title| String::from_utf8_lossy(&title).into_owned())
        .collect()
}

/// A state that is not known here counts as live.
fn live_jobs(cluster: &Cluster) -> Result<Vec<String>> {
    let mut squeue = daemon::client(&cluster.squeue);
    squeue
        .env("SLURM_CONF", &cluster.slurm_conf)
        .args(["--noheader", "--all", "--states=all", "--format=%A %T"])
        .arg(format!("--nodelist={}", cluster.node));
    let answer = daemon::ask(&mut squeue, PATIENCE).map_err(|error| {
        Kind::NotNow.because(format!("{}: {error:#}", cluster.squeue.display()))
    })?;
    let answer = String::from_utf8_lossy(&answer);
    let jobs = answer.lines().filter_map(|line| line.split_once(' '));
    let live = jobs.filter(|(_, state)| !ENDED.contains(state));
    Ok(live.map(|(job, _)| job.into()).collect())
}
