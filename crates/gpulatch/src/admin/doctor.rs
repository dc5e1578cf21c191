//! `gpulatch doctor`: checks an installation, and changes nothing.

use super::{cards, removal, report};
use crate::cli::ConfigFlag;
use gpu_core::{Config, Detail, Failure, Node, Result, Snapshot, trust};
use gpu_sched::{
    Scheduler,
    setup::{Host, Problem, sudo_permits},
};
use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const SUDOERS: &str = "/etc/sudoers.d/gpulatch";
const GROUP: &str = "gpulatch";

#[derive(clap::Args)]
pub struct Args {
    /// Check only that nothing would miss gpulatch if it were removed
    #[arg(long)]
    removal: bool,
}

#[derive(Default)]
struct Checklist {
    problems: usize,
}

impl Checklist {
    fn check(&mut self, subject: &str, problems: impl IntoIterator<Item = Problem>) -> Result<()> {
        let before = self.problems;
        for problem in problems {
            report::problem("problem", &problem)?;
            self.problems += 1;
        }
        match self.problems == before {
            true => report::line(&format!("ok: {subject}")),
            false => Ok(()),
        }
    }
}

pub fn run(flag: &ConfigFlag, args: &Args) -> Result<ExitCode> {
    let mut list = Checklist::default();
    if args.removal {
        let config = Config::load_or_last_good(flag.file.as_deref()).unwrap_or_default();
        list.check(
            "nothing needs gpulatch",
            removal::obstacles(&Node::read_only(config)),
        )?;
    } else {
        examine(&mut list, flag)?;
    }
    Ok(u8::from(list.problems > 0).into())
}

fn examine(list: &mut Checklist, flag: &ConfigFlag) -> Result<()> {
    let loaded = flag.load();
    let broken = loaded
        .as_ref()
        .err()
        .map(|failure| match failure.message.contains(", line ") {
            true => Problem::new(
                failure,
                "correct that line; man 5 gpulatch.toml lists the keys",
            ),
            false => with_remedy(failure, "make the file readable"),
        });
    list.check("configuration", broken)?;
    // Every other check depends on it.
    let Ok(config) = loaded else { return Ok(()) };

    let host = Host::new(&config, flag.file.as_deref())?;
    if trust::is_root() {
        list.check("file ownership", ownership(&config, &host))?;
    } else {
        report::line("skipped: file ownership and the sudoers rules, which only root can check")?;
    }
    let node = Node::read_only(config.clone());
    let survey = node.survey(Detail::Health);
    list.check("driver", driver(&survey))?;
    if let Ok(snapshot) = &survey {
        list.check("persistence mode", cards::persistence(snapshot))?;
        list.check("compute modes", cards::modes(&config, snapshot))?;
    }
    list.check("root helper", helper(&config, &host))?;
    for scheduler in Scheduler::ALL
        .into_iter()
        .filter(|scheduler| scheduler.is_present(&node))
    {
        list.check(
            scheduler.name(),
            scheduler_view(scheduler, &host, survey.as_ref().ok()),
        )?;
    }
    Ok(())
}

/// A failure's message ends in its remedy, if it has one: "cause; remedy" or "cause (chmod ...)".
pub(super) fn with_remedy(failure: &Failure, otherwise: &str) -> Problem {
    let message = &failure.message;
    let command = message
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(" ("));
    let parts = command.filter(|(_, fix)| fix.starts_with("chmod ") || fix.starts_with("chown "));
    let (what, fix) = parts
        .or(message.rsplit_once("; "))
        .unwrap_or((message, otherwise));
    Problem::new(what, fix)
}

fn ownership(config: &Config, host: &Host) -> Vec<Problem> {
    let programs = [
        "gpu-prolog",
        "gpu-epilog",
        "gpu-sensor",
        "gpu-health",
        "gpulatch",
    ];
    let others = [
        &config.state_dir,
        &config.data_dir,
        &config.helper,
        Path::new(SUDOERS),
    ];
    let paths = programs
        .map(|name| host.program(name).into())
        .into_iter()
        .chain(others.map(PathBuf::from));
    let failures = paths
        .filter(|path: &PathBuf| path.exists())
        .filter_map(|path| trust::require_root_only(&path).err());
    let mut problems: Vec<_> = failures
        .map(|failure| with_remedy(&failure, "check its owner and mode"))
        .collect();
    // One directory can spoil every file in it.
    problems.dedup_by(|one, other| one.fix == other.fix);
    problems
}

fn driver(survey: &Result<Snapshot>) -> Option<Problem> {
    match survey {
        Err(failure) => Some(with_remedy(
            failure,
            "see what nvidia-smi and the kernel log say",
        )),
        Ok(snapshot) => {
            let unread = snapshot.gpus.iter().filter(|gpu| gpu.is_unread()).count()
                + snapshot.nameless.len();
            if unread > 0 {
                Some(Problem::new(
                    format!("the driver cannot read {unread} of the cards"),
                    "gpu-health says which, and what to do",
                ))
            } else {
                let none = Problem::new(
                    "the driver lists no GPU",
                    "see what lspci and the kernel log say",
                );
                snapshot.gpus.is_empty().then_some(none)
            }
        }
    }
}

fn helper(config: &Config, host: &Host) -> Option<Problem> {
    let path = config.helper.display();
    let built = host.program("gpulatch-helper");
    let install = match Path::new(&built).exists() {
        true => format!("install -D {built} {path}"),
        false => "reinstall the package".into(),
    };
    if !config.helper.exists() {
        return Some(Problem::new(
            format!("there is no {path}, so only root can claim by hand"),
            install,
        ));
    }
    if trust::require_root_only(&config.helper).is_err() {
        return Some(Problem::new(
            format!("others than root can replace {path}"),
            "correct its ownership, as above",
        ));
    }
    let said = Command::new(&config.helper)
        .arg("--version")
        .output()
        .map(|ended| ended.stdout);
    if !said.is_ok_and(|said| {
        said.trim_ascii()
            .ends_with(concat!(" ", env!("CARGO_PKG_VERSION")).as_bytes())
    }) {
        return Some(Problem::new(
            format!("{path} does not run, or is of another version"),
            install,
        ));
    }
    let Ok(Some(group)) = nix::unistd::Group::from_name(GROUP) else {
        let what = format!("there is no group {GROUP}, for those who may claim by hand");
        return Some(Problem::new(what, format!("groupadd --system {GROUP}")));
    };
    let member = group.mem.first().filter(|_| trust::is_root())?;
    (!sudo_permits(config, member, "manual")).then(|| Problem::new(
        format!("{member} is in the group {GROUP}, but sudo does not let them run {path}"),
        format!("install sudo, and give {SUDOERS} the line: %{GROUP} ALL=(root) NOPASSWD: {path} manual"),
    ))
}

fn scheduler_view(scheduler: Scheduler, host: &Host, snapshot: Option<&Snapshot>) -> Vec<Problem> {
    let plan = match scheduler.plan(host, snapshot) {
        Ok(plan) => plan,
        Err(failure) => return vec![with_remedy(&failure, "check that the scheduler is up")],
    };
    let fix = format!("gpulatch setup {} --apply", scheduler.name());
    let complaints = plan
        .complaints()
        .into_iter()
        .map(|what| Problem::new(what, &fix));
    complaints
        .chain(plan.obstacles)
        .chain(plan.warnings)
        .collect()
}
