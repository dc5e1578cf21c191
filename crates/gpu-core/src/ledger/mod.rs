//! Who has which GPU: claim records, tags and locks in the state directory.
//!
//! A record is the truth about a claim. A tag says which claims a GPU belongs to, and changes only
//! under that GPU's lock. Removing a record therefore ends a claim at once, with no lock and no
//! driver: its tags are dead from then on, and whoever next holds the lock clears them.

mod alarm;
mod liveness;
mod lock;
mod record;

pub use liveness::Evidence;
pub use lock::Lock;
pub use record::{Claim, ClaimId, Holder, MANUAL, Mark, NO_GPUS};

use crate::{
    Failure, GpuUuid, Kind, Process, Result,
    store::{Shelf, Survives},
};
use serde::{Deserialize, Serialize};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// Nothing that can hang is done under the lock on records.
const RECORDS_PATIENCE: Duration = Duration::from_secs(5);

pub struct Ledger {
    records: Shelf,
    tags: Shelf,
    locks: PathBuf,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tag {
    /// More than one only where the scheduler shares the GPU.
    pub claims: Vec<ClaimId>,
    /// The mode may have been changed, and is to be restored before this tag goes.
    pub switched: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    /// Pending and granted.
    pub claims: Vec<Claim>,
    /// Records that cannot be read. They are not missing: their GPUs stay taken.
    pub damaged: Vec<(ClaimId, Failure)>,
}

impl Ledger {
    pub(crate) fn new(state_dir: &Path) -> Self {
        let shelf = |name| Shelf::new(state_dir.join(name), Survives::Kill);
        Self {
            records: shelf("claims"),
            tags: shelf("tags"),
            locks: state_dir.join("locks"),
        }
    }

    pub fn record(&self, id: &ClaimId) -> Result<Option<Claim>> {
        let remedy = |cause: &dyn std::fmt::Display| {
            Kind::BadSetup.because(format!(
                "{cause}; once its job has ended, root can run gpu-release {id}"
            ))
        };
        match self
            .records
            .read::<Claim>(id.as_str())
            .map_err(|failure| remedy(&failure))?
        {
            Some(claim) if claim.id != *id => Err(remedy(&format!(
                "{} describes another claim",
                self.records.path(id.as_str()).display()
            ))),
            other => Ok(other),
        }
    }

    pub fn records(&self) -> Result<Records> {
        let mut all = Records::default();
        for id in self
            .records
            .names()?
            .iter()
            .filter_map(|name| name.parse().ok())
        {
            match self.record(&id) {
                Ok(claim) => all.claims.extend(claim),
                Err(failure) => all.damaged.push((id, failure)),
            }
        }
        all.claims.sort_by_key(|claim| claim.start);
        Ok(all)
    }

    /// Oldest first.
    pub fn granted(&self) -> Result<Vec<Claim>> {
        Ok(self
            .records()?
            .claims
            .into_iter()
            .filter(|claim| claim.granted)
            .collect())
    }

    /// The granted claims of one job. There can be several: a requeued job keeps its id.
    pub fn of_job(&self, scheduler: &str, job: &str) -> Result<Vec<Claim>> {
        let mut claims = self.granted()?;
        claims.retain(|claim| claim.scheduler == scheduler && claim.job.as_deref() == Some(job));
        Ok(claims)
    }

    /// The claim of the batch job that `process` runs in.
    pub fn enclosing_job(&self, process: Process) -> Result<Option<Claim>> {
        let jobs = self
            .granted()?
            .into_iter()
            .filter(|claim| !claim.is_manual());
        let rated = jobs.filter_map(|claim| Some((claim.evidence_for(process)?, claim)));
        Ok(rated
            .max_by_key(|(evidence, _)| *evidence)
            .map(|(_, claim)| claim))
    }

    /// Makes a further task of a job a holder of its claim. `None` if the claim has ended.
    pub fn join(&self, id: &ClaimId, holder: Holder) -> Result<Option<Claim>> {
        let _lock = self.lock_or_fail("records", RECORDS_PATIENCE)?;
        let Some(mut claim) = self.record(id)?.filter(Claim::is_from_this_boot) else {
            return Ok(None);
        };
        if claim.joinable && !claim.holders.contains(&holder) {
            claim.holders.retain(|earlier| earlier.process.is_alive());
            claim.holders.push(holder);
            self.write(&claim)?;
        }
        Ok(Some(claim))
    }

    /// Lets one caller at a time check the ledger and then claim, where the claim depends on it.
    pub fn admit_one(&self, patience: Duration) -> Result<Lock> {
        self.lock_or_fail("admission", patience)
    }

    pub(crate) fn write(&self, claim: &Claim) -> Result<()> {
        self.records.write(claim.id.as_str(), claim)
    }

    /// True if it was this call that ended the claim.
    pub(crate) fn remove(&self, id: &ClaimId) -> Result<bool> {
        self.records.remove(id.as_str())
    }

    /// Removes a record that was judged stale, unless it has changed since it was judged.
    pub(crate) fn remove_unchanged(&self, judged: &Claim) -> Result<bool> {
        let _lock = self.exclude_joiners(judged)?;
        Ok(self
            .record(&judged.id)
            .is_ok_and(|now| now.as_ref() == Some(judged))
            && self.remove(&judged.id)?)
    }

    /// Once granted, a record is rewritten only by `join`, which must not bring back a removed one.
    pub(crate) fn exclude_joiners(&self, claim: &Claim) -> Result<Option<Lock>> {
        (claim.joinable && claim.granted)
            .then(|| self.lock_or_fail("records", RECORDS_PATIENCE))
            .transpose()
    }

    pub(crate) fn tag(&self, gpu: &GpuUuid) -> Result<Tag> {
        let remedy =
            |failure| Kind::BadSetup.because(format!("{failure}; remove it once the GPU is idle"));
        Ok(self
            .tags
            .read(gpu.as_str())
            .map_err(remedy)?
            .unwrap_or_default())
    }

    /// The caller holds the GPU's lock.
    pub(crate) fn set_tag(&self, gpu: &GpuUuid, tag: &Tag) -> Result<()> {
        if tag.claims.is_empty() {
            self.tags.remove(gpu.as_str()).map(drop)
        } else {
            self.tags.write(gpu.as_str(), tag)
        }
    }

    /// Whether a tag that names `id` on `gpu` is alive.
    pub(crate) fn vouches_for(&self, id: &ClaimId, gpu: &GpuUuid) -> bool {
        self.record(id).map_or(true, |record| {
            record.is_some_and(|claim| !claim.granted || claim.has(gpu))
        })
    }

    pub(crate) fn has_tag_of(&self, id: &ClaimId) -> bool {
        let names = self.tags.names().unwrap_or_default();
        names
            .iter()
            .filter_map(|name| self.tags.read::<Tag>(name).ok()?)
            .any(|tag| tag.claims.contains(id))
    }

    pub(crate) fn discard_drafts(&self) {
        self.records.discard_drafts();
        self.tags.discard_drafts();
    }

    /// `None` if somebody else still has it after `patience`.
    pub(crate) fn lock(&self, name: &str, patience: Duration) -> Result<Option<Lock>> {
        let path = self.locks.join(name);
        Lock::acquire(&path, patience).map_err(|error| Failure::io("lock", &path, &error))
    }

    fn lock_or_fail(&self, name: &str, patience: Duration) -> Result<Lock> {
        let held = || {
            Kind::NotNow.because(format!(
                "another command holds {}; try again",
                self.locks.join(name).display()
            ))
        };
        self.lock(name, patience)?.ok_or_else(held)
    }
}
