//! The contents of `node.toml`.

use std::fs;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::exports::SYMBOLS;
use crate::fault::{Fault, names};

/// Declares a table of the node file with each key's default beside it. Defaults are left out when
/// it is written, because every process has to parse the file.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$key_doc:meta])* $key:ident: $kind:ty = $default:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$key_doc])* pub $key: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let (mut map, default) = (serializer.serialize_map(None)?, Self::default());
                $(if self.$key != default.$key {
                    map.serialize_entry(stringify!($key), &self.$key)?;
                })*
                map.end()
            }
        }
    };
}

table! {
    /// A node. A card's *position* is its place in `gpu`.
    Description {
        driver: String = "580.178.04".into(),
        /// Written to stdout at init, as the toolkit's stub library does.
        banner: Option<String> = None,
        /// Exact names that `dlsym` must not find. Applied by [`crate::Simulator`], not at run time.
        missing_symbols: Vec<String> = vec![],
        fault: Vec<Fault> = vec![],
        gpu: Vec<Gpu> = vec![],
    }
}

table! {
    /// A card. Its UUID, minor number and PCI address follow from its position unless given.
    Gpu {
        uuid: Option<String> = None,
        minor: Option<u32> = None,
        /// Domain, bus and device. By default the bus is the position plus one.
        pci: Option<[u32; 3]> = None,
        /// Never registered with the driver: later cards move down an index and keep their identity.
        absent: bool = false,
        name: String = "NVIDIA H100 80GB HBM3".into(),
        compute_capability: [i32; 2] = [9, 0],
        /// The mode until something sets it.
        mode: Mode = Mode::Default,
        memory_mib: u64 = 81559,
        /// In use beyond what the processes hold.
        memory_used_mib: u64 = 0,
        processes: Vec<Process> = vec![],
        graphics_processes: Vec<Process> = vec![],
        display_attached: bool = false,
        display_active: bool = false,
        utilization: u32 = 0,
        power_watts: u32 = 70,
        /// By default, `power_watts` times the time since boot.
        energy_millijoules: Option<u64> = None,
        temperature: u32 = 35,
        slowdown_temperature: u32 = 89,
        max_sm_clock_mhz: u32 = 1980,
        persistence: bool = true,
        /// Volatile counts. The aggregate ones add `ecc_uncorrected_earlier`.
        ecc_corrected: u64 = 0,
        ecc_uncorrected: u64 = 0,
        ecc_uncorrected_earlier: u64 = 0,
        remapped_rows: u32 = 0,
        remap_pending: bool = false,
        remap_failed: bool = false,
        /// Unsupported unless given, as on cards that remap rows.
        retired_pages_pending: Option<bool> = None,
        /// 0 none, 1 reset, 2 reboot, 3 drain P2P, 4 drain and reset. Unsupported before driver 565.
        recovery_action: u32 = 0,
        /// NVML's bit mask.
        throttle_reasons: u64 = 0,
        pcie_width: u32 = 16,
        pcie_max_width: u32 = 16,
        pcie_generation: u32 = 5,
        /// Whether each link is up.
        nvlinks: Vec<bool> = vec![],
        /// Positions. One of the two cards naming the other is enough.
        nvlink_peers: Vec<usize> = vec![],
        /// Cards with the same number share a switch.
        pcie_switch: Option<u32> = None,
        numa_node: u32 = 0,
        /// The first and last of the nearest CPUs.
        cpus: [usize; 2] = [0, 63],
        /// Present, even if empty, when MIG is on.
        mig: Option<Vec<Mig>> = None,
        accounting: bool = false,
        accounted: Vec<Accounted> = vec![],
        /// Functions that answer NOT_SUPPORTED.
        unsupported: Vec<String> = vec![],
        fault: Vec<Fault> = vec![],
    }
}

