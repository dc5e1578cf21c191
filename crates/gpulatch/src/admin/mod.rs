//! `gpulatch`: administration, and delivery of variables inside a job.

mod cards;
mod doctor;
mod removal;
mod report;
mod service;
mod setup;

use crate::{
    claim,
    cli::{self, ConfigFlag},
    health,
    hook::{self, Role},
    in_job, release, sensor, status, usage,
};
use clap::{CommandFactory, Parser, Subcommand};
use gpu_core::{Kind, Result};
use std::process::ExitCode;

/// Set up, check and look after a gpulatch node
#[derive(Parser)]
#[command(name = "gpulatch", version)]
struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what it takes to hook gpulatch into a scheduler, and with --apply do it
    Setup(setup::Args),
    /// Check the installation, and say how to fix each problem. Exits 1 if there is one
    Doctor(doctor::Args),
    /// Withhold GPUs from new claims. Running jobs finish, and the drain outlives a reboot
    Drain {
        #[command(flatten)]
        gpus: service::Which,
        /// Why, for gpu-status to show
        #[arg(long, value_name = "TEXT", default_value = "no reason given")]
        reason: String,
    },
    /// Return drained GPUs to service, and dismiss the Xids that withhold them
    Resume(service::Which),
    /// Drop cards that were removed for good
    Forget(service::Which),
    /// Report GPU hours, energy and idle share
    Usage(usage::Args),
    /// Print the variables of the job that this shell runs in, for eval
    Env(in_job::EnvArgs),
    /// Set a job's variables and execute it. The scheduler runs this as its starter
    Start(in_job::StartArgs),
    /// Print shell completions
    Completions {
        shell: clap_complete::Shell,
        /// Only for this command [default: all of them]
        command: Option<String>,
    },
}

pub fn main() -> ExitCode {
    in_job::as_starter()
        .unwrap_or_else(|| run(Args::parse()).unwrap_or_else(|failure| cli::fail(&failure)))
}

fn run(Args { config, command }: Args) -> Result<ExitCode> {
    match command {
        Command::Setup(args) => setup::run(&config, &args),
        Command::Doctor(args) => return doctor::run(&config, &args),
        Command::Drain { gpus, reason } => service::drain(config.load()?, &gpus, &reason),
        Command::Resume(gpus) => service::resume(config.load()?, &gpus),
        Command::Forget(gpus) => service::forget(config.load()?, &gpus),
        Command::Usage(args) => {
            let data_dir = crate::desk::for_viewing(config.load()?).data_dir;
            usage::run(&args, &data_dir)
                .map_err(|error| Kind::BadUsage.because(format!("{error:#}")))
        }
        Command::Env(args) => in_job::env(&config, &args),
        Command::Start(_) => Err(Kind::BadUsage.because("start needs the job to run")),
        Command::Completions { shell, command } => completions(shell, command.as_deref()),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Every command that people type.
pub fn commands() -> Vec<clap::Command> {
    vec![
        Args::command(),
        claim::Args::command(),
        release::Args::command(),
        status::Args::command(),
        sensor::Args::command(),
        health::Args::command(),
        hook::command(Role::Prolog),
        hook::command(Role::Epilog),
    ]
}

fn completions(shell: clap_complete::Shell, only: Option<&str>) -> Result<()> {
    let mut script = Vec::new();
    for mut command in commands()
        .into_iter()
        .filter(|command| only.is_none_or(|name| name == command.get_name()))
    {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    if script.is_empty() {
        let names = gpu_core::text::list(commands().iter().map(clap::Command::get_name));
        return Err(Kind::BadUsage.because(format!("no such command; choose one of {names}")));
    }
    cli::print(&String::from_utf8_lossy(&script))
}
