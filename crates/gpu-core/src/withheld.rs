//! Cards that are kept from claims: drained by hand, or marked by an Xid in the kernel log.

use crate::{Gpu, GpuUuid, Node, Result, Xid, audit, node::boot_id, store::Shelf};
use serde::{Deserialize, Serialize};
use std::time::SystemTime;

const DRAINS: &str = "drains";
// An Xid and its dismissal are separate files, so that a check and `resume` never write the same one.
const XIDS: &str = "xids";
const DISMISSED: &str = "dismissed-xids";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    #[serde(with = "humantime_serde")]
    pub since: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    boot_id: String,
    xid: Xid,
}

impl Node {
    /// A running job keeps the GPU; no new claim gets it. Outlives a reboot.
    pub fn drain(&self, gpu: &GpuUuid, reason: &str) -> Result<()> {
        self.data(DRAINS).write(
            gpu.as_str(),
            &Drain {
                reason: reason.into(),
                since: SystemTime::now(),
            },
        )?;
        audit::note(&self.config, format!("drain gpu={gpu}: {reason}"));
        Ok(())
    }

    /// Ends a drain, and dismisses the Xids recorded so far. False if there was neither.
    pub fn resume(&self, gpu: &GpuUuid) -> Result<bool> {
        let xid = self.standing_xid(gpu);
        if let Some(xid) = &xid {
            store_xid(&self.state(DISMISSED), gpu, xid)?;
        }
        let resumed = self.end_drain(gpu)? || xid.is_some();
        if resumed {
            audit::note(&self.config, format!("resume gpu={gpu}"));
        }
        Ok(resumed)
    }

    pub(crate) fn end_drain(&self, gpu: &GpuUuid) -> Result<bool> {
        self.data(DRAINS).remove(gpu.as_str())
    }

    /// Needs no driver.
    pub fn drained_gpus(&self) -> Result<Vec<GpuUuid>> {
        Ok(self
            .data(DRAINS)
            .names()?
            .into_iter()
            .filter_map(|name| name.try_into().ok())
            .collect())
    }

    /// The Xid that withholds a card until a reboot or `resume`, given the latest in the log.
    /// Claims and gpu-status do not read the log, so the verdict is stored for them.
    pub(crate) fn weigh_xid(&self, card: &GpuUuid, logged: &Xid) -> Option<Xid> {
        let stored = xid_on(&self.state(XIDS), card);
        let known = stored.filter(|stored| stored.sequence >= logged.sequence);
        if self.writable && known.is_none() {
            let mut event = format!("withhold gpu={card}: Xid {}", logged.code);
            if let Err(failure) = store_xid(&self.state(XIDS), card, logged) {
                event = format!("cannot {event}: {failure}");
            }
            audit::warn(&self.config, event);
        }
        self.unless_dismissed(card, known.unwrap_or_else(|| logged.clone()))
    }

    fn standing_xid(&self, card: &GpuUuid) -> Option<Xid> {
        self.unless_dismissed(card, xid_on(&self.state(XIDS), card)?)
    }

    fn unless_dismissed(&self, card: &GpuUuid, xid: Xid) -> Option<Xid> {
        xid_on(&self.state(DISMISSED), card)
            .is_none_or(|dismissed| dismissed.sequence < xid.sequence)
            .then_some(xid)
    }
}

fn store_xid(shelf: &Shelf, card: &GpuUuid, xid: &Xid) -> Result<()> {
    let (boot_id, xid) = (boot_id()?.into(), xid.clone());
    shelf.write(card.as_str(), &Verdict { boot_id, xid })
}

/// A damaged verdict counts as none: the next look at the kernel log writes it again.
fn xid_on(shelf: &Shelf, card: &GpuUuid) -> Option<Xid> {
    let verdict: Verdict = shelf.read(card.as_str()).ok()??;
    (boot_id().ok()? == verdict.boot_id).then_some(verdict.xid)
}

pub(crate) fn apply(node: &Node, gpus: &mut [Gpu]) -> Result<()> {
    let (drained, marked) = (node.drained_gpus()?, node.state(XIDS).names()?);
    for gpu in gpus {
        let card = gpu.identity.card();
        if let Some(name) = [&gpu.identity.uuid, card]
            .into_iter()
            .find(|uuid| drained.contains(uuid))
        {
            // Whatever became of the file, somebody meant to drain this card.
            let unreadable = |failure: crate::Failure| {
                Some(Drain {
                    reason: failure.message,
                    since: SystemTime::UNIX_EPOCH,
                })
            };
            gpu.drain = node
                .data(DRAINS)
                .read(name.as_str())
                .unwrap_or_else(unreadable);
        }
        if marked.iter().any(|name| name == card.as_str()) {
            gpu.xid = node.standing_xid(card);
        }
    }
    Ok(())
}
