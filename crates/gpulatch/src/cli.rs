//! What all commands share: `--config`, exit codes and plain output.

use gpu_core::{Config, Failure, Kind, Result};
use gpu_sched::say;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(clap::Args, Default)]
pub struct ConfigFlag {
    /// Read this file instead of /etc/gpulatch/config.toml
    #[arg(long = "config", value_name = "FILE", global = true)]
    pub file: Option<PathBuf>,
}

impl ConfigFlag {
    pub fn load(&self) -> Result<Config> {
        Config::load(self.file.as_deref())
    }
}

/// The codes of sysexits.h.
pub fn exit_code(kind: Kind) -> u8 {
    match kind {
        Kind::BadUsage => 2,
        Kind::Never => 65,
        Kind::NoDriver => 69,
        Kind::NotNow => 75,
        Kind::NotPermitted => 77,
        Kind::BadSetup | Kind::OverLimit => 78,
    }
}

pub fn finish(outcome: Result<()>) -> ExitCode {
    outcome.map_or_else(|failure| fail(&failure), |()| ExitCode::SUCCESS)
}

pub fn fail(failure: &Failure) -> ExitCode {
    say(failure);
    exit_code(failure.kind).into()
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(unwritable)
}

pub fn unwritable(error: io::Error) -> Failure {
    Failure::io("write to", Path::new("standard output"), &error)
}

/// The name that this program was started under. A link's name can select a role.
pub fn invoked_as() -> String {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    program
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
