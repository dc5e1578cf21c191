//! TORQUE, 2.5 to 6.1.
//!
//! On a job's first node the prologue claims. On the others, its sisters, no hook is told which GPUs
//! the job has, so each task's starter asks the root helper. Everywhere it is the starter that
//! delivers the variables: a job's environment is built before its prologue runs.

mod assignment;
mod hooks;
mod job_file;
mod resources;
mod sister;
mod starter;

pub(crate) use hooks::{EXIT_CODES, epilog, prolog};
pub use resources::GpuRequest;
pub(crate) use sister::claim_for_job;
pub(crate) use starter::{is_privileged_starter, is_starting, start};

use gpu_core::Process;

/// As in `13[1].server.example.org`. One is safe as a file's name.
fn is_job_id(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit()) && !text.contains('/')
}

/// Nearest first. Only for a hook, all of whose ancestors are root's.
fn moms_above(process: Process) -> impl Iterator<Item = Process> {
    let lineage = process.lineage();
    lineage.filter_map(|above| above.name.starts_with("pbs_mom").then_some(above.process))
}

fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
