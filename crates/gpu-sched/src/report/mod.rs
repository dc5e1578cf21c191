//! What the sensor tells each scheduler.

pub mod condor;
pub mod sge;
pub mod torque;

use crate::Scheduler;
use gpu_core::{Claim, Config, Gpu, Snapshot};

/// The GPUs that a job could be given now.
pub fn free(snapshot: &Snapshot, config: &Config) -> usize {
    let is_free = |gpu: &&Gpu| gpu.owners.is_empty() && gpu.suits_jobs(config);
    snapshot.devices().filter(is_free).count()
}

/// With those that are lost or were never seen.
pub fn total(snapshot: &Snapshot, config: &Config) -> usize {
    snapshot.devices().count() + snapshot.unlisted(config)
}

/// The GPUs that are neither lost, sick nor drained.
pub fn in_service(snapshot: &Snapshot) -> usize {
    snapshot.devices().filter(|gpu| gpu.is_in_service()).count()
}

/// Whether every claim on the GPU is of a job that this scheduler still counts itself.
fn is_left_to(scheduler: Scheduler, gpu: &Gpu, snapshot: &Snapshot) -> bool {
    let is_its_job = |claim: &Claim| claim.scheduler == scheduler.name() && claim.lapse().is_none();
    // A claim that is not on record has just ended.
    let mut claims = gpu.owners.iter().filter_map(|id| snapshot.claim(id));
    claims.all(is_its_job)
}
