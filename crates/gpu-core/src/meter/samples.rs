//! Each claim's utilisation so far, as the sensor and the health check have sampled it.

use super::Activity;
use crate::{Claim, GpuUuid, Node, Snapshot};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

pub(super) const SHELF: &str = "samples";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Samples {
    gpus: BTreeMap<GpuUuid, Tally>,
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    /// Of utilisation readings, which `activity` holds the mean of.
    count: u32,
    activity: Activity,
    /// The first of the latest unbroken run of samples at 0%.
    #[serde(with = "humantime_serde")]
    idle_since: Option<SystemTime>,
}

impl Samples {
    pub(super) fn activity(&self, gpu: &GpuUuid) -> Option<Activity> {
        self.gpus.get(gpu).map(|tally| tally.activity)
    }
}

/// Adds the snapshot's readings to each claim's tally. A sample that cannot be stored is skipped.
pub(crate) fn sample(node: &Node, snapshot: &Snapshot) {
    let shelf = node.state(SHELF);
    for claim in snapshot
        .records
        .claims
        .iter()
        .filter(|claim| claim.granted && !claim.shared)
    {
        let mut samples = samples_of(node, claim);
        for gpu in snapshot
            .gpus
            .iter()
            .filter(|gpu| gpu.owners.contains(&claim.id) && !gpu.is_unread())
        {
            let Tally {
                count,
                activity,
                idle_since,
            } = samples.gpus.entry(gpu.identity.uuid.clone()).or_default();
            if let Some(percent) = gpu.load.utilization {
                *count += 1;
                let mean = activity.utilization.get_or_insert(0.0);
                *mean += (f64::from(percent) - *mean) / f64::from(*count);
                *idle_since = (percent == 0).then(|| idle_since.unwrap_or_else(SystemTime::now));
            }
            let has_process = gpu.processes.as_ref().map(|list| !list.is_empty());
            activity.used = activity
                .used
                .max(has_process)
                .max(gpu.load.utilization.map(|percent| percent > 0));
            activity.peak_memory = activity.peak_memory.max(gpu.load.memory_used);
        }
        let _ = shelf.write(claim.id.as_str(), &samples);
    }
    // A sample can land just after its claim's release.
    for id in shelf
        .names()
        .unwrap_or_default()
        .iter()
        .filter_map(|name| name.parse().ok())
    {
        if matches!(node.ledger.record(&id), Ok(None)) {
            let _ = shelf.remove(id.as_str());
        }
    }
    shelf.discard_drafts();
}

/// To be read before the claim's record is removed, after which they may go at any time.
pub(crate) fn samples_of(node: &Node, claim: &Claim) -> Samples {
    node.state(SHELF)
        .read(claim.id.as_str())
        .ok()
        .flatten()
        .unwrap_or_default()
}

impl Node {
    /// For how long every sample has found this GPU of the claim at 0%.
    pub fn idle_for(&self, claim: &Claim, gpu: &GpuUuid) -> Option<Duration> {
        samples_of(self, claim)
            .gpus
            .get(gpu)?
            .idle_since?
            .elapsed()
            .ok()
    }
}
