//! HTCondor's machine resource inventory and startd cron ads.
//!
//! Ids are whole UUIDs: HTCondor passes them on in `CUDA_VISIBLE_DEVICES`, where some programs
//! accept no prefix.

use super::is_left_to;
use crate::Scheduler;
use gpu_core::{Cause, Config, ConsolePolicy, Gpu, Snapshot, printable, text};
use std::time::{SystemTime, UNIX_EPOCH};

/// Sick and lost cards are listed too. The startd asks once, and its slots must outlast a fault.
pub fn inventory(snapshot: &Snapshot) -> String {
    let mut lines = match ids(snapshot.devices()) {
        ids if ids.is_empty() => "DetectedGPUs=0\n".into(),
        ids => format!("DetectedGPUs={}\n", quoted(&ids)),
    };
    for gpu in snapshot.devices() {
        let (identity, id) = (&gpu.identity, gpu.identity.uuid.as_str());
        let capability = gpu.load.compute_capability;
        let properties = [
            ("id", Some(quoted(id))),
            ("DeviceUuid", Some(quoted(id.trim_start_matches("GPU-")))),
            ("DeviceName", Some(quoted(&identity.name))),
            (
                "DevicePciBusId",
                identity.pci.map(|pci| quoted(&pci.to_string())),
            ),
            ("GlobalMemoryMb", identity.memory.map(mebibytes)),
            (
                "Capability",
                capability.map(|(major, minor)| format!("{major}.{minor}")),
            ),
        ];
        let known = properties
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}={}; ", value?)));
        lines += &format!(
            "{}=[ {}]\n",
            id.replace('-', "_"),
            known.collect::<String>()
        );
    }
    lines
}

/// An ad for the slot of each GPU, then one for all slots. The startd keeps the ad of a GPU that
/// is no longer printed, so a policy should go by the list in the last one.
pub fn ads(snapshot: &Snapshot, config: &Config, now: SystemTime) -> String {
    let is_usable = |gpu: &&Gpu| {
        // A card that HTCondor assigns is adopted in whatever mode it is.
        let is_harmless = |cause| match cause {
            Cause::Console => config.console == ConsolePolicy::Last,
            other => other == Cause::ForeignMode,
        };
        let reasons = gpu.reasons(config);
        reasons.iter().all(|reason| is_harmless(reason.code))
            && is_left_to(Scheduler::Condor, gpu, snapshot)
    };
    let mut ads = String::new();
    for gpu in snapshot.devices() {
        let id = gpu.identity.uuid.as_str();
        let slot = format!("stringListMember({}, AssignedGPUs)", quoted(id));
        let reasons = text::list(gpu.reasons(config).into_iter().map(|reason| reason.text));
        let attributes = [
            ("SlotMergeConstraint", Some(slot)),
            ("GpuModel", Some(quoted(&gpu.identity.name))),
            ("GpuMemoryMb", gpu.identity.memory.map(mebibytes)),
            ("GpuMemoryUsedMb", gpu.load.memory_used.map(mebibytes)),
            (
                "GpuUtilization",
                gpu.load.utilization.map(|it| it.to_string()),
            ),
            ("GpuHealthy", Some(gpu.is_in_service().to_string())),
            ("GpuState", Some(quoted(&gpu.state(config).to_string()))),
            ("GpuReason", Some(quoted(&reasons))),
        ];
        ads += &ad(&id.replace('-', "_"), &attributes);
    }
    let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let usable = quoted(&ids(snapshot.devices().filter(is_usable)));
    let attributes = [
        ("GpuUsableIds", Some(usable)),
        ("GpuUpdateTime", Some(seconds.to_string())),
    ];
    ads + &ad("node update:true", &attributes)
}

fn ad(tag: &str, attributes: &[(&str, Option<String>)]) -> String {
    let line = |(name, value): &(&str, Option<String>)| {
        format!("{name} = {}\n", value.as_deref().unwrap_or("undefined"))
    };
    format!(
        "{}- {tag}\n",
        attributes.iter().map(line).collect::<String>()
    )
}

fn ids<'s>(gpus: impl Iterator<Item = &'s Gpu>) -> String {
    let ids: Vec<&str> = gpus.map(|gpu| gpu.identity.uuid.as_str()).collect();
    ids.join(", ")
}

fn mebibytes(bytes: u64) -> String {
    (bytes >> 20).to_string()
}

/// The startd reads these lines in the old ClassAd syntax, where a backslash is an escape only
/// before a quote and cannot end a string. Neither character is worth that risk.
fn quoted(text: &str) -> String {
    let plain = printable(text).replace('"', "'").replace('\\', "/");
    format!("\"{plain}\"")
}
