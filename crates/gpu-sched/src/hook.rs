//! What every scheduler's prolog and epilog have in common.

use crate::{Scheduler, summary};
use gpu_core::{Claim, Config, Kind, Node, Process, Result, printable};
use std::{
    collections::HashMap,
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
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

/// One line on stderr. That may be a full disk or a closed pipe, which must not matter.
pub fn say(message: impl Display) {
    let _ = io::stderr()
        .write_all(format!("gpulatch: {}\n", printable(&message.to_string())).as_bytes());
}
