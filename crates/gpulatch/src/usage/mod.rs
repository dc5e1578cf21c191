//! `gpulatch usage`: GPU hours, energy and idle share, summed from usage logs.

mod keys;
mod logs;
mod output;
mod reader;
mod record;
mod report;
mod tally;
#[cfg(test)]
mod tests;
mod totals;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anstream::{AutoStream, ColorChoice};
use anyhow::Context;

use report::Report;
use tally::{Batch, Tally};

/// Report GPU hours, energy and idle share
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Count only the time since then: a duration (7d) or a date in UTC (2026-01-31)
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<SystemTime>,
    /// Count only this user's claims
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// What each row stands for
    #[arg(long, value_enum, default_value_t = By::User)]
    by: By,
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Logs, or directories to search for them [default: this node's log and its rotations]
    #[arg(value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum By {
    User,
    Gpu,
    Job,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

/// Prints the report, and on stderr a warning for each log that was not read in full.
pub fn run(args: &Args, data_dir: &Path) -> anyhow::Result<()> {
    let report = gather(args, data_dir, &mut |warning| {
        gpu_sched::say(format!("warning: {warning}"));
    })?;
    let colour = AutoStream::choice(&io::stdout());
    match print(&report, args, colour, &mut io::stdout()) {
        // The reader, such as `head`, has all it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write the report"),
    }
}

fn gather(args: &Args, data_dir: &Path, warn: &mut dyn FnMut(String)) -> anyhow::Result<Report> {
    let logs = if args.paths.is_empty() {
        logs::of_this_node(data_dir)?
    } else {
        logs::under(&args.paths)?
    };
    if logs.is_empty() {
        warn(format!(
            "no usage log in {} yet; the first release starts one",
            data_dir.display()
        ));
    }
    let select = |batch: &mut Batch, record: &record::Record| {
        if args.user.as_ref().is_none_or(|user| *user == *record.user) {
            batch.add(record, args.by, args.since);
        }
    };
    let mut tally = Tally::default();
    for log in logs {
        reader::read(&log, &select, &mut tally, warn).with_context(|| logs::cannot_read(&log))?;
    }
    Ok(tally.finish(args.by, args.since))
}

fn print(
    report: &Report,
    args: &Args,
    colour: ColorChoice,
    out: &mut impl Write,
) -> io::Result<()> {
    match args.format {
        Format::Table => output::table(report, colour, out)?,
        Format::Json => output::json(report, out)?,
        Format::Csv => output::csv(report, out)?,
    }
    out.flush()
}

fn parse_since(text: &str) -> Result<SystemTime, &'static str> {
    let text = text.trim();
    if let Ok(age) = humantime::parse_duration(text) {
        let since = SystemTime::now().checked_sub(age);
        return Ok(since
            .unwrap_or(SystemTime::UNIX_EPOCH)
            .max(SystemTime::UNIX_EPOCH));
    }
    ["", ":00", " 00:00:00"]
        .iter()
        .find_map(|rest| record::parse_utc(&format!("{text}{rest}")))
        .ok_or("give a duration such as 7d or 12h, or a date in UTC such as 2026-01-31 or 2026-01-31T08:00:00Z")
}
