//! The tasks of a parallel job, which `qrsh -inherit` starts with no prolog and no epilog.
//!
//! On the master host they share the prolog's claim. On any other, the first task claims that
//! host's share through the root helper, and the shepherd of each task becomes a holder. The claim
//! lapses with the last of them.

use super::{
    request::{self, unreadable},
    shepherd::is_shepherd,
    spool::Spool,
};
use crate::{
    Scheduler,
    helper::{Call, Caller},
    job,
};
use gpu_core::{Claim, Config, Holder, Kind, Node, Process, Result};

/// Runs as the job's owner, and calls the helper only if the task has GPUs that nobody has claimed.
pub(super) fn claim_of_task(spool: &Spool, config: &Result<Config>) -> Result<Option<Claim>> {
    if let Some(master) = spool.master_shepherd()
        && let Ok(loaded) = config
    {
        let claims = Node::read_only(loaded.clone())
            .ledger
            .of_job(Scheduler::Sge.name(), &spool.job_name())?;
        let is_master = |holder: &Holder| holder.process.pid == master;
        let claim = (claims.into_iter()).find(|claim| claim.holders.iter().any(is_master));
        if claim.is_none() && matches!(request::wanted(spool, config), Ok(Some(_))) {
            return Err(Kind::BadSetup.because(
                "this job holds no GPU here: its claim was released, or its queue lacks gpu-prolog",
            ));
        }
        return Ok(claim);
    }
    // Root may be able to read a request that the user cannot.
    if let Ok(None) = request::wanted(spool, config) {
        return Ok(None);
    }
    let multi_process = job::opts_out(std::env::var("GPULATCH_MULTI_PROCESS").ok());
    let outcome = Call::ClaimForJob { multi_process }.make(&config.clone()?, |_, _| {})?;
    Ok(outcome.claim)
}

/// Runs in the helper, and believes nothing that the starter found.
pub(crate) fn claim_for_job(
    node: &Node,
    caller: Caller,
    shepherd: Process,
    multi_process: bool,
) -> Result<Option<Claim>> {
    let refuse = |why: &str| Err(Kind::NotPermitted.because(why));
    if !is_shepherd(shepherd) {
        return refuse("the caller is in no Grid Engine job");
    }
    let spool = Spool::of_shepherd(shepherd).map_err(unreadable)?;
    if job::uid_of(&spool.owner)? != caller.uid {
        return refuse("the caller is in another user's job");
    }
    if !spool.is_pe_task || spool.master_shepherd().is_some() {
        return refuse("on a job's master host, only the prolog claims GPUs");
    }
    let Some(wanted) = request::wanted(&spool, &Ok(node.config.clone()))? else {
        return Ok(None);
    };
    let request = request::request(&spool, &node.config, wanted, multi_process)?;
    job::claim_once(node, &request).map(Some)
}
