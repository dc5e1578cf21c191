//! Tests that need root. `scripts/test` leaves them out, and says so, for anyone else.

mod condor;
mod health;
mod machine;
mod promises;
mod setup;
mod sge;
mod slurm;
mod torque;
mod users;
