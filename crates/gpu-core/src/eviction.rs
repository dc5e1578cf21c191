//! Ends the processes that a finished job has left on its GPUs, and no others.
//!
//! The driver's word is not enough: its pids may be those of another pid namespace, or garbled.
//! A process is signalled only if the kernel ties it to the job as well.

use crate::{Claim, Config, Evidence, Process, Snapshot, audit, pidfd::Pidfd};
use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use std::time::Duration;

/// A killed process stays on its card for a moment, longer with much memory to unmap.
const GRACE: Duration = Duration::from_secs(2);
const ESCALATION: [(Duration, Signal); 2] = [(GRACE, SIGTERM), (Duration::from_secs(5), SIGKILL)];

pub(crate) struct Eviction<'a> {
    config: &'a Config,
    claim: &'a Claim,
    sent: Vec<(Process, Signal)>,
}

impl<'a> Eviction<'a> {
    pub fn new(config: &'a Config, claim: &'a Claim) -> Self {
        Self {
            config,
            claim,
            sent: Vec::new(),
        }
    }

    /// Sends the signals that are due `elapsed` after the job. True if a process is worth waiting for.
    pub fn advance(&mut self, snapshot: &Snapshot, elapsed: Duration) -> bool {
        let claim = self.claim;
        let gpus = snapshot.gpus.iter();
        let own = gpus.filter(|gpu| claim.has(&gpu.identity.uuid));
        let mut waiting = false;
        for listed in own.flat_map(|gpu| gpu.processes.iter().flatten()) {
            waiting |= self.pursue(listed.pid, elapsed);
        }
        waiting
    }

    fn pursue(&mut self, pid: u32, elapsed: Duration) -> bool {
        // Opened before the proof, so that the signal goes to the process that was examined.
        let handle = Pidfd::open(pid);
        let Some(process) = Process::with_pid(pid) else {
            // One that /proc no longer shows may be on its way out.
            return elapsed < GRACE || self.sent.iter().any(|(signalled, _)| signalled.pid == pid);
        };
        if self.claim.evidence_for(process) != Some(Evidence::Proof) || runs_this_epilog(process) {
            return false;
        }
        let Some(handle) = handle.filter(|_| self.config.end_leftovers) else {
            return elapsed < GRACE;
        };
        let due = ESCALATION.iter().rfind(|(after, _)| elapsed >= *after);
        if let Some(&(_, signal)) = due
            && !self.sent.contains(&(process, signal))
            && handle.send(signal)
        {
            let id = &self.claim.id;
            let event = format!("after id={id}: sent {signal} to pid {pid}, left on its GPU");
            audit::warn(self.config, event);
            self.sent.push((process, signal));
        }
        true
    }
}

/// The holder may be the scheduler's own process, and in a job of root's it has the job's user.
fn runs_this_epilog(process: Process) -> bool {
    Process::current().map_or(true, |own| {
        own.lineage().any(|ancestor| ancestor.process == process)
    })
}
