//! Measures what a claim did with its GPUs. What was not measured stays `None`.
//!
//! Energy is the difference of the card's counter. Utilisation and memory come from the driver's
//! accounting if the site has it on, and otherwise from the samples that the sensor and the health
//! check take as they go.

mod samples;

pub(crate) use samples::{Samples, sample, samples_of};

use crate::{Claim, Failure, Node, UsageRecord, audit, cards::Cards, devices::Handle, usage_log};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// One GPU of one claim.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// The end of the time that the readings cover.
    until: Option<SystemTime>,
    joules: Option<f64>,
    activity: Option<Activity>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Activity {
    utilization: Option<f64>,
    peak_memory: Option<u64>,
    used: Option<bool>,
}

/// In the order of `claim.gpus`.
pub(crate) fn measure(cards: &Cards, claim: &Claim) -> Vec<Measured> {
    let now = SystemTime::now();
    let read = |handle: &Handle, at_start: Option<u64>| Measured {
        until: Some(now),
        // The counter starts again when the driver is reloaded.
        joules: at_start
            .and_then(|at_start| handle.energy()?.checked_sub(at_start))
            .map(|used| used as f64 / 1000.0),
        activity: accounted(handle, claim.start, now),
    };
    let measurable = claim.is_from_this_boot() && !claim.shared;
    let gpus = claim
        .gpus
        .iter()
        .zip(&claim.energy_at_start)
        .filter(|_| measurable);
    gpus.map(|(gpu, &at_start)| {
        cards
            .visit(gpu, |handle| read(handle, at_start))
            .ok()
            .flatten()
            .unwrap_or_default()
    })
    .collect()
}

/// The driver's records name no job, but nobody else had the card since `start`.
fn accounted(handle: &Handle, start: SystemTime, now: SystemTime) -> Option<Activity> {
    let began = |micros| UNIX_EPOCH + Duration::from_micros(micros);
    let mut records = handle.accounting()?;
    records.retain(|record| began(record.start_time) >= start);
    let percent_seconds = records.iter().map(|record| {
        // A process that is still running has no duration yet.
        let ran = if record.is_running {
            now.duration_since(began(record.start_time)).ok()?
        } else {
            Duration::from_millis(record.time)
        };
        Some(f64::from(record.gpu_utilization?) * ran.as_secs_f64())
    });
    let held = now.duration_since(start).ok()?.as_secs_f64();
    Some(Activity {
        utilization: percent_seconds
            .sum::<Option<f64>>()
            .map(|sum| (sum / held).clamp(0.0, 100.0).abs()),
        peak_memory: records
            .iter()
            .try_fold(0, |peak, record| Some(record.max_memory_usage?.max(peak))),
        used: Some(!records.is_empty()),
    })
}

/// Appends the line for a claim that has just ended. `measured` is empty if no driver answered.
/// Also returns why the line could not be written, which has gone to syslog.
pub(crate) fn log_usage(
    node: &Node,
    claim: &Claim,
    samples: &Samples,
    mut measured: Vec<Measured>,
) -> (UsageRecord, Option<Failure>) {
    measured.resize_with(claim.gpus.len(), Measured::default);
    let _ = node.state(samples::SHELF).remove(claim.id.as_str());
    let activities: Vec<Option<Activity>> = measured
        .iter()
        .zip(&claim.gpus)
        .map(|(read, gpu)| read.activity.or(samples.activity(&gpu.uuid)))
        .collect();
    let source = if measured.iter().all(|read| read.activity.is_some()) {
        "accounting"
    } else {
        "samples"
    };

    let utilizations: Vec<Option<f64>> = activities
        .iter()
        .map(|activity| activity.as_ref()?.utilization)
        .collect();
    let used: Vec<Option<bool>> = activities
        .iter()
        .map(|activity| activity.as_ref()?.used)
        .collect();
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let record = UsageRecord {
        schema: usage_log::SCHEMA,
        claim: claim.id.to_string(),
        host: nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        user: claim.user.clone(),
        scheduler: claim.scheduler.clone(),
        job: claim.job.clone(),
        gpus: claim.gpus.iter().map(|gpu| gpu.uuid.to_string()).collect(),
        start: claim.start,
        end: measured
            .iter()
            .find_map(|read| read.until)
            .unwrap_or_else(|| end_of(claim))
            .max(claim.start),
        energy_joules: measured
            .iter()
            .map(|read| read.joules)
            .sum::<Option<f64>>()
            .map(|sum| (sum * 1000.0).round() / 1000.0),
        mean_utilization: utilizations
            .iter()
            .copied()
            .sum::<Option<f64>>()
            .map(|sum| tenths(sum / claim.gpus.len() as f64)),
        peak_memory_bytes: activities
            .iter()
            .filter_map(|activity| activity.as_ref()?.peak_memory)
            .max(),
        used: if used.contains(&Some(true)) {
            Some(true)
        } else {
            used.iter().all(Option::is_some).then_some(false)
        },
        measured_by: activities
            .iter()
            .any(Option::is_some)
            .then(|| source.into()),
        gpu_energy_joules: measured.iter().map(|read| read.joules).collect(),
        gpu_utilization: utilizations
            .iter()
            .map(|percent| percent.map(tenths))
            .collect(),
    };
    let unlogged = usage_log::append(&node.config.data_dir, &record)
        .map_err(|error| Failure::io("log usage in", &node.config.data_dir, &error))
        .err();
    if let Some(failure) = &unlogged {
        audit::warn(&node.config, format!("after id={}: {failure}", claim.id));
    }
    (record, unlogged)
}

/// A claim from an earlier boot ended with that boot at the latest.
fn end_of(claim: &Claim) -> SystemTime {
    use nix::time::{ClockId, clock_gettime};
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME)
        .ok()
        .filter(|_| !claim.is_from_this_boot());
    SystemTime::now() - uptime.map_or(Duration::ZERO, Duration::from)
}
