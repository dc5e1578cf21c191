//! The answers that take more than reading a key.
#![allow(non_upper_case_globals)]

use std::ffi::{c_char, c_ulong};
use std::time::Duration;

use nix::time::ClockId;
use nvml_wrapper_sys::bindings::{field_id::*, *};

use crate::description::{Accounted, Process};
use crate::driver::{Device, Handle};
use crate::ffi::{Answer, Code};

pub(crate) const MIG_SLOTS: u32 = 7;
const MIB: u64 = 1 << 20;
/// The instance id of a process on a card without MIG.
const NO_INSTANCE: u32 = u32::MAX;

impl Device<'_> {
    pub(crate) fn uuid(&self) -> String {
        match self.instance {
            Some(mig) => self.node.mig_uuid(self.position, mig.index),
            None => self.node.uuid(self.position),
        }
    }

    pub(crate) fn pci(&self) -> nvmlPciInfo_t {
        let [domain, bus, device] = self.gpu.pci.unwrap_or([0, self.position as u32 + 1, 0]);
        nvmlPciInfo_t {
            busIdLegacy: c_text(&format!("{domain:04X}:{bus:02X}:{device:02X}.0")),
            busId: c_text(&format!("{domain:08X}:{bus:02X}:{device:02X}.0")),
            domain,
            bus,
            device,
            pciDeviceId: 0x2330_10de,
            pciSubSystemId: 0x16c1_10de,
        }
    }

    pub(crate) fn memory(&self) -> nvmlMemory_t {
        let (total, unowned) = match self.instance {
            Some(mig) => (mig.memory_mib * MIB, 0),
            None => (self.gpu.memory_mib * MIB, self.gpu.memory_used_mib * MIB),
        };
        let processes = self
            .compute_processes()
            .into_iter()
            .chain(self.graphics_processes());
        let used = total.min(unowned + processes.map(|process| process.usedGpuMemory).sum::<u64>());
        nvmlMemory_t {
            total,
            used,
            free: total - used,
        }
    }

    pub(crate) fn memory_v2(&self, out: &mut nvmlMemory_v2_t) -> Answer {
        if out.version != size_of::<nvmlMemory_v2_t>() as u32 | 2 << 24 {
            return Err(Code::ArgumentVersionMismatch);
        }
        let nvmlMemory_t { total, free, used } = self.memory();
        *out = nvmlMemory_v2_t {
            version: out.version,
            reserved: 0,
            total,
            free,
            used,
        };
        Ok(())
    }

    /// A MIG parent lists the processes of all its instances.
    pub(crate) fn compute_processes(&self) -> Vec<nvmlProcessInfo_t> {
        let on_instance = |mig: &crate::Mig| listed(&mig.processes, mig.index as u32);
        if let Some(mig) = self.instance {
            return on_instance(mig);
        }
        let mut processes = listed(&self.gpu.processes, NO_INSTANCE);
        processes.extend(self.gpu.mig.iter().flatten().flat_map(on_instance));
        processes
    }

    pub(crate) fn graphics_processes(&self) -> Vec<nvmlProcessInfo_t> {
        listed(&self.gpu.graphics_processes, NO_INSTANCE)
    }

    pub(crate) fn mig_handle(&self, index: u32) -> Answer<Handle> {
        if index >= MIG_SLOTS {
            return Err(Code::InvalidArgument);
        }
        let mig = self.gpu.instance(index as usize).ok_or(Code::NotFound)?;
        Ok(Handle::new(self.position, Some(mig.index)))
    }

    pub(crate) fn energy_millijoules(&self) -> Answer<u64> {
        let uptime = Duration::from(ClockId::CLOCK_BOOTTIME.now().map_err(|_| Code::Unknown)?);
        let drawn = uptime.as_millis() as u64 * u64::from(self.gpu.power_watts);
        Ok(self.gpu.energy_millijoules.unwrap_or(drawn))
    }

    pub(crate) fn temperature_v1(&self, out: &mut nvmlTemperature_t) -> Answer {
        if out.version != size_of::<nvmlTemperature_t>() as u32 | 1 << 24 {
            return Err(Code::ArgumentVersionMismatch);
        }
        out.temperature = self.gpu.temperature as i32;
        Ok(())
    }

    pub(crate) fn temperature_threshold(&self, kind: u32) -> Answer<u32> {
        match kind {
            nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN => {
                Ok(self.gpu.slowdown_temperature)
            }
            _ => Err(Code::NotSupported),
        }
    }

    pub(crate) fn max_clock(&self, kind: u32) -> Answer<u32> {
        match kind {
            nvmlClockType_enum_NVML_CLOCK_GRAPHICS | nvmlClockType_enum_NVML_CLOCK_SM => {
                Ok(self.gpu.max_sm_clock_mhz)
            }
            _ => Err(Code::NotSupported),
        }
    }

    pub(crate) fn ecc_errors(&self, uncorrected: u32, aggregate: u32) -> Answer<u64> {
        match (uncorrected, aggregate) {
            (0, 0 | 1) => Ok(self.gpu.ecc_corrected),
            (1, 0) => Ok(self.gpu.ecc_uncorrected),
            (1, 1) => Ok(self.gpu.ecc_uncorrected + self.gpu.ecc_uncorrected_earlier),
            _ => Err(Code::InvalidArgument),
        }
    }

    pub(crate) fn fields(&self, fields: &mut [nvmlFieldValue_t]) -> Answer {
        let branch = self
            .node
            .driver
            .split('.')
            .next()
            .and_then(|major| major.parse::<u32>().ok());
        for field in fields {
            let value = match field.fieldId {
                NVML_FI_DEV_REMAPPED_COR => Some(0),
                NVML_FI_DEV_REMAPPED_UNC => Some(self.gpu.remapped_rows),
                NVML_FI_DEV_REMAPPED_PENDING => Some(self.gpu.remap_pending.into()),
                NVML_FI_DEV_REMAPPED_FAILURE => Some(self.gpu.remap_failed.into()),
                NVML_FI_DEV_GET_GPU_RECOVERY_ACTION if branch >= Some(565) => {
                    Some(self.gpu.recovery_action)
                }
                _ => None,
            };
            field.nvmlReturn = value.map_or(Code::NotSupported as u32, |_| 0);
            field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = value.unwrap_or(0);
        }
        Ok(())
    }

    pub(crate) fn nvlink_is_up(&self, link: u32) -> Answer<bool> {
        if self.gpu.nvlinks.is_empty() {
            return Err(Code::NotSupported);
        }
        self.gpu
            .nvlinks
            .get(link as usize)
            .copied()
            .ok_or(Code::InvalidArgument)
    }

    pub(crate) fn p2p_status(&self, other: Handle, capability: u32) -> Answer<u32> {
        let other = Device::find(self.node, other)?;
        let linked = self.gpu.nvlink_peers.contains(&other.position)
            || other.gpu.nvlink_peers.contains(&self.position);
        let over_pcie = capability != nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_NVLINK
            && self.gpu.numa_node == other.gpu.numa_node;
        Ok(if linked || over_pcie {
            nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_OK
        } else {
            nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_NOT_SUPPORTED
        })
    }

    pub(crate) fn common_ancestor(&self, other: Handle) -> Answer<u32> {
        let other = Device::find(self.node, other)?.gpu;
        Ok(if self.gpu.numa_node != other.numa_node {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_SYSTEM
        } else if self.gpu.pcie_switch.is_some() && self.gpu.pcie_switch == other.pcie_switch {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_SINGLE
        } else {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_NODE
        })
    }

    pub(crate) fn cpu_mask(&self, words: u32) -> Vec<c_ulong> {
        let ([first, last], bits) = (self.gpu.cpus, c_ulong::BITS as usize);
        let mut mask = vec![0; words as usize];
        for cpu in (first..=last).take_while(|cpu| cpu / bits < words as usize) {
            mask[cpu / bits] |= 1 << (cpu % bits);
        }
        mask
    }

    pub(crate) fn accounted_pids(&self) -> Answer<Vec<u32>> {
        Ok(self.accounted()?.iter().map(|record| record.pid).collect())
    }

    pub(crate) fn accounting_stats(&self, pid: u32) -> Answer<nvmlAccountingStats_t> {
        let record = self
            .accounted()?
            .iter()
            .rfind(|record| record.pid == pid)
            .ok_or(Code::NotFound)?;
        Ok(nvmlAccountingStats_t {
            gpuUtilization: record.utilization,
            memoryUtilization: 0,
            maxMemoryUsage: record.max_memory_mib * MIB,
            time: record.duration_ms,
            startTime: record.start_us,
            isRunning: (record.duration_ms == 0).into(),
            reserved: [0; 5],
        })
    }

    fn accounted(&self) -> Answer<&[Accounted]> {
        if self.gpu.accounting {
            Ok(&self.gpu.accounted)
        } else {
            Err(Code::NotSupported)
        }
    }
}

fn listed(processes: &[Process], instance: u32) -> Vec<nvmlProcessInfo_t> {
    let entry = |process: &Process| nvmlProcessInfo_t {
        pid: process.pid,
        usedGpuMemory: process.memory_mib * MIB,
        gpuInstanceId: instance,
        computeInstanceId: if instance == NO_INSTANCE {
            NO_INSTANCE
        } else {
            0
        },
    };
    processes
        .iter()
        .filter(|process| process.is_listed())
        .map(entry)
        .collect()
}

fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = text.bytes().take(N - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}
