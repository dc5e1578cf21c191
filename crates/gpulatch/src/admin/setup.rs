//! `gpulatch setup`: shows, makes and undoes a scheduler's plan.

use super::{cards, report};
use crate::cli::ConfigFlag;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpu_core::{Config, Detail, Kind, Node, Result, text, trust};
use gpu_sched::{
    Scheduler,
    setup::{Host, Plan},
};

#[derive(clap::Args)]
pub struct Args {
    /// The scheduler that runs jobs on this host
    #[arg(value_parser = scheduler())]
    scheduler: Scheduler,
    /// Make the changes, instead of only showing them
    #[arg(long)]
    apply: bool,
    /// Take back what --apply changed
    #[arg(long, conflicts_with = "apply")]
    undo: bool,
}

fn scheduler() -> impl TypedValueParser<Value = Scheduler> {
    PossibleValuesParser::new(Scheduler::ALL.map(Scheduler::name)).try_map(|name| {
        let mut all = Scheduler::ALL.into_iter();
        all.find(|scheduler| scheduler.name() == name)
            .ok_or("no such scheduler")
    })
}

pub fn run(flag: &ConfigFlag, args: &Args) -> Result<()> {
    let (config, scheduler) = (flag.load()?, args.scheduler);
    if (args.apply || args.undo) && !trust::is_root() {
        return Err(Kind::NotPermitted.because("this needs root"));
    }
    if args.undo {
        return undo(&Node::open(config)?, scheduler);
    }

    let plan = plan(&config, flag, scheduler)?;
    for warning in &plan.warnings {
        report::problem("warning", warning)?;
    }
    for obstacle in &plan.obstacles {
        report::problem("problem", obstacle)?;
    }
    if !plan.obstacles.is_empty() {
        return Err(Kind::BadSetup
            .because("nothing was changed; fix the problems above, and run setup again"));
    }
    if plan.changes.is_empty() {
        return report::line("Nothing to change.");
    }
    for note in &plan.notes {
        report::line(&format!("note: {note}"))?;
    }
    let node = args.apply.then(|| Node::open(config)).transpose()?;
    for change in &plan.changes {
        change
            .lines()
            .iter()
            .try_for_each(|line| report::line(line))?;
        node.iter()
            .try_for_each(|node| scheduler.apply(node, change))?;
    }
    match node {
        Some(_) => finish(scheduler),
        None => report::line("Nothing was changed. To make these changes, add --apply."),
    }
}

fn plan(config: &Config, flag: &ConfigFlag, scheduler: Scheduler) -> Result<Plan> {
    let survey = Node::read_only(config.clone()).survey(Detail::Occupancy);
    // Only Grid Engine is told the number of cards. The others may be set up on a head node.
    let snapshot = match survey {
        Err(failure) if scheduler == Scheduler::Sge => return Err(failure),
        other => other.ok(),
    };
    let host = Host::new(config, flag.file.as_deref())?;
    let mut plan = scheduler.plan(&host, snapshot.as_ref())?;
    plan.warnings
        .extend(snapshot.iter().flat_map(|now| cards::modes(config, now)));
    Ok(plan)
}

fn undo(node: &Node, scheduler: Scheduler) -> Result<()> {
    let mut claims = node.ledger.granted()?;
    claims.retain(|claim| claim.scheduler == scheduler.name() && claim.lapse().is_none());
    if !claims.is_empty() {
        let jobs = text::list(claims.iter().filter_map(|claim| claim.job.as_ref()));
        return Err(Kind::NotNow.because(format!(
            "jobs still hold GPUs here ({jobs}); keep new jobs off this host, and try again once they have ended"
        )));
    }
    let mut undone = false;
    while let Some(outcome) = scheduler.undo_one(node)? {
        report::line(&outcome)?;
        undone = true;
    }
    match undone {
        true => finish(scheduler),
        false => report::line("Nothing to undo."),
    }
}

fn finish(scheduler: Scheduler) -> Result<()> {
    match scheduler.last_step() {
        Some(step) => report::line(&format!("Done. For it to take effect, {step}")),
        None => report::line("Done."),
    }
}
