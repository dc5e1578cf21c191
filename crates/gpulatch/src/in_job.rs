//! `gpulatch start` and `gpulatch env`: delivery of variables inside a job. Both run as its owner.

use crate::{
    cli::{self, ConfigFlag},
    shell::Shell,
};
use gpu_core::{Config, Result};
use gpu_sched::{Scheduler, say};
use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct StartArgs {
    /// What the scheduler wants run, never read as options
    #[arg(value_name = "WORD", required = true)]
    words: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct EnvArgs {
    /// The syntax of the lines
    #[arg(long, value_enum, default_value_t)]
    shell: Shell,
}

/// `Some` if this run is a starter's, whose words must never be parsed as options.
pub fn as_starter() -> Option<ExitCode> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    // Grid Engine names the starter as it would a login shell, with a dash in front.
    let is_link = cli::invoked_as().trim_start_matches('-') == "start";
    let (file, job) = match &words[..] {
        job if is_link => (None, job),
        [start, job @ ..] if start == "start" => (None, job),
        [flag, file, start, job @ ..] if flag == "--config" && start == "start" => {
            (Some(file.as_os_str()), job)
        }
        [flag, start, job @ ..] if start == "start" => {
            let file = flag.as_bytes().strip_prefix(b"--config=")?;
            (Some(OsStrExt::from_bytes(file)), job)
        }
        _ => return None,
    };
    // No scheduler starts a job with this word, so it is a person asking.
    if !is_link && (job.is_empty() || job == ["--help"] || job == ["-h"]) {
        return None;
    }
    Some(start(file.map(Path::new), job))
}

/// Returns only if the job could not be started, with a shell's codes if it could not be found.
fn start(config: Option<&Path>, words: &[OsString]) -> ExitCode {
    let mut job = match Scheduler::start(Config::load_or_last_good(config), words) {
        Ok(job) => job,
        Err(failure) => return cli::fail(&failure),
    };
    let error = job.exec();
    say(format!(
        "cannot run {}: {error}",
        job.get_program().display()
    ));
    ExitCode::from(match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    })
}

pub fn env(config: &ConfigFlag, args: &EnvArgs) -> Result<()> {
    let config = Config::load_or_last_good(config.file.as_deref())?;
    cli::print(&args.shell.exports(&gpu_sched::login_variables(config)?))
}
