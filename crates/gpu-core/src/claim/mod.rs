//! Makes a claim. This is the supervisor's half; `take` is the worker's.
//!
//! 1. Write a pending record. Tags that name it live for as long as it does.
//! 2. A worker reconciles, surveys, chooses, and tags and switches each GPU.
//! 3. Rewrite the record as granted, then deliver the variables.
//!
//! On any failure the record is removed, and a worker restores what the first one had switched.
//! Between attempts nothing is held.

mod queue;
mod quota;
mod request;
mod seize;
mod shortage;
mod take;
mod topology;
mod wanted;

pub use queue::Waiter;
pub use request::Request;
pub use wanted::Wanted;

use crate::{
    Claim, ClaimId, Detail, Failure, Kind, Node, Process, Result, audit, node::boot_id,
    worker::Interrupts,
};
use queue::Ticket;
use std::time::{Duration, Instant, SystemTime};

/// How often a waiting claim looks at the ledger, which costs no driver call.
const GLANCE: Duration = Duration::from_millis(25);
/// A process that leaves a card changes nothing in the ledger, so the driver is asked too.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);

impl Node {
    /// `deliver` hands the GPUs to the job; if it fails, so does the claim. `waiting` is told after
    /// each failed attempt why it failed, and the claim's place in line, counted from 1.
    pub fn claim(
        &self,
        request: &Request,
        mut waiting: impl FnMut(&Failure, usize),
        mut deliver: impl FnMut(&Claim) -> Result<()>,
    ) -> Result<Claim> {
        let began = Instant::now();
        let caller = request.caller.map_or_else(Process::current, Ok)?;
        let mut ticket = None;
        let mut retry = FIRST_RETRY;
        loop {
            // Taken before the attempt, so that a release during it is not missed.
            let before = (!request.wait.is_zero()).then(|| self.occupants());
            let ahead = if request.is_manual() {
                queue::ahead_of(self, ticket.as_ref())?
            } else {
                Vec::new()
            };
            let shortage = match self.attempt(request, &ahead, &mut deliver) {
                Err(failure) if failure.kind == Kind::NotNow && began.elapsed() < request.wait => {
                    failure
                }
                outcome => return outcome,
            };
            // Not before it has to wait: a place in line keeps others off GPUs that are free.
            if request.is_manual() && ticket.is_none() {
                ticket = Some(Ticket::draw(self, request, caller)?);
            }
            waiting(&shortage, ahead.len() + 1);

            let paused = Instant::now();
            retry = loop {
                std::thread::sleep(GLANCE);
                if !caller.is_alive() {
                    return Err(shortage);
                } else if Some(self.occupants()) != before {
                    break FIRST_RETRY;
                } else if paused.elapsed() >= retry || began.elapsed() >= request.wait {
                    break (retry * 2).min(LAST_RETRY);
                }
            };
        }
    }

    /// Changes whenever a claim or a waiter comes, goes or lapses.
    fn occupants(&self) -> (Vec<(ClaimId, bool)>, Vec<Process>) {
        let claims = self
            .ledger
            .granted()
            .unwrap_or_default()
            .into_iter()
            .map(|claim| (claim.id.clone(), claim.lapse().is_some()));
        (
            claims.collect(),
            self.waiters()
                .unwrap_or_default()
                .into_iter()
                .map(|waiter| waiter.caller)
                .collect(),
        )
    }

    fn attempt(
        &self,
        request: &Request,
        ahead: &[Waiter],
        deliver: &mut impl FnMut(&Claim) -> Result<()>,
    ) -> Result<Claim> {
        // First, so that a deferred Ctrl-Z takes effect with no lock held.
        let _interrupts = Interrupts::defer();
        // Two claims of one user must not both find room in the same quota.
        let _admission = request
            .quota
            .map(|_| self.ledger.admit_one(self.config.nvml_timeout))
            .transpose()?;
        let pending = pending_record(request)?;
        self.ledger.write(&pending)?;

        let outcome = self
            .in_worker(|cards| take::take(cards, request, &pending, ahead))
            .and_then(|claim| {
                if Interrupts::pending() || request.caller.is_some_and(|caller| !caller.is_alive())
                {
                    return Err(Kind::NotNow.because("interrupted"));
                }
                self.ledger.write(&claim)?;
                deliver(&claim)?;
                Ok(claim)
            });
        match &outcome {
            Ok(claim) => audit::note(&self.config, format!("claim {claim}")),
            Err(_) => self.undo(&pending.id),
        }
        outcome
    }

    /// Whatever fails here is put right by the next command that may write.
    fn undo(&self, id: &ClaimId) {
        if self.ledger.remove(id).is_ok() && self.ledger.has_tag_of(id) {
            // Brief, since the deadline may be spent already, and deaf to a pending Ctrl-C.
            let _ = self
                .surveyor(Detail::Occupancy)
                .uninterruptible()
                .ask(self.config.nvml_timeout / 3);
        }
    }
}

fn pending_record(request: &Request) -> Result<Claim> {
    let supervisor = Process::current()?;
    Ok(Claim {
        id: ClaimId::new(),
        granted: false,
        uid: request.uid,
        user: request.user.clone(),
        scheduler: request.scheduler.into(),
        job: request.job.clone(),
        boot_id: boot_id()?.into(),
        pid_namespace: supervisor.pid_namespace(),
        supervisor,
        holders: request.holder.into_iter().collect(),
        joinable: request.joinable,
        start: SystemTime::now(),
        expires: None,
        gpus: Vec::new(),
        mode: request.mode,
        switched: Vec::new(),
        shared: request.shared,
        by_uuid: true,
        cpus: Vec::new(),
        energy_at_start: Vec::new(),
    })
}
