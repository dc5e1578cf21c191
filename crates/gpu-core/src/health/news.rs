//! What has changed since cron last mailed the findings.

use super::Finding;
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
}

impl Node {
    /// If the earlier findings cannot be read, all are news.
    pub fn news_in(&self, findings: &[Finding]) -> News {
        let earlier: Reported = self.data("").read(NAME).ok().flatten().unwrap_or_default();
        let is_known = |finding| earlier.findings.iter().any(|old| is_same(old, finding));
        let has_recurred = |old| findings.iter().any(|finding| is_same(old, finding));
        let any = !findings.iter().all(is_known) || !earlier.findings.iter().all(has_recurred);
        // One that was replaced by a new one of its kind has changed, not cleared.
        let has_changed = |old: &Finding| {
            let mut new = findings.iter().filter(|finding| !is_known(finding));
            new.any(|new| (new.code, &new.gpu) == (old.code, &old.gpu))
        };
        let gone = earlier.findings.iter();
        let cleared = gone.filter(|old| !has_recurred(old) && !has_changed(old));
        News {
            any,
            cleared: cleared.cloned().collect(),
        }
    }

    /// To be called once they have been printed, so that news which could not be is told again.
    pub fn mark_reported(&self, findings: &[Finding]) -> Result<()> {
        if !self.writable {
            return Ok(());
        }
        let lasting = findings.iter().filter(|finding| finding.gist.is_some());
        let findings = lasting.cloned().collect();
        self.data("").write(NAME, &Reported { findings })
    }
}

fn is_same(old: &Finding, new: &Finding) -> bool {
    (old.code, &old.gpu, &old.gist) == (new.code, &new.gpu, &new.gist)
}
