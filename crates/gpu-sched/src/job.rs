//! A scheduler's job, as a request for GPUs.

use crate::Scheduler;
use gpu_core::{Claim, Holder, Kind, Mode, Node, Process, Request, Result, Wanted};
use std::time::{Duration, Instant};

/// The job that a claim is for.
pub(crate) struct Job<'a> {
    pub scheduler: Scheduler,
    pub id: String,
    pub uid: u32,
    pub user: &'a str,
    pub holder: Option<Holder>,
    pub multi_process: bool,
}

impl Job<'_> {
    pub fn request(self, wanted: Wanted) -> Request {
        Request {
            job: Some(self.id),
            holder: self.holder,
            caller: self.holder.map(|holder| holder.process),
            mode: Some(if self.multi_process {
                Mode::Default
            } else {
                Mode::ExclusiveProcess
            }),
            ..Request::new(self.scheduler.name(), self.uid, self.user.into(), wanted)
        }
    }
}

/// For a job whose tasks arrive one by one: the first makes the claim, and the others join it as
/// holders. A shortage is waited out for `request.wait`.
pub(crate) fn claim_once(node: &Node, request: &Request) -> Result<Claim> {
    let began = Instant::now();
    let attempt = Request {
        joinable: true,
        wait: Duration::ZERO,
        ..request.clone()
    };
    loop {
        match join_or_claim(node, &attempt) {
            // Not inside `Node::claim`, which would wait with the admission lock held.
            Err(failure)
                if failure.kind == Kind::NotNow
                    && began.elapsed() < request.wait
                    && request.caller.is_none_or(Process::is_alive) =>
            {
                std::thread::sleep(Duration::from_millis(500));
            }
            outcome => return outcome,
        }
    }
}

fn join_or_claim(node: &Node, request: &Request) -> Result<Claim> {
    let _admission = node.ledger.admit_one(node.config.nvml_timeout)?;
    if let (Some(job), Some(holder)) = (&request.job, request.holder) {
        // A requeued job keeps its id, and an earlier run of it may have had another share.
        let fits =
            |claim: &&Claim| claim.uid == request.uid && claim.gpus.len() == request.wanted.count;
        for claim in node
            .ledger
            .of_job(request.scheduler, job)?
            .iter()
            .filter(fits)
        {
            let joined = node.ledger.join(&claim.id, holder)?;
            if let Some(claim) = joined.filter(|claim| claim.is_held_by(holder.process)) {
                return Ok(claim);
            }
        }
    }
    node.claim(request, |_, _| {}, |_| Ok(()))
}

/// Reads the value of `GPULATCH_MULTI_PROCESS`.
pub(crate) fn opts_out(value: Option<String>) -> bool {
    value.is_some_and(|value| {
        ["1", "true", "yes", "on"].contains(&value.trim().to_lowercase().as_str())
    })
}

pub(crate) fn uid_of(user: &str) -> Result<u32> {
    let account = nix::unistd::User::from_name(user).ok().flatten();
    account
        .map(|account| account.uid.as_raw())
        .ok_or_else(|| Kind::NotNow.because(format!("this node does not know the user {user:?}")))
}