table! {
    /// A MIG instance. Indices run from 0 to 6 and may have gaps.
    Mig {
        index: usize = 0,
        uuid: Option<String> = None,
        name: String = "NVIDIA H100 80GB HBM3 MIG 1g.10gb".into(),
        memory_mib: u64 = 9984,
        processes: Vec<Process> = vec![],
    }
}

table! {
    /// A process on a card, listed for as long as it runs.
    Process {
        pid: u32 = 0,
        memory_mib: u64 = 512,
        /// Belongs to another pid namespace, so it is listed whatever `/proc` says.
        foreign: bool = false,
    }
}

table! {
    /// A record in the accounting buffer. Its process is running while `duration_ms` is 0.
    Accounted {
        pid: u32 = 0,
        utilization: u32 = 0,
        max_memory_mib: u64 = 0,
        /// Microseconds since the epoch.
        start_us: u64 = 0,
        duration_ms: u64 = 0,
    }
}

/// A compute mode, numbered as in `nvml.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Default = 0,
    ExclusiveThread = 1,
    Prohibited = 2,
    ExclusiveProcess = 3,
}

impl Description {
    pub fn with_cards(count: usize) -> Self {
        Self {
            gpu: vec![Gpu::default(); count],
            ..Self::default()
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let node: Self = toml::from_str(text)?;
        let faults = node
            .gpu
            .iter()
            .flat_map(|gpu| &gpu.fault)
            .chain(&node.fault);
        let unsupported = node.gpu.iter().flat_map(|gpu| &gpu.unsupported);
        for function in faults.flat_map(|fault| &fault.function).chain(unsupported) {
            let known = SYMBOLS.iter().any(|symbol| names(function, symbol));
            ensure!(known, "{function} is not a simulated function");
        }
        Ok(node)
    }

    /// Plays driver 470: no `_v3` process lists and no v2 memory call.
    pub fn use_driver_470(&mut self) {
        self.driver = "470.256.02".into();
        self.missing_symbols = vec![
            "nvmlDeviceGetComputeRunningProcesses_v3".into(),
            "nvmlDeviceGetGraphicsRunningProcesses_v3".into(),
            "nvmlDeviceGetMemoryInfo_v2".into(),
        ];
    }

    pub fn uuid(&self, position: usize) -> String {
        let given = self.gpu[position].uuid.clone();
        given.unwrap_or_else(|| derived_uuid("GPU", position, 0))
    }

    pub fn mig_uuid(&self, position: usize, index: usize) -> String {
        let given = self.gpu[position]
            .instance(index)
            .and_then(|mig| mig.uuid.clone());
        given.unwrap_or_else(|| derived_uuid("MIG", position, index + 1))
    }
}

/// Scrambled, as real ones are: code that confuses UUID order with index order must not pass.
fn derived_uuid(kind: &str, position: usize, instance: usize) -> String {
    let head = ((position * 8 + instance + 1) as u32).wrapping_mul(0x9e37_79b1);
    format!("{kind}-{head:08x}-51a0-4c3e-9d27-{instance:06x}{position:06x}")
}

impl Gpu {
    pub(crate) fn instance(&self, index: usize) -> Option<&Mig> {
        self.mig.iter().flatten().find(|mig| mig.index == index)
    }
}

impl Process {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.foreign
            || fs::read(format!("/proc/{}/stat", self.pid)).is_ok_and(|stat| {
                // The state follows the command name, which may itself hold parentheses.
                let after_name = stat.rsplit(|&byte| byte == b')').next();
                !matches!(after_name, Some([_, b'Z' | b'X', ..]))
            })
    }
}

impl Mode {
    /// Each at the index of its number.
    pub(crate) const ALL: [Self; 4] = [
        Self::Default,
        Self::ExclusiveThread,
        Self::Prohibited,
        Self::ExclusiveProcess,
    ];

    pub fn name(self) -> &'static str {
        [
            "default",
            "exclusive_thread",
            "prohibited",
            "exclusive_process",
        ][self as usize]
    }
}
