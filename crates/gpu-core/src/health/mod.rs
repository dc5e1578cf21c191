//! The health check: `examine` gathers the facts, and `rules` judges them, touching nothing.

mod baseline;
mod finding;
mod news;
mod repair;
mod rules;

pub use finding::{Code, Finding, Severity};
pub use news::News;

use crate::{
    Claim, Detail, Evidence, Failure, Gpu, GpuProcess, GpuUuid, Kind, Node, Process, Result,
    Snapshot, Worker, ledger::Lock, pci, xids::XidWatch,
};
use baseline::Baseline;
use std::{collections::BTreeMap, time::Duration};

/// Cron starts a mailing and a metrics run in the same second, and each should get its turn.
const TURN: Duration = Duration::from_secs(3);

pub struct Checkup {
    pub snapshot: Snapshot,
    /// Gravest first.
    pub findings: Vec<Finding>,
    /// What `--repair` changed, one line each.
    pub repairs: Vec<String>,
}

/// All that the rules may look at.
#[derive(Default)]
struct Facts {
    snapshot: Snapshot,
    /// Why the driver gave no answer, on a node that should have one.
    outage: Option<Failure>,
    baselines: BTreeMap<GpuUuid, Baseline>,
    /// Claims granted before the survey began, and not ended by its end. Any other claim may have
    /// come or gone between two readings.
    settled: Vec<Claim>,
    stale: Vec<Stale>,
    /// For how long each claimed GPU has been at 0%.
    idle: BTreeMap<GpuUuid, Duration>,
    /// Processes on a GPU that are part of a claim on other GPUs.
    strays: Vec<(GpuUuid, GpuProcess)>,
}

struct Stale {
    claim: Claim,
    why: &'static str,
    removed: bool,
}

impl Node {
    /// Fails only if the node's own files cannot be used: a dead driver is a finding.
    pub fn check_health(&self, repair: bool) -> Result<Checkup> {
        let (facts, repairs) = self.examine(repair)?;
        Ok(Checkup {
            findings: rules::judge(&facts, &self.config),
            snapshot: facts.snapshot,
            repairs,
        })
    }

    /// Held for the length of a check. `None` where nothing is stored, so nothing can be locked.
    pub fn exclude_other_checks(&self) -> Result<Option<Lock>> {
        let busy = || Kind::NotNow.because("another gpu-health is still running");
        let lock = || self.ledger.lock("health", TURN)?.ok_or_else(busy);
        self.writable.then(lock).transpose()
    }

    fn examine(&self, repair: bool) -> Result<(Facts, Vec<String>)> {
        let before = self.ledger.granted()?;
        let lapses: Vec<_> = before.iter().map(Claim::lapse).collect();
        let mut xids = XidWatch::default();
        let surveyed = Worker::new(self, |cards| {
            let mut snapshot = cards.survey(Detail::Health, None)?;
            xids.apply(self, &mut snapshot);
            let repairs = repair.then(|| repair::reset_modes(cards, &mut snapshot));
            Ok((snapshot, repairs.transpose()?.unwrap_or_default()))
        })
        .ask(self.config.nvml_timeout);

        let mut facts = Facts::default();
        let mut repairs = Vec::new();
        match surveyed {
            Ok(answer) => (facts.snapshot, repairs) = answer,
            Err(failure) if failure.kind == Kind::NoDriver => {
                facts.snapshot = self.known_without_driver(&failure);
                // An Xid is often why the driver fails, and still stands once it answers again.
                if !facts.snapshot.gpus.is_empty() {
                    xids.apply(self, &mut facts.snapshot);
                }
                facts.outage = Some(failure).filter(|failure| {
                    Code::of_outage(failure) != Code::DriverMissing || self.needs_driver()
                });
            }
            Err(failure) => return Err(failure),
        }
        for (claim, lapse) in before.into_iter().zip(lapses) {
            let removed = facts.snapshot.claim(&claim.id).is_none();
            match lapse {
                // Running out is how a claim with a time limit is meant to end.
                Some(_) if removed && claim.is_overdue() => {}
                Some(why) => facts.stale.push(Stale {
                    claim,
                    why,
                    removed,
                }),
                None if removed => {}
                None => facts.settled.push(claim),
            }
        }
        for gpu in &facts.snapshot.gpus {
            let uuid = &gpu.identity.uuid;
            if let Some(vitals) = &gpu.vitals {
                let baseline = self.update_baseline(uuid, vitals);
                facts.baselines.insert(uuid.clone(), baseline);
            }
            let owners = facts.settled.iter().filter(|claim| claim.has(uuid));
            if let Some(idle) = owners.filter_map(|claim| self.idle_for(claim, uuid)).min() {
                facts.idle.insert(uuid.clone(), idle);
            }
            let processes = gpu.processes.iter().flatten();
            let strays = processes.filter(|process| is_stray(process, gpu, &facts.settled));
            facts
                .strays
                .extend(strays.map(|process| (uuid.clone(), process.clone())));
        }
        Ok((facts, repairs))
    }

    /// The same image often serves nodes with and without GPUs.
    fn needs_driver(&self) -> bool {
        match self.config.expected_gpus {
            Some(count) => count > 0,
            None => !self.known_gpus().is_ok_and(|known| known.is_empty()) || pci::has_nvidia_gpu(),
        }
    }
}

fn is_stray(process: &GpuProcess, gpu: &Gpu, claims: &[Claim]) -> bool {
    let Some(process) = Process::with_pid(process.pid) else {
        return false;
    };
    let (own, others): (Vec<_>, Vec<_>) = claims
        .iter()
        .map(|claim| (claim.has(&gpu.identity.uuid), claim.evidence_for(process)))
        .partition(|(is_own, _)| *is_own);
    own.iter().all(|(_, evidence)| evidence.is_none())
        && others
            .iter()
            .any(|(_, evidence)| *evidence == Some(Evidence::Proof))
}
