//! The schedulers, and which of them a process runs under.

use crate::{ExitCodes, Hook, sge};
use gpu_core::{Claim, Kind, Node, Process, Released, Result};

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
            _ => Err(Kind::BadUsage.because("no prolog for this scheduler")),
        }
    }

    pub fn epilog(self, hook: &Hook) -> Result<()> {
        match self {
            Self::Sge => sge::epilog(hook),
            _ => Err(Kind::BadUsage.because("no epilog for this scheduler")),
        }
    }

    /// What a prolog that refuses its job exits with.
    pub fn exit_codes(self, _hook: &Hook) -> ExitCodes {
        sge::EXIT_CODES
    }
}

impl Scheduler {
    /// For the root helper: claims for the job that `caller`, a process of the user `uid`, runs in.
    /// `None` if the job has no GPU here.
    pub fn claim_for_job(
        _node: &Node,
        _caller: Process,
        _uid: u32,
        _multi_process: bool,
    ) -> Result<Option<Claim>> {
        Err(Kind::NotPermitted.because("the caller is in no job that claims through the helper"))
    }

    /// For the root helper: ends that job's claim.
    pub fn release_for_job(_node: &Node, _caller: Process, _uid: u32) -> Result<Released> {
        Err(Kind::NotPermitted.because("the caller is in no job that releases through the helper"))
    }
}

/// The variables catch a process that has left its job's process tree.
pub fn is_in_batch_job(process: Process) -> bool {
    Scheduler::above(process).is_some()
        || Scheduler::ALL
            .iter()
            .any(|scheduler| process.variable(scheduler.signs().1).is_some())
}
