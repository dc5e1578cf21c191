//! Why a request cannot have a GPU, and when that may be reported as a shortage.
//!
//! A shortage stands only when no pending claim has one of the GPUs, and nothing has come free
//! since the survey. Otherwise two racing claims could each give up because of the other.

use super::take::Taker;
use crate::{
    Cause, Claim, ClaimId, ConsolePolicy, Failure, Gpu, GpuUuid, Kind, ProcessInfo, Snapshot, text,
};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LAST_PAUSE: Duration = Duration::from_millis(500);

/// What has become of a claim that the survey found on a GPU.
#[derive(PartialEq)]
enum Hold {
    Firm,
    HalfMade,
    Gone,
}

impl Taker<'_> {
    pub(super) fn is_free(&self, gpu: &Gpu, snapshot: &Snapshot) -> bool {
        // The first test only saves putting a claimed GPU's obstacle into words.
        (gpu.owners.is_empty() || self.request.shared) && self.obstacle(gpu, snapshot).is_none()
    }

    fn obstacle(&self, gpu: &Gpu, snapshot: &Snapshot) -> Option<String> {
        self.unfitness(gpu)
            .or_else(|| gpu.owners.iter().find_map(|id| self.rival(id, snapshot)))
            .or_else(|| self.refused.get(&gpu.identity.uuid).cloned())
            .or_else(|| {
                let mut line = self.ahead.iter();
                let first = line.find(|waiter| waiter.reserves(gpu, snapshot))?;
                Some(format!("{} is waiting for it", first.user))
            })
    }

    fn unfitness(&self, gpu: &Gpu) -> Option<String> {
        let (config, request) = (&self.cards.node.config, self.request);
        let matters = |cause| match cause {
            Cause::ForeignMode => !request.adopt,
            Cause::Process => !(request.shared && has_only_mps_servers(gpu)),
            Cause::Console => !request.is_manual() && config.console != ConsolePolicy::Last,
            _ => true,
        };
        let mut reasons = gpu.reasons(config).into_iter();
        Some(reasons.find(|reason| matters(reason.code))?.text)
    }

    /// `None` if the scheduler shares the GPU between that claim and this one.
    fn rival(&self, id: &ClaimId, snapshot: &Snapshot) -> Option<String> {
        let describe = |owner: &Claim| {
            (!(owner.shared && self.request.shared)).then(|| format!("claimed ({})", owner.owner()))
        };
        match snapshot.claim(id) {
            Some(owner) => describe(owner),
            None => match self.cards.node.ledger.record(id) {
                Ok(Some(newcomer)) => describe(&newcomer),
                _ => Some("claimed".into()),
            },
        }
    }

    /// The second look: waits until no other claim is half made on a wanted GPU.
    pub(super) fn shortage_stands(&self, snapshot: &Snapshot, give_up: Instant) -> bool {
        let answering = || self.wanted(snapshot).filter(|gpu| gpu.trouble.is_none());
        let holds =
            || answering().flat_map(|gpu| gpu.owners.iter().map(|id| (id, &gpu.identity.uuid)));
        let mut pause = FIRST_PAUSE;
        while Instant::now() < give_up {
            let mut half_made = None;
            for (id, gpu) in holds() {
                match self.hold(id, gpu) {
                    Hold::Firm => {}
                    Hold::HalfMade => half_made = Some((id, gpu)),
                    Hold::Gone => return false,
                }
            }
            let Some((id, gpu)) = half_made else { break };
            // One record, ever more rarely: hundreds may be waiting for a claim that needs the CPU.
            while self.hold(id, gpu) == Hold::HalfMade && Instant::now() < give_up {
                std::thread::sleep(pause);
                pause = (pause * 2).min(LAST_PAUSE);
            }
        }
        true
    }

    fn hold(&self, id: &ClaimId, gpu: &GpuUuid) -> Hold {
        let ledger = &self.cards.node.ledger;
        let is_tagged = || ledger.tag(gpu).is_ok_and(|tag| tag.claims.contains(id));
        match ledger.record(id) {
            Ok(Some(claim)) if claim.has(gpu) => Hold::Firm,
            Ok(Some(claim)) if !claim.granted && claim.lapse().is_none() && is_tagged() => {
                Hold::HalfMade
            }
            Ok(_) => Hold::Gone,
            Err(_) => Hold::Firm,
        }
    }

    pub(super) fn shortage(&self, snapshot: &Snapshot) -> Failure {
        let obstacles = self.wanted(snapshot).map(|gpu| {
            Some(format!(
                "{}: {}",
                gpu.identity,
                self.obstacle(gpu, snapshot)?
            ))
        });
        let (mut taken, free): (Vec<_>, Vec<_>) = obstacles.partition(Option::is_some);
        taken.extend(snapshot.nameless.iter().cloned().map(Some));
        let why = if taken.is_empty() {
            "some of the node's GPUs are missing".into()
        } else {
            text::list_some(taken.into_iter().flatten(), "; ")
        };
        Kind::NotNow.because(format!(
            "cannot grant {} now, with {} free: {why}",
            self.request.wanted,
            free.len()
        ))
    }
}

/// An MPS server stays on a card between the jobs that share it. /proc cuts its name short.
fn has_only_mps_servers(gpu: &Gpu) -> bool {
    let is_server = |pid| ProcessInfo::of(pid).is_some_and(|info| info.name == "nvidia-cuda-mps");
    let mut processes = gpu.processes.iter().flatten();
    processes.all(|process| is_server(process.pid))
}
