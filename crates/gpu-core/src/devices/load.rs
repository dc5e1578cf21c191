//! How hard a GPU works. These readings inform; none of them decides a claim.

use super::{Handle, Reading, either, reading};
use nvml_wrapper::{
    enum_wrappers::device::Clock, error::NvmlError, struct_wrappers::device::AccountingStats,
};
use serde::{Deserialize, Serialize};

/// `None` is a reading that is unsupported, failed or was not asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// Percent.
    pub utilization: Option<u32>,
    pub memory_used: Option<u64>,
    pub memory_free: Option<u64>,
    pub max_clock_mhz: Option<u32>,
    /// Major and minor.
    pub compute_capability: Option<(i32, i32)>,
}

pub(super) struct Memory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

impl Handle<'_> {
    pub fn load(&self) -> Load {
        let memory = self.memory().ok().flatten();
        let max_clock = || self.device.max_clock_info(Clock::SM).ok();
        let capability = || {
            let version = self.device.cuda_compute_capability().ok()?;
            Some((version.major, version.minor))
        };
        Load {
            utilization: self.device.utilization_rates().ok().map(|rates| rates.gpu),
            memory_used: memory.as_ref().map(|memory| memory.used),
            memory_free: memory.map(|memory| memory.free),
            max_clock_mhz: *self.fixed.max_clock_mhz.get_or_init(max_clock),
            compute_capability: *self.fixed.compute_capability.get_or_init(capability),
        }
    }

    /// Millijoules since the driver was loaded.
    pub fn energy(&self) -> Option<u64> {
        self.device.total_energy_consumption().ok()
    }

    /// The driver's records of recent processes, if the site has turned accounting on.
    pub fn accounting(&self) -> Option<Vec<AccountingStats>> {
        self.device
            .is_accounting_enabled()
            .ok()
            .filter(|&enabled| enabled)?;
        let mut pids = self.device.accounting_pids().ok()?;
        // nvml-wrapper pads the list with zeros if it shrinks while being read.
        pids.retain(|&pid| pid != 0);
        pids.into_iter()
            .map(|pid| self.device.accounting_stats_for(pid).ok())
            .collect()
    }

    pub(super) fn memory(&self) -> Reading<Memory> {
        let v2 = self.device.memory_info().map(|info| Memory {
            total: info.total,
            used: info.used,
            free: info.free,
        });
        match either(v2, || self.memory_v1()) {
            // Only root may ask a partitioned card, and nothing depends on the answer.
            Err(NvmlError::NoPermission) => Ok(None),
            other => reading("memory", other),
        }
    }
}
