//! The commands. Each binary is one call into this library.

mod admin;
mod claim;
mod cli;
mod desk;
mod health;
mod helper;
mod hook;
mod in_job;
mod manual;
mod release;
mod sensor;
mod shell;
mod shelter;
mod status;
mod table;
mod usage;

#[doc(hidden)]
pub use admin::commands;
pub use admin::main as gpulatch;
pub use claim::main as gpu_claim;
pub use health::main as gpu_health;
pub use helper::main as helper;
pub use hook::{epilog as gpu_epilog, prolog as gpu_prolog};
pub use release::main as gpu_release;
pub use sensor::main as gpu_sensor;
pub use status::main as gpu_status;
