//! Jobs on a real Grid Engine, with simulated GPUs.

mod cell;
mod counting;
mod cycle;
mod logins;
mod placement;
mod recovery;
mod starter;
mod survival;
mod tasks;
mod usage;
mod wrappers;
