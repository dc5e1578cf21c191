//! The schedulers, and which of them a process runs under.

use crate::{ExitCodes, Hook, condor, helper::Caller, sge, slurm, torque};
use gpu_core::{Claim, Config, Kind, Node, Process, Released, Result};
use std::{ffi::OsString, process::Command};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Sge,
    Torque,
    Slurm,
    Condor,
}

impl Scheduler {
    pub const ALL: [Self; 4] = [Self::Sge, Self::Torque, Self::Slurm, Self::Condor];

    /// As on command lines and in records.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sge => "sge",
            Self::Torque => "torque",
            Self::Slurm => "slurm",
            Self::Condor => "condor",
        }
    }

    /// The nearest scheduler process above `process`. It is known by its name alone, which anyone
    /// can take: enough to restrict a caller, but it needs checking before it grants anything.
    pub fn above(process: Process) -> Option<(Self, Process)> {
        process.lineage().find_map(|ancestor| {
            let scheduler = Self::ALL
                .into_iter()
                .find(|scheduler| ancestor.name.starts_with(scheduler.signs().0))?;
            Some((scheduler, ancestor.process))
        })
    }

    /// The scheduler that runs this hook. slurmd runs two of its hooks outside any job.
    pub fn calling() -> Option<Self> {
        let above = Self::above(Process::current().ok()?).map(|(scheduler, _)| scheduler);
        above.or(std::env::var_os("SLURM_SCRIPT_CONTEXT").map(|_| Self::Slurm))
    }

    /// The process that starts its jobs, and a variable that they all have.
    fn signs(self) -> (&'static str, &'static str) {
        match self {
            Self::Sge => ("sge_shepherd", "SGE_JOB_SPOOL_DIR"),
            Self::Torque => ("pbs_mom", "PBS_JOBID"),
            Self::Slurm => ("slurmstepd", "SLURM_JOB_ID"),
            Self::Condor => ("condor_starter", "_CONDOR_SLOT"),
        }
    }

    pub fn prolog(self, hook: &Hook) -> Result<()> {
        match self {
            Self::Sge => sge::prolog(hook),
            Self::Torque => torque::prolog(hook),
            Self::Slurm => slurm::prolog(hook),
            Self::Condor => condor::prolog(hook),
        }
    }

    pub fn epilog(self, hook: &Hook) -> Result<()> {
        match self {
            Self::Sge => sge::epilog(hook),
            Self::Torque => torque::epilog(hook),
            Self::Slurm => slurm::epilog(hook),
            Self::Condor => condor::epilog(hook),
        }
    }

    /// What a prolog that refuses its job exits with.
    pub fn exit_codes(self, hook: &Hook) -> ExitCodes {
        match self {
            Self::Sge => sge::EXIT_CODES,
            Self::Torque => torque::EXIT_CODES,
            Self::Slurm => slurm::exit_codes(hook),
            Self::Condor => condor::EXIT_CODES,
        }
    }

    /// For `gpulatch start`: the job that `words` name, with its claim's variables set.
    pub fn start(config: Result<Config>, words: &[OsString]) -> Result<Command> {
        match Self::above(Process::current()?) {
            Some((Self::Torque, mom)) => torque::start(config, mom, words),
            _ if sge::is_starting() => sge::start(config, words),
            _ if torque::is_starting() => torque::start(config, Hook::parent()?, words),
            _ => Err(Kind::BadUsage.because(
                "only Grid Engine, as starter_method, and TORQUE, as $job_starter, run this",
            )),
        }
    }

    /// For the root helper: claims for the job that `caller` runs in. `None` if it has no GPU here.
    pub fn claim_for_job(
        node: &Node,
        caller: Caller,
        multi_process: bool,
    ) -> Result<Option<Claim>> {
        match Self::above(caller.process) {
            Some((Self::Sge, shepherd)) => {
                sge::claim_for_job(node, caller, shepherd, multi_process)
            }
            Some((Self::Torque, mom)) => torque::claim_for_job(node, caller, mom),
            Some((Self::Condor, starter)) => {
                condor::claim_for_job(node, caller, starter, multi_process)
            }
            _ => Err(Kind::NotPermitted
                .because("the caller is in no job that claims through the helper")),
        }
    }

    /// For the root helper: ends that job's claim.
    pub fn release_for_job(node: &Node, caller: Caller) -> Result<Released> {
        match Self::above(caller.process) {
            Some((Self::Condor, starter)) => condor::release_for_job(node, starter),
            _ => Err(Kind::NotPermitted
                .because("the caller is in no job that releases through the helper")),
        }
    }
}

/// The variables catch a process that has left its job's process tree.
pub fn is_in_batch_job(process: Process) -> bool {
    Scheduler::above(process).is_some()
        || Scheduler::ALL
            .iter()
            .any(|scheduler| process.variable(scheduler.signs().1).is_some())
}
