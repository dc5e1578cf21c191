//! `gpu-claim`.

mod command;

use crate::{
    cli::{self, ConfigFlag},
    desk::Desk,
    shell::Shell,
    status,
};
use clap::{
    Parser, ValueEnum,
    error::{ContextKind, ContextValue, ErrorKind},
};
use gpu_core::{Claim, Failure, Kind, Result, Selector, parse_duration};
use gpu_sched::{helper::ManualClaim, say};
use std::{ffi::OsString, io::IsTerminal, process::ExitCode, time::Duration};

/// Claim GPUs by hand: while a command runs, or for a shell until gpu-release
#[derive(Parser)]
#[command(
    name = "gpu-claim",
    version,
    after_help = "Examples:\n  gpu-claim -n 2 -- python train.py\n  eval \"$(gpu-claim --for 2h)\""
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// How many GPUs [default: 1, or as many as --gpu names]
    #[arg(short = 'n', value_name = "N", value_parser = count, allow_negative_numbers = true)]
    count: Option<usize>,
    /// Take this GPU. With a smaller -n, choose among those named
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',', value_parser = selector)]
    gpu: Vec<Selector>,
    /// Take only GPUs with at least this much memory, such as 40GiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    min_memory: Option<u64>,
    /// Take only GPUs whose name contains this, such as A100
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// Keep the default compute mode, so that several processes can use each GPU
    #[arg(long)]
    multi_process: bool,
    /// Wait in line until the GPUs are free, or for DURATION at most
    #[arg(long, value_name = "DURATION", require_equals = true, value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
    /// Expire after this long, but never under a running process [default for eval: 8h]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    /// The syntax of the lines that are printed for eval
    #[arg(long, value_enum, default_value_t)]
    shell: Shell,
    /// Print the claim as JSON instead
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// The command to run with the GPUs
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|mut error| {
        if error.kind() == ErrorKind::UnknownArgument {
            let tip = "a command goes after --, and a limit for --wait after =, as in --wait=10m";
            error.insert(
                ContextKind::Suggested,
                ContextValue::StyledStrs(vec![tip.into()]),
            );
        }
        if error.use_stderr()
            && let Some(shell) = shell_despite_bad_usage()
        {
            let _ = cli::print(&shell.refusal(cli::exit_code(Kind::BadUsage)));
        }
        error.exit()
    });
    let outcome = args.asked().and_then(|asked| {
        let desk = Desk::find(&args.config)?;
        match args.command.split_first() {
            Some((program, arguments)) => command::run(&desk, &asked, program, arguments),
            None => args
                .claim_for_shell(&desk, &asked)
                .map(|()| ExitCode::SUCCESS),
        }
    });
    outcome.unwrap_or_else(|failure| {
        if args.command.is_empty() && !args.json && !std::io::stdout().is_terminal() {
            let _ = cli::print(&args.shell.refusal(cli::exit_code(failure.kind)));
        }
        cli::fail(&failure)
    })
}

impl Args {
    fn asked(&self) -> Result<ManualClaim> {
        // `gpu-claim -- "$@"` with no arguments must not leave a claim for eight hours.
        if self.command.is_empty() && std::env::args_os().any(|word| word == "--") {
            return Err(Kind::BadUsage.because("no command follows --"));
        }
        let mut among = self.gpu.clone();
        among.sort();
        among.dedup();
        let count = self.count.unwrap_or(among.len().max(1));
        if !among.is_empty() && count > among.len() {
            return Err(Kind::BadUsage.because(format!(
                "-n {count} is more than the {} named with --gpu; name more, or leave out -n",
                among.len()
            )));
        }
        Ok(ManualClaim {
            count,
            among,
            min_memory: self.min_memory,
            model: self.model.clone(),
            multi_process: self.multi_process,
            wait: self
                .wait
                .map_or(Duration::ZERO, |limit| limit.unwrap_or(Duration::MAX)),
            lifetime: self.lifetime,
            for_command: !self.command.is_empty(),
        })
    }

    fn claim_for_shell(&self, desk: &Desk, asked: &ManualClaim) -> Result<()> {
        let claim = desk.claim(asked, progress(), |claim| {
            cli::print(&if self.json {
                format!("{}\n", status::claim_json(claim))
            } else {
                self.shell.exports(&variables(claim))
            })
        })?;
        if self.json {
            return Ok(());
        }
        let end = format!("end it with: gpu-release {}", claim.id);
        if output_is_discarded() {
            say(format!("claimed, but standard output leads nowhere; {end}"));
        } else if std::io::stdout().is_terminal() {
            say(format!(
                "claimed; paste the lines above to use it, and {end}"
            ));
        }
        // The shell is about to forget the only id that a bare gpu-release would end.
        let earlier = std::env::var("GPULATCH_CLAIM").unwrap_or_default();
        if desk.records().is_ok_and(|records| {
            records
                .claims
                .iter()
                .any(|claim| claim.id.as_str() == earlier && claim.holders.is_empty())
        }) {
            say(format!(
                "your earlier claim is still held; end it with: gpu-release {earlier}"
            ));
        }
        Ok(())
    }
}

/// Also true if it was closed: Rust's runtime has then opened /dev/null in its place.
fn output_is_discarded() -> bool {
    std::fs::read_link("/proc/self/fd/1").is_ok_and(|file| file.as_os_str() == "/dev/null")
}

fn variables(claim: &Claim) -> Vec<(&'static str, String)> {
    // A thread count that came with an earlier claim's CPU list was not the user's own choice.
    let earlier_share = std::env::var("GPULATCH_CPUS")
        .ok()
        .and_then(|list| gpu_core::cpu_share::parse_list(&list));
    let own_threads = std::env::var("OMP_NUM_THREADS")
        .is_ok_and(|threads| earlier_share.is_none_or(|cpus| cpus.len().to_string() != threads));
    claim.variables(|name| name == "OMP_NUM_THREADS" && own_threads)
}

/// Says where the claim stands whenever that changes.
fn progress() -> impl FnMut(&Failure, usize) {
    let mut said = String::new();
    move |why, place| {
        let line = format!("waiting, place {place} in line: {why}");
        if line != said {
            say(&line);
            said = line;
        }
    }
}

/// `eval` must fail on a mistyped option too. `None` if the output is not meant for a shell.
fn shell_despite_bad_usage() -> Option<Shell> {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    if std::io::stdout().is_terminal() || words.iter().any(|word| word == "--" || word == "--json")
    {
        return None;
    }
    let named = words
        .iter()
        .flat_map(|word| word.split('='))
        .skip_while(|&word| word != "--shell")
        .nth(1);
    Some(
        named
            .and_then(|name| Shell::from_str(name, false).ok())
            .unwrap_or_default(),
    )
}

fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or("give a whole number of GPUs, from 1 up")
}

fn selector(text: &str) -> Result<Selector, String> {
    text.trim().parse()
}

fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    // A bare 40 would be 40 bytes, which every card has.
    let size = text
        .parse::<bytesize::ByteSize>()
        .ok()
        .filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| size.0)
        .ok_or("give a size with its unit, such as 40GiB")
}
