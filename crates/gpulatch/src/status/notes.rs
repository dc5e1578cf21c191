//! The sentences below the table: reasons, claims and waiters.

use super::View;
use gpu_core::{Claim, Identity, Waiter, text};
use std::time::{Duration, SystemTime};

/// `is_in_table` says whether the table tells all that is needed about a claim.
pub(super) fn notes(view: &View, is_in_table: impl Fn(&Claim) -> bool) -> Vec<String> {
    let gpus = &view.snapshot.gpus;
    let remarks = gpus.iter().flat_map(|gpu| {
        let remarks = view.remarks(gpu).into_iter();
        remarks.map(|remark| format!("{}: {}", mention(&gpu.identity), remark.text()))
    });
    let claims = view.granted().filter(|claim| !is_in_table(claim));
    let none = gpus.is_empty() && view.failure.is_none();
    remarks
        .chain(view.problems())
        .chain(claims.map(claim))
        .chain(view.waiters.iter().zip(1..).map(waiter))
        .chain(none.then(|| "The driver lists no GPU.".into()))
        .collect()
}

fn claim(claim: &Claim) -> String {
    let left = claim.expires.map(|expiry| {
        let left = expiry.duration_since(SystemTime::now());
        left.map_or(", overdue".into(), |left| format!(", {} left", age(left)))
    });
    format!(
        "Claim {} ({}): {}{}",
        claim.id,
        claim.owner(),
        text::list(claim.gpus.iter().map(mention)),
        left.unwrap_or_default()
    )
}

fn waiter((waiter, place): (&Waiter, usize)) -> String {
    let Waiter { user, wanted, .. } = waiter;
    let waited = since(waiter.since);
    format!("Place {place} in line: {user} has been waiting {waited} for {wanted}")
}

/// Its index, or else enough of its UUID for `--gpu`.
pub(super) fn label(gpu: &Identity) -> String {
    let start_of_uuid = || gpu.uuid.as_str().chars().take(12).collect();
    gpu.index
        .map_or_else(start_of_uuid, |index| index.to_string())
}

fn mention(gpu: &Identity) -> String {
    gpu.index.map_or_else(|| label(gpu), |_| gpu.to_string())
}

pub(super) fn since(time: SystemTime) -> String {
    age(time.elapsed().unwrap_or_default())
}

/// In one unit, rounded to the nearest.
pub(super) fn age(span: Duration) -> String {
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| span.as_secs() >= size * 5 / 3)
        .unwrap_or((1, 's'));
    format!("{}{unit}", (span.as_secs() + size / 2) / size)
}
