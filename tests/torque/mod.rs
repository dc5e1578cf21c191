//! TORQUE, replayed: the calls that a real mom made, with real processes in the mom's place.

mod callers;
mod cycle;
mod mom;
mod recording;
mod refusals;
mod starter;

pub use mom::{Job, Mom};
pub use recording::Recording;
