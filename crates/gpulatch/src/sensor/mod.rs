//! `gpu-sensor`. Whatever goes wrong, it answers in the scheduler's format, with nothing free.

mod probe;
mod requests;
mod resident;

use crate::cli::{self, ConfigFlag};
use clap::{Parser, ValueEnum};
use gpu_core::{Config, ProcessInfo, Result, Snapshot};
use gpu_sched::{
    report::{condor, torque},
    say,
};
pub use probe::open_node;
use probe::{Probe, Site};
use std::{process::ExitCode, time::SystemTime};

/// Tell the scheduler which GPUs are there and free
#[derive(Parser)]
#[command(name = "gpu-sensor", version)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// Whom to answer [default: sge, or what the name of a link to this program says]
    #[arg(value_name = "SCHEDULER")]
    role: Option<Role>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    /// Grid Engine's load sensor: a report for each line of input, until `quit`
    Sge,
    /// The number of free GPUs, as a dynamic resource
    Torque,
    /// Startd cron ads
    Condor,
    /// The machine resource inventory
    CondorInventory,
}

pub fn main() -> ExitCode {
    let Args { config, role } = Args::parse();
    let load = || Config::load_or_last_good(config.file.as_deref());
    match role.or_else(role_of_link).unwrap_or(Role::Sge) {
        Role::Sge => resident::serve(&config),
        Role::Torque => report_once(load().map(torque::for_mom), torque::report),
        Role::Condor => report_once(load(), |snapshot, config| {
            condor::ads(snapshot, config, SystemTime::now())
        }),
        Role::CondorInventory => report_once(load(), |snapshot, _| condor::inventory(snapshot)),
    }
}

/// Startd cron puts its job's name in argv[0], but the kernel names the process after the link.
fn role_of_link() -> Option<Role> {
    let named = |link: String| Role::from_str(link.trim_end_matches("-sensor"), false).ok();
    named(cli::invoked_as()).or_else(|| named(ProcessInfo::of(std::process::id())?.name))
}

fn report_once(loaded: Result<Config>, report: fn(&Snapshot, &Config) -> String) -> ExitCode {
    let site = Site::open(loaded, &Config::default());
    let (snapshot, failure) = Probe::new(&site).look();
    failure.iter().for_each(say);
    cli::finish(cli::print(&report(&snapshot, site.config())))
}
