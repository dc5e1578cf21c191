//! Devices, the ledger of claims, placement and health. Knows no scheduler.

pub mod cpu_share;
pub mod kernel_log;
pub mod pci;
pub mod placement;
pub mod text;
pub mod usage_log;
