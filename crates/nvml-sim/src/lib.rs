//! A stateful stand-in for `libnvidia-ml.so.1`, shared between processes.
//!
//! A copy of the library answers from the directory that it lies in, and reads no environment
//! variable. [`Simulator::install`] prepares such a directory for several users; for one user it
//! is enough to copy `libnvml_sim.so` beside a node file.
//!
//! | Path | Holds |
//! |---|---|
//! | `node.toml` | The hardware and its faults. Replace it by rename; the next call sees the change |
//! | `modes/N` | The compute mode of the Nth `[[gpu]]`, once it has been set |
//! | `calls` | Call counters, kept only if the file exists |
//!
//! A mode is the target of a symbolic link, which is replaced atomically whatever the caller's
//! umask and file size limit. Nothing is locked, so a hung or killed caller holds nobody up.
//!
//! ```sh
//! readlink modes/0 || echo default
//! mkdir -p modes && ln -sfn exclusive_process modes/0   # or default, prohibited
//! ```
//!
//! # The node file
//!
//! Every key is optional, so a bare `[[gpu]]` line is a healthy, idle card. The keys are the fields
//! of [`Description`] and [`Gpu`]; an unknown key or function name is an error.
//!
//! ```toml
//! driver = "580.178.04"
//! fault = [{ effect = "hang", function = "nvmlInit" }]   # node-wide
//!
//! [[gpu]]
//!
//! [[gpu]]
//! name = "NVIDIA A100-SXM4-40GB"
//! memory_mib = 40960
//! processes = [{ pid = 4242, memory_mib = 900 }]
//! nvlink_peers = [0]
//!
//! [[gpu]]
//! mig = [{ index = 0 }, { index = 2, name = "MIG 2g.20gb", memory_mib = 19968 }]
//!
//! [[gpu]]
//! fault = [{ effect = "lost" }]                          # every call on this card
//! ```
//!
//! Any user may call a setter unless a [`Fault`] says otherwise.

mod description;
mod driver;
mod exports;
mod fault;
mod ffi;
mod readings;
mod simulator;

pub use description::{Accounted, Description, Gpu, Mig, Mode, Process};
pub use fault::{Effect, Fault};
pub use simulator::Simulator;
