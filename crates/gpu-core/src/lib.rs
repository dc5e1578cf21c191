//! Devices, the ledger of claims, placement and health. Knows no scheduler.
//!
//! Start at [`Node`]: `claim` and `release` are the main job, and `reconcile` is what makes a kill
//! at any point harmless. docs/architecture.md gives the reasons. This crate serves the gpulatch
//! commands, and is no interface of its own.

pub mod audit;
mod cards;
mod claim;
mod config;
mod console;
pub mod cpu_share;
mod devices;
mod eviction;
mod failure;
mod gpu;
pub mod health;
mod inventory;
mod journal;
pub mod kernel_log;
mod ledger;
mod meter;
mod node;
mod pci;
mod pidfd;
pub mod placement;
mod process;
mod reconcile;
mod release;
mod snapshot;
mod store;
mod survey;
pub mod text;
pub mod trust;
pub mod usage_log;
mod withheld;
mod worker;
mod xids;

pub use claim::{Request, Waiter, Wanted};
pub use config::{
    Config, ConsolePolicy, SYSTEM_CONFIG, Unrequested, VisibleDevices, parse_duration,
};
pub use devices::{GpuProcess, Load, Vitals};
pub use failure::{Failure, Kind, Result};
pub use gpu::{GpuUuid, Identity, Mode, Selector};
pub use kernel_log::Xid;
pub use ledger::{Claim, ClaimId, Evidence, Holder, MANUAL, Mark, NO_GPUS, Records};
pub use node::Node;
pub use pci::PciAddress;
pub use process::{Process, ProcessInfo, user_name};
pub use release::Released;
pub use snapshot::{Cause, Display, Gpu, Reason, Snapshot, State};
pub use store::Shelf;
pub use survey::Detail;
pub use text::printable;
pub use usage_log::UsageRecord;
pub use withheld::Drain;
pub use worker::Worker;
