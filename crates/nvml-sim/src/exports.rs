//! The symbols of `nvml.h` that the library exports.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{c_char, c_ulong};

use nvml_wrapper_sys::bindings::{
    nvmlAccountingStats_t, nvmlFieldValue_t, nvmlMemory_t, nvmlMemory_v2_t, nvmlPciInfo_t,
    nvmlProcessInfo_t, nvmlTemperature_t, nvmlUtilization_t,
};

use crate::driver::{self, Handle};
use crate::ffi::{Code, Out};
use crate::readings::MIG_SLOTS;

/// Exports each `symbol(parameters) = entry(arguments);` as a call of that function of [`driver`].
macro_rules! exports {
    ($($symbol:ident($($parameter:ident: $kind:ty),*) = $entry:ident($($argument:expr),*);)*) => {
        pub(crate) const SYMBOLS: &[&str] = &[$(stringify!($symbol)),*];
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $symbol($($parameter: $kind),*) -> u32 {
                driver::$entry(stringify!($symbol), $($argument),*).map_or_else(|code| code as u32, |()| 0)
            }
        )*
    };
}

exports! {
    nvmlInit_v2() = init();
    nvmlInitWithFlags(_flags: u32) = init();
    nvmlShutdown() = shutdown();
    nvmlSystemGetDriverVersion(out: Out<u8>, room: u32) =
        on_node(|node| out.text(room, &node.driver));
    nvmlDeviceGetCount_v2(out: Out<u32>) =
        on_node(|node| out.put(node.gpu.iter().filter(|gpu| !gpu.absent).count() as u32));
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: Out<Handle>) =
        on_index(index, |handle| out.put(handle));

    // Identity
    nvmlDeviceGetUUID(handle: Handle, out: Out<u8>, room: u32) =
        on_device(handle, |it| out.text(room, &it.uuid()));
    nvmlDeviceGetName(handle: Handle, out: Out<u8>, room: u32) =
        on_device(handle, |it| out.text(room, it.instance.map_or(&it.gpu.name, |mig| &mig.name)));
    nvmlDeviceGetMinorNumber(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.minor.unwrap_or(it.position as u32)));
    nvmlDeviceGetPciInfo_v3(handle: Handle, out: Out<nvmlPciInfo_t>) =
        on_card(handle, |it| out.put(it.pci()));
    nvmlDeviceGetCudaComputeCapability(handle: Handle, major: Out<i32>, minor: Out<i32>) =
        on_card(handle, |it| {
            major.put(it.gpu.compute_capability[0])?;
            minor.put(it.gpu.compute_capability[1])
        });

    // Modes. The last two setters change nothing: they exist so that a call to them is counted.
    nvmlDeviceGetComputeMode(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.mode()? as u32));
    nvmlDeviceGetPersistenceMode(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.persistence.into()));
    nvmlDeviceSetComputeMode(handle: Handle, mode: u32) =
        on_whole_card(handle, |it| it.set_mode(mode));
    nvmlDeviceSetPersistenceMode(handle: Handle, _on: u32) =
        on_card(handle, |_| Err(Code::NotSupported));
    nvmlDeviceSetAccountingMode(handle: Handle, _on: u32) =
        on_card(handle, |_| Err(Code::NotSupported));

    // Occupancy
    nvmlDeviceGetMemoryInfo(handle: Handle, out: Out<nvmlMemory_t>) =
        on_device(handle, |it| out.put(it.memory()));
    nvmlDeviceGetMemoryInfo_v2(handle: Handle, out: Out<nvmlMemory_v2_t>) =
        on_device(handle, |it| out.update(1, |memory| it.memory_v2(&mut memory[0])));
    nvmlDeviceGetComputeRunningProcesses_v2(handle: Handle, count: Out<u32>, out: Processes) =
        on_device(handle, |it| out.list(&count, &it.compute_processes()));
    nvmlDeviceGetComputeRunningProcesses_v3(handle: Handle, count: Out<u32>, out: Processes) =
        on_device(handle, |it| out.list(&count, &it.compute_processes()));
    nvmlDeviceGetGraphicsRunningProcesses_v2(handle: Handle, count: Out<u32>, out: Processes) =
        on_device(handle, |it| out.list(&count, &it.graphics_processes()));
    nvmlDeviceGetGraphicsRunningProcesses_v3(handle: Handle, count: Out<u32>, out: Processes) =
        on_device(handle, |it| out.list(&count, &it.graphics_processes()));
    nvmlDeviceGetDisplayActive(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.display_active.into()));
    nvmlDeviceGetDisplayMode(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.display_attached.into()));

    // MIG
    nvmlDeviceGetMigMode(handle: Handle, current: Out<u32>, pending: Out<u32>) =
        on_card(handle, |it| {
            current.put(it.gpu.mig.is_some().into())?;
            pending.put(it.gpu.mig.is_some().into())
        });
    nvmlDeviceGetMaxMigDeviceCount(handle: Handle, out: Out<u32>) =
        on_card(handle, |_| out.put(MIG_SLOTS));
    nvmlDeviceGetMigDeviceHandleByIndex(handle: Handle, index: u32, out: Out<Handle>) =
        on_card(handle, |it| out.put(it.mig_handle(index)?));

    // Usage
    nvmlDeviceGetUtilizationRates(handle: Handle, out: Out<nvmlUtilization_t>) =
        on_whole_card(handle, |it| out.put(nvmlUtilization_t { gpu: it.gpu.utilization, memory: 0 }));
    nvmlDeviceGetTotalEnergyConsumption(handle: Handle, out: Out<u64>) =
        on_card(handle, |it| out.put(it.energy_millijoules()?));
    nvmlDeviceGetPowerUsage(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.power_watts * 1000));
    nvmlDeviceGetAccountingMode(handle: Handle, out: Out<u32>) =
        on_whole_card(handle, |it| out.put(it.gpu.accounting.into()));
    nvmlDeviceGetAccountingPids(handle: Handle, count: Out<u32>, out: Out<u32>) =
        on_whole_card(handle, |it| out.list(&count, &it.accounted_pids()?));
    nvmlDeviceGetAccountingStats(handle: Handle, pid: u32, out: Out<nvmlAccountingStats_t>) =
        on_whole_card(handle, |it| out.put(it.accounting_stats(pid)?));

    // Health
    nvmlDeviceGetTemperature(handle: Handle, _sensor: u32, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.temperature));
    nvmlDeviceGetTemperatureV(handle: Handle, out: Out<nvmlTemperature_t>) =
        on_card(handle, |it| out.update(1, |reading| it.temperature_v1(&mut reading[0])));
    nvmlDeviceGetTemperatureThreshold(handle: Handle, kind: u32, out: Out<u32>) =
        on_card(handle, |it| out.put(it.temperature_threshold(kind)?));
    nvmlDeviceGetMaxClockInfo(handle: Handle, kind: u32, out: Out<u32>) =
        on_card(handle, |it| out.put(it.max_clock(kind)?));
    nvmlDeviceGetTotalEccErrors(handle: Handle, kind: u32, counter: u32, out: Out<u64>) =
        on_card(handle, |it| out.put(it.ecc_errors(kind, counter)?));
    nvmlDeviceGetFieldValues(handle: Handle, count: i32, out: Out<nvmlFieldValue_t>) =
        on_card(handle, |it| out.update(count.max(0) as usize, |fields| it.fields(fields)));
    nvmlDeviceGetRemappedRows(
        handle: Handle, corrected: Out<u32>, uncorrected: Out<u32>, pending: Out<u32>, failed: Out<u32>
    ) = on_whole_card(handle, |it| {
        corrected.put(0)?;
        uncorrected.put(it.gpu.remapped_rows)?;
        pending.put(it.gpu.remap_pending.into())?;
        failed.put(it.gpu.remap_failed.into())
    });
    nvmlDeviceGetRetiredPagesPendingStatus(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.retired_pages_pending.ok_or(Code::NotSupported)?.into()));
    nvmlDeviceGetCurrentClocksThrottleReasons(handle: Handle, out: Out<u64>) =
        on_card(handle, |it| out.put(it.gpu.throttle_reasons));
    nvmlDeviceGetCurrentClocksEventReasons(handle: Handle, out: Out<u64>) =
        on_card(handle, |it| out.put(it.gpu.throttle_reasons));

    // Links and topology
    nvmlDeviceGetCurrPcieLinkWidth(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.pcie_width));
    nvmlDeviceGetMaxPcieLinkWidth(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.pcie_max_width));
    nvmlDeviceGetCurrPcieLinkGeneration(handle: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.gpu.pcie_generation));
    nvmlDeviceGetNvLinkState(handle: Handle, link: u32, out: Out<u32>) =
        on_card(handle, |it| out.put(it.nvlink_is_up(link)?.into()));
    nvmlDeviceGetP2PStatus(handle: Handle, other: Handle, capability: u32, out: Out<u32>) =
        on_card(handle, |it| out.put(it.p2p_status(other, capability)?));
    nvmlDeviceGetTopologyCommonAncestor(handle: Handle, other: Handle, out: Out<u32>) =
        on_card(handle, |it| out.put(it.common_ancestor(other)?));
    nvmlDeviceGetCpuAffinity(handle: Handle, words: u32, out: Out<c_ulong>) =
        on_card(handle, |it| out.fill(words, &it.cpu_mask(words)));
}

type Processes = Out<nvmlProcessInfo_t>;

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    let text = match code {
        0 => c"Success",
        1 => c"Uninitialized",
        2 => c"Invalid Argument",
        3 => c"Not Supported",
        4 => c"Insufficient Permissions",
        6 => c"Not Found",
        7 => c"Insufficient Size",
        9 => c"Driver Not Loaded",
        15 => c"GPU is lost",
        18 => c"Driver/library version mismatch",
        25 => c"Argument version mismatch",
        26 => c"The requested functionality has been deprecated",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
