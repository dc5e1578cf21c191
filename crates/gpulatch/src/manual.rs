//! The rules for claims by hand. The commands apply them directly, or the root helper does.

use gpu_core::{
    Claim, ClaimId, Detail, Holder, Kind, MANUAL, Mark, Mode, Node, Request, Result, Wanted,
    user_name,
};
use gpu_sched::helper::{Caller, ManualClaim};
use std::time::Duration;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(8 * 3600);
const MAX_LIFETIME: Duration = Duration::from_secs(3660 * 86400);
/// A waiter's request is shown to everyone by gpu-status.
const MAX_MODEL_BYTES: usize = 200;

/// What this caller's claim comes to under the site's limits, from which root is exempt.
pub fn request(caller: Caller, node: &Node, asked: &ManualClaim) -> Result<Request> {
    check(asked)?;
    let user = user_name(caller.uid);
    let limits = if caller.uid == 0 {
        Default::default()
    } else {
        node.config.manual.clone()
    };
    if limits.users.is_some_and(|users| !users.contains(&user)) {
        return Err(Kind::NotPermitted.because(format!(
            "{user} may not claim GPUs by hand here; an admin can add you to manual.users"
        )));
    }
    if let Some(most) = limits.max_time.filter(|&most| asked.lifetime > Some(most)) {
        let most = humantime::format_duration(most);
        return Err(Kind::NotPermitted.because(format!(
            "a claim by hand may last {most} at most here; use --for {most}"
        )));
    }
    let unasked = [
        limits.max_time,
        (!asked.for_command).then_some(DEFAULT_LIFETIME),
    ]
    .into_iter()
    .flatten()
    .min();
    let ManualClaim {
        count,
        among,
        min_memory,
        model,
        ..
    } = asked.clone();
    Ok(Request {
        mode: Some(if asked.multi_process {
            Mode::Default
        } else {
            Mode::ExclusiveProcess
        }),
        holder: asked.for_command.then_some(Holder {
            process: caller.process,
            mark: Mark::None,
        }),
        lifetime: asked.lifetime.or(unasked),
        wait: asked.wait,
        caller: Some(caller.process),
        quota: limits.max_gpus,
        ..Request::new(
            MANUAL,
            caller.uid,
            user,
            Wanted {
                count,
                among,
                min_memory,
                model,
                permitted: limits.gpus,
            },
        )
    })
}

/// gpu-claim's parser is no guard for the helper, to which anyone can write a request.
fn check(asked: &ManualClaim) -> Result<()> {
    let fault = if asked.count == 0 {
        "a claim is for at least one GPU"
    } else if asked
        .lifetime
        .is_some_and(|span| span.is_zero() || span > MAX_LIFETIME)
    {
        "--for must be more than 0s and at most ten years"
    } else if asked
        .model
        .as_ref()
        .is_some_and(|model| model.len() > MAX_MODEL_BYTES)
    {
        "--model is too long; a part of the name, such as A100, is enough"
    } else {
        return Ok(());
    };
    Err(Kind::BadUsage.because(fault))
}

/// Releases all of the claims or, if one is not the caller's to release, none. Returns warnings.
pub fn release(caller: Caller, node: &Node, ids: &[ClaimId], all: bool) -> Result<Vec<String>> {
    let records = node.ledger.records()?;
    let is_own = |claim: &Claim| claim.is_manual() && claim.uid == caller.uid;
    let claims: Vec<_> = records
        .claims
        .iter()
        .filter(|claim| claim.granted && (ids.contains(&claim.id) || (all && is_own(claim))))
        .collect();
    let damaged: Vec<_> = records
        .damaged
        .iter()
        .filter(|(id, _)| ids.contains(id))
        .collect();
    if caller.uid != 0 {
        if let Some(claim) = claims.iter().find(|claim| !is_own(claim)) {
            let who = if claim.is_manual() {
                "its owner"
            } else {
                "the end of its job"
            };
            return Err(Kind::NotPermitted.because(format!(
                "claim {} ({}) is released only by {who} or by root",
                claim.id,
                claim.owner()
            )));
        }
        if let Some((_, failure)) = damaged.first().filter(|_| gpu_core::trust::is_root()) {
            return Err(Kind::NotPermitted.because(failure));
        }
    }

    if claims.is_empty() && damaged.is_empty() {
        // An earlier release may have been killed halfway. A driver's absence is no news here.
        let _ = node.survey(Detail::Occupancy);
    }
    let released = claims
        .iter()
        .map(|claim| node.release(claim))
        .chain(damaged.iter().map(|(id, _)| node.discard(id)));
    Ok(released
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flat_map(|released| released.warnings)
        .collect())
}
