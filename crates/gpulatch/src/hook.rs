//! `gpu-prolog` and `gpu-epilog`: whatever happens, they end with a code that is safe for the queue.

use crate::{
    cli::{self, ConfigFlag},
    shelter,
};
use clap::{CommandFactory, FromArgMatches, Parser};
use gpu_core::{Config, Kind, Result, audit};
use gpu_sched::{ExitCodes, Hook, Scheduler, say};
use std::{
    ffi::OsString,
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// The scheduler that calls this hook
    #[arg(value_parser = Scheduler::ALL.map(Scheduler::name))]
    scheduler: String,
    /// The scheduler's own arguments, never read as options. For sge: $job_id $ja_task_id $job_owner
    args: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Prolog,
    Epilog,
}

pub fn prolog() -> ExitCode {
    run(Role::Prolog)
}

pub fn epilog() -> ExitCode {
    run(Role::Epilog)
}

pub fn command(role: Role) -> clap::Command {
    match role {
        Role::Prolog => Args::command()
            .name("gpu-prolog")
            .about("Lock GPUs for a job that is about to start"),
        Role::Epilog => Args::command()
            .name("gpu-epilog")
            .about("Free the GPUs of a job that has ended"),
    }
}

fn run(role: Role) -> ExitCode {
    let (scheduler, config, args) = parse(role);
    let mut hook = Hook {
        config: Ok(Config::default()),
        args,
        environment: std::env::vars_os().collect(),
    };
    // An epilog that fails would run a finished job again.
    let codes = if role == Role::Prolog {
        scheduler.exit_codes(&hook)
    } else {
        ExitCodes::always(0)
    };
    shelter::enter(codes.not_now);
    shelter::blame_limits_for_crashes(codes.never);

    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        hook.config = config.and_then(|flag| Config::load_or_last_good(flag.file.as_deref()));
        if role == Role::Prolog {
            scheduler.prolog(&hook)
        } else {
            scheduler.epilog(&hook)
        }
    }));
    let failure = match outcome {
        Ok(Ok(())) => {
            if let Err(broken) = &hook.config {
                audit::warn(&Config::default(), broken);
            }
            return ExitCode::SUCCESS;
        }
        Ok(Err(failure)) => shelter::blame_limits(failure),
        Err(_) => Kind::NotNow.because("internal error; please report it with the lines above"),
    };
    let what = if role == Role::Prolog {
        "refused"
    } else {
        "cannot release"
    };
    let job = hook
        .args
        .first()
        .cloned()
        .or_else(|| hook.variable("SLURM_JOB_ID"))
        .unwrap_or("-".into());
    say(&failure);
    audit::warn(
        &hook.config.unwrap_or_default(),
        format!("{what} scheduler={} job={job}: {failure}", scheduler.name()),
    );
    codes.of(failure.kind).into()
}

/// Only the words up to the scheduler's name are options: `--help` is a valid job name.
fn parse(role: Role) -> (Scheduler, Result<ConfigFlag>, Vec<String>) {
    let words: Vec<OsString> = std::env::args_os().collect();
    let rest = |from: usize| {
        words
            .iter()
            .skip(from)
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    };
    if let Some(scheduler) = scheduler_of_link(&cli::invoked_as()) {
        return (scheduler, Ok(ConfigFlag::default()), rest(1));
    }
    let named = (1..words.len())
        .filter(|&at| words[at - 1] != "--config")
        .find_map(|at| {
            Some((
                at,
                Scheduler::ALL
                    .into_iter()
                    .find(|scheduler| words[at] == scheduler.name())?,
            ))
        });
    if let Some((1, scheduler)) = named {
        return (scheduler, Ok(ConfigFlag::default()), rest(2));
    }
    let end = named.map_or(words.len(), |(at, _)| at + 1);
    let options = command(role)
        .try_get_matches_from(&words[..end])
        .and_then(|matches| Args::from_arg_matches(&matches));
    // A mistake in a scheduler's settings must end with one of its own codes, and not with 2.
    let scheduler = (named.map(|(_, scheduler)| scheduler)).or_else(Scheduler::calling);
    match (scheduler, options) {
        (Some(scheduler), Ok(args)) => (scheduler, Ok(args.config), rest(end)),
        (Some(scheduler), Err(error)) if error.use_stderr() => {
            let mistake = Kind::BadUsage.because(format!(
                "the hook's command line must begin: {} [--config FILE] {}",
                command(role).get_name(),
                scheduler.name()
            ));
            (scheduler, Err(mistake), rest(end))
        }
        (_, Err(error)) => error.exit(),
        (None, Ok(_)) => clap::Error::new(clap::error::ErrorKind::InvalidValue).exit(),
    }
}

/// `mom_priv/prologue`, `epilogue.parallel`, `slurm-prolog`, `condor-job-exit` and so on.
fn scheduler_of_link(name: &str) -> Option<Scheduler> {
    match name.split(['.', '-']).next()? {
        "prologue" | "epilogue" => Some(Scheduler::Torque),
        first => Scheduler::ALL
            .into_iter()
            .find(|scheduler| scheduler.name() == first && *scheduler != Scheduler::Sge),
    }
}
