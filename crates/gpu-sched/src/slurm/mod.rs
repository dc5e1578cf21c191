//! Slurm, which has picked the GPUs already.
//!
//! A Prolog or Epilog that fails drains the node, so both always exit 0. The Prolog leaves a note
//! of its outcome, and the TaskProlog, whose failure costs only the job, acts on it.

mod conf;
mod ended;
mod gres;
mod hooks;
mod hostlist;
mod note;
mod task;

pub use ended::release_ended_jobs;

use crate::{ExitCodes, Hook};
use gpu_core::{Kind, Result};
use std::path::Path;

pub(crate) use hooks::epilog;

pub(crate) fn prolog(hook: &Hook) -> Result<()> {
    if is_task_prolog(hook) {
        task::prolog(hook)
    } else {
        hooks::prolog(hook)
    }
}

pub(crate) fn exit_codes(hook: &Hook) -> ExitCodes {
    ExitCodes::always(is_task_prolog(hook).into())
}

fn is_task_prolog(hook: &Hook) -> bool {
    let link = std::env::args_os().next().unwrap_or_default();
    Path::new(&link).ends_with("slurm-task-prolog")
        || hook.variable("SLURM_SCRIPT_CONTEXT").as_deref() == Some("prolog_task")
}

/// A variable that Slurm gives every hook.
fn required<T: std::str::FromStr>(hook: &Hook, name: &str) -> Result<T> {
    let value = hook.variable(name).and_then(|value| value.parse().ok());
    value.ok_or_else(|| {
        Kind::BadUsage.because(format!(
            "{name} is missing or malformed; this hook needs the environment that Slurm gives it"
        ))
    })
}

/// A number, and so safe as a file's name.
fn job_id(hook: &Hook) -> Result<String> {
    required::<u32>(hook, "SLURM_JOB_ID").map(|id| id.to_string())
}

/// The entries of a variable such as `SLURM_JOB_GPUS`.
fn list(hook: &Hook, name: &str) -> Vec<String> {
    let value = hook.variable(name).unwrap_or_default();
    let entries = value.split(',').map(str::trim);
    entries
        .filter(|entry| !entry.is_empty())
        .map(String::from)
        .collect()
}
