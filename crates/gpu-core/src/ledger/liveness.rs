//! Whether a claim's job still exists, and which processes are part of it.

use super::{Claim, Holder, Mark};
use crate::{Process, ProcessInfo, node::boot_id};
use std::time::SystemTime;

/// The kernel's fixed number for the pid namespace from which every process can be seen.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Started from a shell that holds a claim, these inherit its variables but never use its GPUs.
const OWN_COMMANDS: [&str; 4] = ["gpu-claim", "gpu-release", "gpu-status", "gpu-health"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// It was started with the claim's variables: enough to keep the claim, never to signal.
    Hint,
    /// The kernel ties it to the holder.
    Proof,
}

impl Claim {
    /// Why to think that `process` is part of this claim's job, if there is a reason.
    pub fn evidence_for(&self, process: Process) -> Option<Evidence> {
        if !self.is_from_this_boot() || !self.is_from_this_namespace() {
            return None;
        }
        let info = ProcessInfo::of(process.pid).filter(|info| info.process == process)?;
        let ids = process
            .credentials()
            .filter(|ids| ids.real_uid == self.uid)?;
        let bears_mark = |holder: &Holder| match holder.mark {
            Mark::None => false,
            Mark::Group(gid) => ids.groups.contains(&gid),
            // If the holder's pid names another process now, so does the session id.
            Mark::Session => {
                info.session == holder.process.pid
                    && Process::with_pid(info.session).is_none_or(|leader| leader == holder.process)
            }
        };
        let marked = self
            .holders
            .iter()
            .any(|holder| process.started >= holder.process.started && bears_mark(holder));
        if marked
            || process
                .lineage()
                .any(|ancestor| self.is_held_by(ancestor.process))
        {
            return Some(Evidence::Proof);
        }
        (process.variable("GPULATCH_CLAIM")? == self.id.as_str()).then_some(Evidence::Hint)
    }

    /// Why this claim is over unless one of its processes is left.
    pub fn lapse(&self) -> Option<&'static str> {
        if !self.is_from_this_boot() {
            Some("it is from an earlier boot")
        } else if !self.granted {
            (!self.is_alive(self.supervisor)).then_some("its command died while claiming")
        } else if self.holders.is_empty() {
            self.is_overdue().then_some("its time is up")
        } else {
            // A living holder is one of its processes, so it outlasts the claim's time as well.
            (!self
                .holders
                .iter()
                .any(|holder| self.is_alive(holder.process)))
            .then_some("its holder is gone")
        }
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.expires
            .is_some_and(|expiry| expiry <= SystemTime::now())
    }

    pub(crate) fn is_from_this_boot(&self) -> bool {
        boot_id().map_or(true, |current| current == self.boot_id)
    }

    pub(crate) fn has_process_left(&self) -> bool {
        // With no holder it can be of any age: a shell may claim, and then exec its work.
        let starts = self.holders.iter().map(|holder| holder.process.started);
        let earliest = starts.min().unwrap_or(0).min(self.supervisor.started);
        let is_member = |info: &ProcessInfo| {
            info.process.started >= earliest
                && !OWN_COMMANDS.contains(&info.name.as_str())
                && self.evidence_for(info.process).is_some()
        };
        // Twice: a process that forks and exits during one pass can slip through it.
        (0..2).any(|_| ProcessInfo::all().map_or(true, |all| all.iter().any(is_member)))
    }

    fn is_from_this_namespace(&self) -> bool {
        self.pid_namespace
            .zip(own_namespace())
            .is_none_or(|(theirs, ours)| theirs == ours)
    }

    /// A container can share the state directory, and its pids mean nothing here. Such a process
    /// counts as alive unless we see every process and none can be it.
    fn is_alive(&self, process: Process) -> bool {
        if self.is_from_this_namespace() {
            return process.is_alive();
        }
        let may_be_it = |info: &ProcessInfo| {
            info.process.started == process.started
                && info
                    .process
                    .pid_namespace()
                    .is_none_or(|seen| Some(seen) == self.pid_namespace)
        };
        own_namespace() != Some(INITIAL_PID_NAMESPACE)
            || ProcessInfo::all().map_or(true, |all| all.iter().any(may_be_it))
    }
}

fn own_namespace() -> Option<u64> {
    static OWN: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    *OWN.get_or_init(|| Process::current().ok()?.pid_namespace())
}
