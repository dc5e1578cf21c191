//! Ends a claim.
//!
//! 1. Remove the record. This needs no driver, and the claim is over from here on.
//! 2. A worker reads the meters, then reconciles, which restores the modes.
//! 3. After a job, wait for its processes to leave the GPUs, and end those that do not.
//!
//! Only the first step can fail the release. The next command that may write does the second again.

use crate::{
    Claim, ClaimId, Detail, Gpu, Node, Result, Snapshot, UsageRecord, Worker, audit,
    eviction::Eviction,
    meter::{self, Measured},
    text,
};
use std::time::{Duration, Instant};

/// Leaves a second of an epilog's 15 for ending a stuck worker.
const EPILOG_LIMIT: Duration = Duration::from_secs(14);
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Released {
    /// `None` if the claim had ended already.
    pub usage: Option<UsageRecord>,
    /// What was left undone, such as a GPU that is not back in its idle state. One line each.
    pub warnings: Vec<String>,
}

impl Node {
    /// Signals nobody.
    pub fn release(&self, claim: &Claim) -> Result<Released> {
        self.end(claim, false)
    }

    /// For an epilog: also clears the job's processes off its GPUs, and returns within 15 s.
    pub fn release_after_job(&self, claim: &Claim) -> Result<Released> {
        self.end(claim, true)
    }

    /// Ends a claim whose record cannot be read.
    pub fn discard(&self, id: &ClaimId) -> Result<Released> {
        if self.ledger.remove(id)? {
            audit::warn(
                &self.config,
                format!("repair: removed the damaged record of claim id={id}"),
            );
        }
        let warnings = self
            .survey(Detail::Occupancy)
            .err()
            .map(|failure| failure.message);
        Ok(Released {
            usage: None,
            warnings: warnings.into_iter().collect(),
        })
    }

    fn end(&self, claim: &Claim, after_job: bool) -> Result<Released> {
        let began = Instant::now();
        let samples = meter::samples_of(self, claim);
        let removed = {
            let _lock = self.ledger.exclude_joiners(claim);
            self.ledger.remove(&claim.id)?
        };
        if !removed {
            return Ok(Released::default());
        }
        audit::note(&self.config, format!("release {claim}"));

        let time_left = || match after_job {
            true => self
                .config
                .nvml_timeout
                .min(EPILOG_LIMIT.saturating_sub(began.elapsed())),
            false => self.config.nvml_timeout,
        };
        let mut first = true;
        let mut worker = Worker::new(self, |cards| {
            let measured = if std::mem::take(&mut first) {
                meter::measure(cards, claim)
            } else {
                Vec::new()
            };
            Ok((measured, cards.survey(Detail::Occupancy, None)?))
        });
        let (measured, mut snapshot): (Vec<Measured>, Result<Snapshot>) =
            match worker.ask(time_left()) {
                Ok((measured, snapshot)) => (measured, Ok(snapshot)),
                Err(failure) => (Vec::new(), Err(failure)),
            };
        let (usage, unlogged) = meter::log_usage(self, claim, &samples, measured);

        let mut eviction = Eviction::new(&self.config, claim);
        while after_job
            && began.elapsed() + Duration::from_secs(1) < EPILOG_LIMIT
            && snapshot
                .as_ref()
                .is_ok_and(|now| eviction.advance(now, began.elapsed()))
        {
            std::thread::sleep(GLANCE);
            snapshot = worker.ask(time_left()).map(|(_, snapshot)| snapshot);
        }

        let mut warnings = match snapshot {
            Ok(snapshot) => vacated(claim, &snapshot)
                .filter_map(|gpu| what_remains(claim, gpu))
                .collect(),
            Err(failure) => vec![format!(
                "the claim has ended, but its GPUs are not reset yet: {failure}"
            )],
        };
        warnings.iter().for_each(|warning| {
            audit::warn(&self.config, format!("after id={}: {warning}", claim.id))
        });
        // A job's owner can do nothing about it, whereas a person may have chosen the directory.
        if let Some(failure) = unlogged.filter(|_| claim.is_manual()) {
            warnings.push(format!(
                "the claim has ended, but data_dir is unusable: {failure}"
            ));
        }
        Ok(Released {
            usage: Some(usage),
            warnings,
        })
    }
}

/// The claim's GPUs that no other claim has now.
fn vacated<'s>(claim: &'s Claim, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s Gpu> {
    snapshot
        .gpus
        .iter()
        .filter(|gpu| claim.has(&gpu.identity.uuid) && gpu.owners.is_empty())
}

fn what_remains(claim: &Claim, gpu: &Gpu) -> Option<String> {
    if let Some(trouble) = &gpu.trouble {
        return Some(format!("{}: {}", gpu.identity, trouble.text));
    }
    let processes = gpu
        .processes
        .as_ref()
        .filter(|list| !list.is_empty() && !claim.shared)?;
    Some(format!(
        "{} stays busy: it is still in use by {}",
        gpu.identity,
        text::list(processes)
    ))
}
