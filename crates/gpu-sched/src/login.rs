//! The variables for a login shell that its scheduler started without the job's environment.
//!
//! Every login on the node asks, so the answer is empty unless a prolog has dealt with this very
//! job. A job with GPUs has its claim to show for that. One without has a note: an empty file,
//! named after the process that stands for the job.

use crate::Scheduler;
use gpu_core::{Claim, Config, Evidence, Failure, NO_GPUS, Node, Process, Result};
use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub fn login_variables(config: Config) -> Result<Vec<(&'static str, String)>> {
    let (myself, node) = (Process::current()?, Node::read_only(config));
    // Slurm and HTCondor deliver their own, and may give a step only some of the job's GPUs.
    let is_own = |claim: &Claim| {
        [Scheduler::Sge.name(), Scheduler::Torque.name()].contains(&claim.scheduler.as_str())
            && claim.evidence_for(myself) == Some(Evidence::Proof)
    };
    if let Some(claim) = node.ledger.enclosing_job(myself)?.filter(is_own) {
        let mut variables = claim.variables(|name| env::var_os(name).is_some());
        // A job may hand each of its processes one of its GPUs, and a nested login must keep that.
        if has_been_delivered(&claim) {
            variables.retain(|(name, value)| env::var_os(name).is_none_or(|own| own == **value));
        }
        return Ok(variables);
    }
    let is_hidden = myself
        .lineage()
        .any(|above| note(&node.config, above.process).exists());
    let hidden = NO_GPUS.iter().filter(|_| is_hidden);
    Ok(hidden.map(|&(name, value)| (name, value.into())).collect())
}

fn has_been_delivered(claim: &Claim) -> bool {
    let is_claimed = |uuid: &str| claim.gpus.iter().any(|gpu| gpu.uuid.as_str() == uuid);
    env::var("NVIDIA_VISIBLE_DEVICES").is_ok_and(|uuids| uuids.split(',').all(is_claimed))
}

/// Notes that logins below `holder` get no GPU, and removes the notes of jobs that have ended.
pub(crate) fn hide_gpus_below(holder: Process, config: Config) -> Result<()> {
    let config = Node::open(config)?.config;
    let notes = notes(&config);
    let write = || {
        fs::create_dir_all(&notes)?;
        fs::set_permissions(&notes, fs::Permissions::from_mode(0o755))?;
        for entry in fs::read_dir(&notes)?.flatten() {
            if !holder_of(&entry.path()).is_some_and(Process::is_alive) {
                let _ = fs::remove_file(entry.path());
            }
        }
        fs::write(note(&config, holder), "")
    };
    write().map_err(|error| Failure::io("write to", &notes, &error))
}

/// A note that stays behind names a dead process, so it hides nothing.
pub(crate) fn forget(holder: Process, config: &Config) {
    let _ = fs::remove_file(note(config, holder));
}

fn notes(config: &Config) -> PathBuf {
    config.state_dir.join("no-gpus")
}

fn note(config: &Config, holder: Process) -> PathBuf {
    notes(config).join(format!("{}-{}", holder.pid, holder.started))
}

fn holder_of(note: &Path) -> Option<Process> {
    let (pid, started) = note.file_name()?.to_str()?.split_once('-')?;
    Some(Process {
        pid: pid.parse().ok()?,
        started: started.parse().ok()?,
    })
}
