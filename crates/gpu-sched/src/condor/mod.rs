//! HTCondor, which has picked the GPUs already.
//!
//! Its hooks run as the job's user, so they only call the root helper (`hooks`). The helper believes
//! nothing that they say: it finds the starter above them, and asks the startd what that starter's
//! slot was assigned (`slot`). The starter is the claim's holder.

mod hooks;
mod slot;

pub(crate) use hooks::{EXIT_CODES, epilog, prolog};

use crate::{Scheduler, daemon, helper::Caller, job::Job, sharing};
use gpu_core::{
    Claim, Holder, Kind, Mark, Node, Process, Released, Request, Result, Wanted, user_name,
};
use slot::Slot;

pub(crate) fn claim_for_job(
    node: &Node,
    caller: Caller,
    starter: Process,
    multi_process: bool,
) -> Result<Option<Claim>> {
    if let Some(claim) = claim_of(node, starter)? {
        return Ok(Some(claim));
    }
    let slot = Slot::of(starter)?;
    if slot.gpus.is_empty() {
        return Ok(None);
    }
    let job = Job {
        scheduler: Scheduler::Condor,
        id: slot.job,
        uid: caller.uid,
        user: &user_name(caller.uid),
        holder: Some(Holder {
            process: starter,
            mark: Mark::None,
        }),
        multi_process,
    };
    let mut request = Request {
        wait: node.config.shortage_wait,
        // When the job is removed, the starter kills its hook and lives on for a while.
        caller: Some(caller.process),
        renumbered: true,
        ..job.request(Wanted::default()).adopting(slot.gpus)
    };
    if slot.shared {
        request = sharing::shared(request, &node.config);
    }
    node.claim(&request, |_, _| {}, |_| Ok(())).map(Some)
}

pub(crate) fn release_for_job(node: &Node, starter: Process) -> Result<Released> {
    match claim_of(node, starter)? {
        Some(claim) => node.release_after_job(&claim),
        None => Ok(Released::default()),
    }
}

/// Fails unless `starter` is what its name says.
fn claim_of(node: &Node, starter: Process) -> Result<Option<Claim>> {
    if !daemon::is_genuine(starter, "condor_starter") {
        return Err(Kind::NotPermitted
            .because("the condor_starter above the caller was not started by root"));
    }
    let claims = node.ledger.granted()?;
    Ok(claims.into_iter().find(|claim| claim.is_held_by(starter)))
}
