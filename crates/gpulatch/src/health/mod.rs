//! `gpu-health`.

mod formats;
mod prometheus;

use crate::{
    cli::{self, ConfigFlag},
    desk, sensor,
};
use clap::{Parser, ValueEnum};
use gpu_core::{
    Config, Kind, Result,
    health::{Checkup, Finding, Severity},
};
use gpu_sched::{report::torque, say};
use std::process::ExitCode;

/// Check the GPUs of this node
#[derive(Parser)]
#[command(
    name = "gpu-health",
    version,
    after_help = "Exit status: 0 fine, 1 warning, 2 critical, 3 unknown or bad usage."
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// Put idle cards that have no claim in the idle mode
    #[arg(long)]
    repair: bool,
    /// Print only if a finding has appeared, changed or cleared since the last quiet run
    #[arg(long)]
    quiet: bool,
    /// [default: text]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// For $node_check_script: ERROR only if no card is usable
    Torque,
    Prometheus,
}

/// Numbered as monitoring plugins exit.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    Unknown = 3,
}

struct Report<'r> {
    checkup: &'r Checkup,
    config: &'r Config,
    cleared: &'r [Finding],
}

pub fn main() -> ExitCode {
    let status = match Args::try_parse() {
        Ok(args) => run(&args),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let _ = error.print();
            Status::Unknown
        }
    };
    (status as u8).into()
}

fn run(args: &Args) -> Status {
    let by_link = (cli::invoked_as() == "torque-node-check").then_some(Format::Torque);
    let format = args.format.or(by_link).unwrap_or(Format::Text);
    check(args, format).unwrap_or_else(|failure| {
        // The run that this one overlaps tells cron whatever there is to tell.
        let is_told = args.quiet && failure.kind == Kind::NotNow;
        if !is_told && cli::print(&formats::unknown(format, &failure)).is_err() {
            say(failure);
        }
        Status::Unknown
    })
}

fn check(args: &Args, format: Format) -> Result<Status> {
    // The mom runs its check one at a time, and needs an answer despite cron and despite a typo.
    let for_mom = format == Format::Torque;
    let config = match for_mom {
        true => torque::for_mom(Config::load_or_last_good(args.config.file.as_deref())?),
        false => args.config.load()?,
    };
    if args.repair && !desk::can_write_state(&config) {
        return Err(Kind::NotPermitted.because("--repair needs root"));
    }
    let node = sensor::open_node(config)?;
    let _alone = (!for_mom)
        .then(|| node.exclude_other_checks())
        .transpose()?;
    if desk::can_write_state(&node.config) {
        gpu_sched::release_ended_jobs(&node);
    }
    let checkup = node.check_health(args.repair)?;
    let mut report = Report {
        checkup: &checkup,
        config: &node.config,
        cleared: &[],
    };
    let status = report.status();
    if !args.quiet {
        return cli::print(&report.render(format)).and(Ok(status));
    }
    let news = node.news_in(&checkup);
    if news.any {
        report.cleared = &news.cleared;
        cli::print(&report.render(format))?;
        // The verdict stands, and is merely mailed again.
        node.mark_reported(&news).unwrap_or_else(say);
    }
    Ok(status)
}

impl Report<'_> {
    fn status(&self) -> Status {
        let findings = self.checkup.findings.iter();
        match findings.map(|finding| finding.code.severity()).max() {
            None => Status::Ok,
            Some(Severity::Warning) => Status::Warning,
            Some(Severity::Critical) => Status::Critical,
        }
    }
}

impl Status {
    fn name(self) -> &'static str {
        ["OK", "WARNING", "CRITICAL", "UNKNOWN"][self as usize]
    }
}
