//! Puts records and modes right after a kill, a skipped epilog or a reboot.
//!
//! 1. `remove_stale` removes the records of claims that are over.
//! 2. `sweep`, under each GPU's lock, finds tags whose record is gone, restores the mode, and only
//!    then removes the tag. A kill at any point leaves the tag, so the next sweep does it again.

use crate::{
    Cause, Claim, ClaimId, Node, Reason, Result, audit, cards::Cards, devices::Handle, ledger::Tag,
    meter,
};

/// `cards` is `None` when there is no driver to ask.
pub(crate) fn remove_stale(node: &Node, cards: Option<&Cards>) -> Result<()> {
    if !node.writable {
        return Ok(());
    }
    node.ledger.discard_drafts();
    for claim in node.ledger.records()?.claims {
        // In this order: a job whose holder is gone starts no process, so none can be missed.
        let Some(why) = claim.lapse() else { continue };
        let may_be_at_work = claim.granted && claim.is_from_this_boot();
        if !(may_be_at_work && (claim.has_process_left() || is_on_its_gpus(&claim, cards)?)) {
            retire(node, cards, &claim, why)?;
        }
    }
    Ok(())
}

/// Ends a claim on behalf of a job that did not.
pub(crate) fn retire(node: &Node, cards: Option<&Cards>, claim: &Claim, why: &str) -> Result<()> {
    let samples = meter::samples_of(node, claim);
    if node.ledger.remove_unchanged(claim)? {
        audit::warn(
            &node.config,
            format!("repair: removed stale claim {claim}: {why}"),
        );
        if claim.granted {
            meter::log_usage(
                node,
                claim,
                &samples,
                cards
                    .map(|cards| meter::measure(cards, claim))
                    .unwrap_or_default(),
            );
        }
    }
    Ok(())
}

/// Catches work that /proc does not tie to the claim, such as a container's.
fn is_on_its_gpus(claim: &Claim, cards: Option<&Cards>) -> Result<bool> {
    // With no holder, it was only the clock that ended the claim, so any doubt keeps it.
    let expired = claim.holders.is_empty();
    let Some(cards) = cards else {
        return Ok(expired);
    };
    for gpu in claim
        .gpus
        .iter()
        .filter(|gpu| !claim.shared && cards.card_of(gpu).is_some())
    {
        let in_use = match cards.visit(gpu, |handle| handle.compute_processes())? {
            Some(Ok(processes)) => processes
                .iter()
                .flatten()
                .any(|process| expired || process.uid == Some(claim.uid)),
            Some(Err(error)) => expired && !error.lost,
            None => expired,
        };
        if in_use {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Clears the GPU's tag if it is dead. Returns the claims that have the GPU, and what went wrong.
/// The caller holds its lock.
pub(crate) fn sweep(
    node: &Node,
    gpu: &Handle,
    undo: Option<&ClaimId>,
) -> (Vec<ClaimId>, Option<Reason>) {
    let tag = match node.ledger.tag(&gpu.uuid) {
        Ok(tag) => tag,
        Err(failure) => return (Vec::new(), Some(Cause::DamagedRecord.because(failure))),
    };
    let is_alive = |id: &&ClaimId| Some(*id) != undo && node.ledger.vouches_for(id, &gpu.uuid);
    let owners: Vec<ClaimId> = tag.claims.iter().filter(is_alive).cloned().collect();
    if !node.writable || owners == tag.claims {
        return (owners, None);
    }
    if owners.is_empty()
        && tag.switched
        && node.config.set_mode
        && let Some(why) = gpu.switch_to(node.config.idle_mode).failure()
    {
        return (
            owners,
            Some(Cause::ModeStuck.because(format!("its claim has ended, but {why}"))),
        );
    }
    let trouble = node
        .ledger
        .set_tag(
            &gpu.uuid,
            &Tag {
                claims: owners.clone(),
                ..tag
            },
        )
        .err();
    (
        owners,
        trouble.map(|failure| Cause::DamagedRecord.because(failure)),
    )
}
