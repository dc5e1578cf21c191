//! The commands. Each binary is one call into this library.

pub mod table;
pub mod usage;
