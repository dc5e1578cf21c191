//! The limit on how many GPUs one user's manual claims add up to.

use super::{Request, Waiter};
use crate::{Kind, Result, Snapshot};

/// What the user waits for further up the line counts as held.
pub(super) fn check(request: &Request, snapshot: &Snapshot, ahead: &[Waiter]) -> Result<()> {
    let Some(quota) = request.quota else {
        return Ok(());
    };
    let claims = snapshot.records.claims.iter();
    let held = claims
        .filter(|claim| claim.is_manual() && claim.uid == request.uid)
        .map(|claim| claim.gpus.len());
    let awaited = ahead
        .iter()
        .filter(|waiter| waiter.uid == request.uid)
        .map(|waiter| waiter.wanted.count);
    let has = held.chain(awaited).fold(0, usize::saturating_add);
    if has.saturating_add(request.wanted.count) <= quota {
        return Ok(());
    }
    let Request { wanted, user, .. } = request;
    Err(Kind::NotPermitted.because(format!(
        "cannot grant {wanted}: the limit here is {quota} per user, and {user} has or awaits {has}"
    )))
}
