//! The JSON of `gpu-status` and `gpu-claim`. Keys may be added, and never changed or removed.

use super::View;
use gpu_core::{Claim, Gpu, Waiter};
use serde_json::{Value, json};
use std::time::SystemTime;

const SCHEMA: u32 = 1;

pub(super) fn status(view: &View) -> Value {
    let problems = view
        .failure
        .iter()
        .map(ToString::to_string)
        .chain(view.problems());
    json!({
        "schema": SCHEMA,
        "gpus": Vec::from_iter(view.snapshot.gpus.iter().map(|one| gpu(view, one))),
        "claims": Vec::from_iter(view.granted().map(claim)),
        "waiters": Vec::from_iter(view.waiters.iter().map(waiter)),
        "problems": Vec::from_iter(problems),
    })
}

pub fn claim(claim: &Claim) -> Value {
    let variables = claim
        .variables(|_| false)
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.into()));
    json!({
        "schema": SCHEMA,
        "id": claim.id,
        "user": claim.user,
        "scheduler": claim.scheduler,
        "job": claim.job,
        "gpus": Vec::from_iter(claim.gpus.iter().map(|gpu| &gpu.uuid)),
        "start": timestamp(claim.start),
        "expires": claim.expires.map(timestamp),
        "variables": serde_json::Map::from_iter(variables),
    })
}

fn gpu(view: &View, gpu: &Gpu) -> Value {
    let identity = &gpu.identity;
    json!({
        "index": identity.index,
        "uuid": identity.uuid,
        "name": identity.name,
        "state": gpu.state(&view.node.config),
        "reasons": view.remarks(gpu),
        "mode": gpu.mode,
        "claims": gpu.owners,
        "parent": identity.parent,
        "minor": identity.minor,
        "pci": identity.pci,
        "utilization": gpu.load.utilization,
        "memory_total_bytes": identity.memory,
        "memory_used_bytes": gpu.load.memory_used,
        "processes": gpu.processes,
    })
}

fn waiter(waiter: &Waiter) -> Value {
    json!({"user": waiter.user, "count": waiter.wanted.count, "since": timestamp(waiter.since)})
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
