//! The three lines at the end of a job's output, where a site turns on `job_summary`.

use bytesize::ByteSize;
use gpu_core::{Claim, UsageRecord, printable, text};
use std::{collections::BTreeSet, time::Duration};

pub(crate) fn of(claim: &Claim, usage: &UsageRecord) -> String {
    let models: BTreeSet<_> = claim.gpus.iter().map(|gpu| printable(&gpu.name)).collect();
    let held = usage.end.duration_since(usage.start).unwrap_or_default();
    let held = humantime::format_duration(Duration::from_secs(held.as_secs()));
    let shown = |value: Option<String>| value.unwrap_or("not measured".into());
    let utilization = shown(
        usage
            .mean_utilization
            .map(|percent| format!("{percent:.0}%")),
    );
    let memory = shown(
        usage
            .peak_memory_bytes
            .map(|bytes| ByteSize(bytes).to_string()),
    );
    let energy = shown(
        usage
            .energy_joules
            .map(|joules| format!("{:.2} Wh", joules / 3600.0)),
    );
    let activity = match (usage.used, usage.measured_by.as_deref()) {
        (Some(false), Some("samples")) => {
            "the job never used a GPU in any sample; it may not need to ask for one".into()
        }
        (Some(false), _) => "the job never used a GPU; it may not need to ask for one".into(),
        _ => format!("mean utilisation {utilization}, peak memory {memory}"),
    };
    let (count, models) = (claim.gpus.len(), text::list(models));
    let plural = if count == 1 { "" } else { "s" };
    format!(
        "gpulatch: held {count} GPU{plural} ({models}) for {held}\ngpulatch: energy {energy}\ngpulatch: {activity}\n"
    )
}
