//! What has changed since cron last mailed the findings.

use super::{Checkup, Finding};
use crate::{Node, Result};
use serde::{Deserialize, Serialize};

/// In the data directory, so that a reboot neither repeats a finding nor hides that it cleared.
const NAME: &str = "reported-findings";

#[derive(Default, Serialize, Deserialize)]
struct Reported {
    findings: Vec<Finding>,
}

pub struct News {
    /// A finding has appeared, changed or cleared.
    pub any: bool,
    pub cleared: Vec<Finding>,
    standing: Reported,
}

impl Node {
    /// If the earlier findings cannot be read, all are news.
    pub fn news_in(&self, checkup: &Checkup) -> News {
        let earlier: Reported = self.data("").read(NAME).ok().flatten().unwrap_or_default();
        let (earlier, found) = (earlier.findings, &checkup.findings);
        let fresh: Vec<&Finding> = found.iter().filter(|it| !is_among(it, &earlier)).collect();
        let has_changed = |old: &Finding| {
            fresh
                .iter()
                .any(|new| (new.code, &new.gpu) == (old.code, &old.gpu))
        };
        // Nothing is known to have cleared on a card that gives no readings.
        let is_out_of_sight = |old: &Finding| {
            let mut unread = checkup.snapshot.gpus.iter().filter(|gpu| gpu.is_unread());
            unread.any(|gpu| Some(&gpu.identity.uuid) == old.gpu.as_ref())
        };
        let (mut findings, cleared): (Vec<_>, Vec<_>) = earlier
            .into_iter()
            .filter(|old| !is_among(old, found) && !has_changed(old))
            .partition(is_out_of_sight);
        findings.extend(found.iter().filter(|it| it.gist.is_some()).cloned());
        News {
            any: !fresh.is_empty() || !cleared.is_empty(),
            cleared,
            standing: Reported { findings },
        }
    }

    /// To be called once it has been printed, so that news which could not be is told again.
    pub fn mark_reported(&self, news: &News) -> Result<()> {
        if !self.writable {
            return Ok(());
        }
        self.data("").write(NAME, &news.standing)
    }
}

fn is_among(one: &Finding, findings: &[Finding]) -> bool {
    let mut findings = findings.iter();
    findings.any(|other| (one.code, &one.gpu, &one.gist) == (other.code, &other.gpu, &other.gist))
}
