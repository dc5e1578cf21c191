//! One line of a usage log, as far as a report needs it, borrowed from the line.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::SystemTime;

use gpu_core::usage_log::SCHEMA;
use serde::{Deserialize, Deserializer};

use super::totals::Share;

/// serde borrows a bare `Cow`, but not one inside an `Option` or a `Vec`.
#[derive(Deserialize, Hash)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

#[derive(Deserialize)]
pub(super) struct Record<'a> {
    schema: u32,
    #[serde(borrow)]
    claim: Option<Text<'a>>,
    #[serde(borrow)]
    pub(super) user: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) job: Option<Text<'a>>,
    #[serde(borrow)]
    pub(super) gpus: Vec<Text<'a>>,
    #[serde(deserialize_with = "timestamp")]
    start: SystemTime,
    #[serde(deserialize_with = "timestamp")]
    end: SystemTime,
    energy_joules: Option<f64>,
    mean_utilization: Option<f64>,
    gpu_energy_joules: Option<Vec<Option<f64>>>,
    gpu_utilization: Option<Vec<Option<f64>>>,
}

fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    parse_utc(&Text::deserialize(deserializer)?.0)
        .ok_or_else(|| serde::de::Error::custom("a time is not in UTC, like 2026-01-31T08:00:00Z"))
}

pub(super) fn parse_utc(text: &str) -> Option<SystemTime> {
    // After a fraction of a second, humantime would take any offset for zero.
    let is_ahead = text.contains('+') && !text.ends_with("+00:00");
    humantime::parse_rfc3339_weak(text)
        .ok()
        .filter(|_| !is_ahead)
}

impl<'a> Record<'a> {
    /// `None` for a blank line; the error says why a line is no record.
    pub(super) fn parse(line: &'a [u8]) -> Result<Option<Self>, String> {
        #[derive(Deserialize)]
        struct AnySchema {
            schema: u32,
        }

        let line = str::from_utf8(line).map_err(|_| "not UTF-8")?;
        let line = line.trim_start_matches('\u{feff}').trim_ascii();
        if line.is_empty() {
            return Ok(None);
        }
        let schema = match serde_json::from_str::<Self>(line) {
            Ok(record) if record.schema == SCHEMA => return Ok(Some(record)),
            Ok(record) => record.schema,
            Err(error) => match serde_json::from_str(line) {
                Ok(AnySchema { schema }) if schema != SCHEMA => schema,
                _ if error.is_data() => {
                    // serde counts lines within this one line, which would mislead.
                    return Err(error.to_string().replace("line 1 column", "column"));
                }
                _ => return Err("torn, or not JSON".into()),
            },
        };
        Err(format!("schema {schema} needs another version of gpulatch"))
    }

    /// The same for each copy of a claim. Among a million different claims, the chance that any two
    /// share one is 1 in 36 million.
    pub(super) fn fingerprint(&self) -> u64 {
        // An id tells claims apart even if one was logged twice with different ends.
        let id = self.claim.as_ref().ok_or(self.end);
        BuildHasherDefault::<DefaultHasher>::default()
            .hash_one((id, &self.user, &self.job, &self.gpus, self.start))
    }

    /// The part of the claim that lies after `since`, if any does.
    pub(super) fn after(&self, since: Option<SystemTime>) -> Option<Part<'_>> {
        // A clock that was set back can put the end before the start.
        let until_end = |from| {
            self.end
                .duration_since(from)
                .unwrap_or_default()
                .as_secs_f64()
        };
        let whole = until_end(self.start);
        let (seconds, fraction) = match since {
            Some(since) if self.start < since && self.end <= since => return None,
            Some(since) if self.start < since => (until_end(since), until_end(since) / whole),
            _ => (whole, 1.0),
        };
        Some(Part {
            record: self,
            seconds,
            fraction,
        })
    }
}

/// A stretch of a claim. Its energy is taken to have been drawn evenly over time.
pub(super) struct Part<'a> {
    record: &'a Record<'a>,
    seconds: f64,
    fraction: f64,
}

impl Part<'_> {
    pub(super) fn of_all_gpus(&self) -> Share {
        let Record {
            gpus,
            energy_joules,
            mean_utilization,
            ..
        } = self.record;
        let joules = energy_joules.map(|joules| joules * self.fraction);
        Share::new(self.seconds * gpus.len() as f64, joules, *mean_utilization)
    }

    /// The GPU's own readings where the line has such, or else an even part of the claim's.
    pub(super) fn of_gpu(&self, position: usize) -> Share {
        let record = self.record;
        let own = |readings: &Option<Vec<Option<f64>>>| {
            let readings = readings.as_ref()?;
            let usable =
                readings.len() == record.gpus.len() && readings.iter().any(Option::is_some);
            usable.then(|| readings[position])
        };
        let even = record
            .energy_joules
            .map(|joules| joules / record.gpus.len() as f64);
        let joules = own(&record.gpu_energy_joules).unwrap_or(even);
        let utilization = own(&record.gpu_utilization).unwrap_or(record.mean_utilization);
        Share::new(
            self.seconds,
            joules.map(|joules| joules * self.fraction),
            utilization,
        )
    }
}
