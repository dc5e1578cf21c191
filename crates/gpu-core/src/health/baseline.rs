//! What is normal for each card, where only a change is a fault.

use crate::{Gpu, GpuUuid, Node, Result, Vitals, node::boot_id};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const SHELF: &str = "baselines";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Baseline {
    /// Every link that has been seen up, in any boot: a bad one may not come up after a reboot.
    pub nvlinks: BTreeSet<u32>,
    /// A narrow PCIe link that root has accepted.
    pub pcie_width: Option<u32>,
    /// The lifetime count of uncorrectable errors when `boot_id` was first checked.
    pub ecc_lifetime: Option<u64>,
    boot_id: String,
}

impl Node {
    pub(super) fn update_baseline(&self, card: &GpuUuid, vitals: &Vitals) -> Baseline {
        let (stored, boot_id) = (self.baseline(card), boot_id().unwrap_or_default());
        let in_this_boot = stored.ecc_lifetime.filter(|_| stored.boot_id == boot_id);
        let baseline = Baseline {
            nvlinks: &stored.nvlinks | &vitals.nvlinks_up.clone().unwrap_or_default(),
            pcie_width: stored.pcie_width,
            ecc_lifetime: in_this_boot.into_iter().chain(vitals.ecc_lifetime).min(),
            boot_id: boot_id.into(),
        };
        if self.writable && baseline != stored {
            // The check is of use without it, and the next one tries again.
            let _ = self.data(SHELF).write(card.as_str(), &baseline);
        }
        baseline
    }

    /// Counts ECC errors from now on. With `links`, also takes NVLinks and PCIe width as they are.
    pub fn accept_as_normal(&self, gpu: &Gpu, links: bool) -> Result<()> {
        let (card, Some(vitals)) = (&gpu.identity.uuid, &gpu.vitals) else {
            return Ok(());
        };
        let mut baseline = self.update_baseline(card, vitals);
        baseline.ecc_lifetime = vitals.ecc_lifetime;
        if links {
            baseline.nvlinks = vitals.nvlinks_up.clone().unwrap_or(baseline.nvlinks);
            baseline.pcie_width = vitals.pcie_width;
        }
        self.data(SHELF).write(card.as_str(), &baseline)
    }

    pub(crate) fn drop_baseline(&self, card: &GpuUuid) -> Result<()> {
        self.data(SHELF).remove(card.as_str()).map(drop)
    }

    /// A damaged one is made again from the card as it is.
    fn baseline(&self, card: &GpuUuid) -> Baseline {
        let stored = self.data(SHELF).read(card.as_str());
        stored.ok().flatten().unwrap_or_default()
    }
}
