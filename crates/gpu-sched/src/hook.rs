//! What every scheduler's prolog and epilog have in common.

use crate::{Scheduler, summary};
use gpu_core::{
    Claim, Config, Holder, Kind, Mode, NO_GPUS, Node, Process, Request, Result, Unrequested,
    Wanted, cpu_share, printable,
};
use std::{
    collections::HashMap,
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
    time::{Duration, Instant},
};

/// One call of a hook.
pub struct Hook {
    /// An error does not end the hook at once: a job that needs no GPU may run all the same.
    pub config: Result<Config>,
    /// What follows the scheduler's name.
    pub args: Vec<String>,
    /// The environment that the hook was started with. Its own is empty by now.
    pub environment: HashMap<OsString, OsString>,
}

#[derive(Clone, Copy)]
pub struct ExitCodes {
    pub not_now: u8,
    pub never: u8,
}

impl ExitCodes {
    pub const fn always(code: u8) -> Self {
        Self {
            not_now: code,
            never: code,
        }
    }

    /// Only a fault of the request is final. A fault of the node is another node's chance.
    pub fn of(self, kind: Kind) -> u8 {
        if matches!(kind, Kind::Never | Kind::OverLimit) {
            self.never
        } else {
            self.not_now
        }
    }
}

impl Hook {
    pub fn variable(&self, name: &str) -> Option<String> {
        self.environment
            .get(std::ffi::OsStr::new(name))
            .map(|value| value.to_string_lossy().into_owned())
    }

    /// The process that called the hook.
    pub(crate) fn parent() -> Result<Process> {
        let parent = Process::with_pid(std::os::unix::process::parent_id());
        parent.ok_or_else(|| Kind::NotNow.because("the process that started this hook is gone"))
    }

    /// Ends those of the job's claims that `is_this_run` picks. With none, it leaves NVML unloaded.
    pub(crate) fn release(
        &self,
        scheduler: Scheduler,
        job: &str,
        is_this_run: impl Fn(&Claim) -> bool,
    ) -> Result<()> {
        let node = Node::read_only(self.config.clone()?);
        for claim in node
            .ledger
            .of_job(scheduler.name(), job)?
            .iter()
            .filter(|claim| is_this_run(claim))
        {
            let released = Node::open(node.config.clone())?.release_after_job(claim)?;
            released.warnings.iter().for_each(say);
            if let Some(usage) = released.usage.filter(|_| node.config.job_summary) {
                let _ = io::stdout().write_all(summary::of(claim, &usage).as_bytes());
            }
        }
        Ok(())
    }
}

/// The job that a claim is for.
pub(crate) struct Job<'a> {
    pub scheduler: Scheduler,
    pub id: String,
    pub uid: u32,
    pub user: &'a str,
    pub holder: Option<Holder>,
    pub multi_process: bool,
}

impl Job<'_> {
    pub fn request(self, wanted: Wanted) -> Request {
        Request {
            job: Some(self.id),
            holder: self.holder,
            caller: self.holder.map(|holder| holder.process),
            mode: Some(if self.multi_process {
                Mode::Default
            } else {
                Mode::ExclusiveProcess
            }),
            ..Request::new(self.scheduler.name(), self.uid, self.user.into(), wanted)
        }
    }
}

/// For a job whose tasks arrive one by one: the first makes the claim, and the others join it as
/// holders. A shortage is waited out for `request.wait`.
pub(crate) fn claim_once(node: &Node, request: &Request) -> Result<Claim> {
    let began = Instant::now();
    let attempt = Request {
        joinable: true,
        wait: Duration::ZERO,
        ..request.clone()
    };
    loop {
        match join_or_claim(node, &attempt) {
            // Not inside `Node::claim`, which would wait with the admission lock held.
            Err(failure)
                if failure.kind == Kind::NotNow
                    && began.elapsed() < request.wait
                    && request.caller.is_none_or(Process::is_alive) =>
            {
                std::thread::sleep(Duration::from_millis(500));
            }
            outcome => return outcome,
        }
    }
}

fn join_or_claim(node: &Node, request: &Request) -> Result<Claim> {
    let _admission = node.ledger.admit_one(node.config.nvml_timeout)?;
    if let (Some(job), Some(holder)) = (&request.job, request.holder) {
        // A requeued job keeps its id, and an earlier run of it may have had another share.
        let fits =
            |claim: &&Claim| claim.uid == request.uid && claim.gpus.len() == request.wanted.count;
        for claim in node
            .ledger
            .of_job(request.scheduler, job)?
            .iter()
            .filter(fits)
        {
            let joined = node.ledger.join(&claim.id, holder)?;
            if let Some(claim) = joined.filter(|claim| claim.is_held_by(holder.process)) {
                return Ok(claim);
            }
        }
    }
    node.claim(request, |_, _| {}, |_| Ok(()))
}

/// The claim's variables for a job whose environment so far is read by `variable`. A CPU share that
/// the job inherited from another claim, through `qsub -V`, is not its owner's choice.
pub(crate) fn variables_of(
    claim: &Claim,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    let inherited = variable("GPULATCH_CLAIM")
        .filter(|id| !id.is_empty())
        .and_then(|_| cpu_share::parse_list(&variable("GPULATCH_CPUS")?));
    claim.variables(|name| match (variable(name), &inherited) {
        (Some(value), Some(cpus)) => name == "OMP_NUM_THREADS" && value != cpus.len().to_string(),
        (value, _) => value.is_some(),
    })
}

/// The same for a job that has no GPU. Even one that is left alone loses an inherited claim id,
/// with which it would keep that claim alive after its owner has finished.
pub(crate) fn without_gpus(
    config: &Config,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, &'static str)> {
    match config.unrequested {
        Unrequested::Hide => NO_GPUS.into(),
        Unrequested::Leave if variable("GPULATCH_CLAIM").is_some() => vec![("GPULATCH_CLAIM", "")],
        Unrequested::Leave => Vec::new(),
    }
}

/// Reads the value of `GPULATCH_MULTI_PROCESS`.
pub(crate) fn opts_out(value: Option<String>) -> bool {
    value.is_some_and(|value| {
        ["1", "true", "yes", "on"].contains(&value.trim().to_lowercase().as_str())
    })
}

pub(crate) fn uid_of(user: &str) -> Result<u32> {
    let account = nix::unistd::User::from_name(user).ok().flatten();
    account
        .map(|account| account.uid.as_raw())
        .ok_or_else(|| Kind::NotNow.because(format!("this node does not know the user {user:?}")))
}

/// One line on stderr. That may be a full disk or a closed pipe, which must not matter.
pub fn say(message: impl Display) {
    let _ = io::stderr()
        .write_all(format!("gpulatch: {}\n", printable(&message.to_string())).as_bytes());
}
