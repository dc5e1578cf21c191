//! Hooks gpulatch into a scheduler, and takes it out again.
//!
//! Each scheduler's module only looks, and says in a [`Plan`] which places should hold which
//! values. Showing, applying and undoing are the same for all, and to `doctor` a sound node is one
//! whose plan is empty.

mod condor;
mod host;
mod journal;
mod place;
mod plan;
mod sge;
mod slurm;
mod sudo;
mod torque;

pub use host::Host;
pub use place::Change;
pub use plan::{Plan, Problem};
pub use sudo::sudo_permits;

use crate::Scheduler;
use gpu_core::{Node, Process, Result, Snapshot};

/// A scheduler's setting that names a program.
struct HookSetting {
    name: String,
    value: String,
}

/// The last setting of that name, which is the one that holds. No scheduler minds the case.
fn value_of<'s>(settings: &'s [HookSetting], name: &str) -> Option<&'s str> {
    let setting = settings
        .iter()
        .rfind(|setting| setting.name.eq_ignore_ascii_case(name))?;
    Some(setting.value.as_str()).filter(|value| !value.is_empty())
}

impl Scheduler {
    /// What it takes to serve this scheduler's jobs. Changes nothing. Without a snapshot, it leaves
    /// out whatever depends on the cards.
    pub fn plan(self, host: &Host, snapshot: Option<&Snapshot>) -> Result<Plan> {
        let mut plan = Plan::default();
        match self {
            Self::Sge => sge::plan(&mut plan, host, snapshot),
            Self::Torque => torque::plan(&mut plan, host),
            Self::Slurm => slurm::plan(&mut plan, host),
            Self::Condor => condor::plan(&mut plan, host),
        }?;
        Ok(plan)
    }

    /// What makes changed settings take effect. That may disturb jobs, so it is left to the admin.
    pub fn last_step(self) -> Option<&'static str> {
        match self {
            Self::Sge => None,
            Self::Torque => Some("restart pbs_mom"),
            Self::Slurm => Some("give every node this slurm.conf, and run: scontrol reconfigure"),
            Self::Condor => Some("run: condor_restart -peaceful -startd"),
        }
    }

    /// Whether its execution daemon runs here, or setup has been applied for it.
    pub fn is_present(self, node: &Node) -> bool {
        self.daemon().is_some() || !self.journal(node).is_ok_and(|kept| kept.is_empty())
    }

    /// The settings and running jobs that would miss a program of ours.
    pub fn hooks_in_use(self, node: &Node) -> Result<Vec<String>> {
        let settings = match self {
            Self::Sge => sge::hook_settings(),
            Self::Torque => torque::hook_settings(),
            Self::Slurm => slurm::hook_settings(),
            Self::Condor => condor::hook_settings(),
        };
        let settings = match settings {
            Err(_) if !self.is_present(node) => Vec::new(),
            other => other?,
        };
        let ours = settings
            .into_iter()
            .filter(|hook| host::runs_any_of_ours(&hook.value));
        Ok(ours.map(|hook| hook.name).collect())
    }

    fn daemon(self) -> Option<Process> {
        let name = match self {
            Self::Sge => "sge_execd",
            Self::Torque => "pbs_mom",
            Self::Slurm => "slurmd",
            Self::Condor => "condor_master",
        };
        host::daemons(name).next()
    }
}
