//! `gpu-status`. It takes no lock and changes nothing.

mod json;
mod notes;
mod screen;

pub use json::claim as claim_json;

use crate::{
    cli::{self, ConfigFlag},
    desk,
};
use anstream::AutoStream;
use clap::Parser;
use gpu_core::{Cause, Claim, Detail, Failure, Gpu, Node, Result, Snapshot, Waiter};
use serde::Serialize;
use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

const REFRESH: Duration = Duration::from_secs(1);

/// Show every GPU, who has it, and why it is not free
#[derive(Parser)]
#[command(name = "gpu-status", version)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// Print JSON: with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Refresh every second
    #[arg(long)]
    watch: bool,
}

struct View<'n> {
    node: &'n Node,
    snapshot: Snapshot,
    waiters: Vec<Waiter>,
    /// If the driver gave no answer. The claims are shown all the same.
    failure: Option<Failure>,
}

/// A reason, or something to know about a claimed GPU.
#[derive(Serialize)]
#[serde(tag = "code", content = "text", rename_all = "snake_case")]
enum Remark {
    Pending(String),
    Stale(String),
    Idle(String),
    #[serde(untagged)]
    Reason {
        code: Cause,
        text: String,
    },
}

pub fn main() -> ExitCode {
    cli::finish(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let node = Node::read_only(desk::for_viewing(args.config.load()?));
    let mut surveyor = node.surveyor(Detail::Load);
    loop {
        let (snapshot, failure) = match surveyor.ask(node.config.nvml_timeout) {
            Ok(snapshot) => (snapshot, None),
            Err(failure) => (
                Snapshot {
                    records: node.ledger.records()?,
                    ..Snapshot::default()
                },
                Some(failure),
            ),
        };
        // An open driver would stand in the way of resetting a drained card.
        if snapshot.gpus.iter().any(|gpu| gpu.drain.is_some()) {
            surveyor.let_go();
        }
        let view = View {
            node: &node,
            snapshot,
            waiters: node.waiters()?,
            failure,
        };
        match show(&view, args) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.map_err(cli::unwritable)?,
        }
        match view.failure {
            failure if !args.watch => return failure.map_or(Ok(()), Err),
            failure => failure.iter().for_each(gpu_sched::say),
        }
        std::thread::sleep(REFRESH);
    }
}

fn show(view: &View, args: &Args) -> io::Result<()> {
    if args.json {
        return writeln!(io::stdout(), "{}", json::status(view));
    }
    let choice = AutoStream::choice(&io::stdout());
    let mut frame = AutoStream::new(Vec::new(), choice);
    screen::draw(view, &mut frame)?;
    let frame = frame.into_inner();
    let frame = String::from_utf8_lossy(&frame);
    let text = match (args.watch, io::stdout().is_terminal()) {
        (false, _) => frame.into_owned(),
        (true, false) => format!("{frame}\n"),
        // Each line is erased as it is redrawn. Clearing the whole screen would make it flicker.
        (true, true) => format!("\x1b[H\x1b[K{}\x1b[J", frame.replace('\n', "\n\x1b[K")),
    };
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}

impl View<'_> {
    fn granted(&self) -> impl Iterator<Item = &Claim> {
        self.snapshot
            .records
            .claims
            .iter()
            .filter(|claim| claim.granted)
    }

    fn owners<'a>(&'a self, gpu: &'a Gpu) -> impl Iterator<Item = &'a Claim> {
        gpu.owners.iter().filter_map(|id| self.snapshot.claim(id))
    }

    fn remarks(&self, gpu: &Gpu) -> Vec<Remark> {
        let on_claim =
            |claim: &Claim| match (claim.lapse(), self.node.idle_for(claim, &gpu.identity.uuid)) {
                (Some(why), _) => Some(Remark::Stale(format!(
                    "{why}: the next claim frees it once its processes have ended"
                ))),
                _ if !claim.granted => Some(Remark::Pending(format!(
                    "being claimed ({})",
                    claim.owner()
                ))),
                (_, Some(idle))
                    if idle >= self.node.config.idle_warning && gpu.load.utilization == Some(0) =>
                {
                    Some(Remark::Idle(format!(
                        "held but idle for {}",
                        notes::age(idle)
                    )))
                }
                _ => None,
            };
        let reasons = gpu
            .reasons(&self.node.config)
            .into_iter()
            .map(|reason| Remark::Reason {
                code: reason.code,
                text: reason.text,
            });
        reasons
            .chain(self.owners(gpu).filter_map(on_claim))
            .collect()
    }

    /// What is wrong that no listed GPU can stand for.
    fn problems(&self) -> Vec<String> {
        let Snapshot {
            nameless,
            damaged_inventory,
            records,
            ..
        } = &self.snapshot;
        let unseen = self.snapshot.unlisted(&self.node.config) - nameless.len();
        let unseen = (unseen > 0 && self.failure.is_none())
            .then(|| format!("{unseen} of expected_gpus cannot be found"));
        let damaged = records
            .damaged
            .iter()
            .map(|(_, failure)| failure.to_string());
        nameless
            .iter()
            .cloned()
            .chain(unseen)
            .chain(damaged_inventory.clone())
            .chain(damaged)
            .collect()
    }
}

impl Remark {
    fn text(&self) -> &str {
        match self {
            Self::Pending(text)
            | Self::Stale(text)
            | Self::Idle(text)
            | Self::Reason { text, .. } => text,
        }
    }
}
