//! Who asks for a claim, and on what terms.

use super::Wanted;
use crate::{Holder, MANUAL, Mode, Process, Selector};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    pub uid: u32,
    pub user: String,
    pub scheduler: &'static str,
    pub job: Option<String>,
    pub wanted: Wanted,
    /// The scheduler has picked already, and `wanted.among` is its choice.
    pub adopt: bool,
    /// `None` leaves the mode as it is.
    pub mode: Option<Mode>,
    /// The scheduler gives these GPUs to several jobs at once.
    pub shared: bool,
    pub holder: Option<Holder>,
    /// Further tasks of the job may become holders, through `Ledger::join`.
    pub joinable: bool,
    pub lifetime: Option<Duration>,
    /// How long to wait out a shortage.
    pub wait: Duration,
    /// The process that wants the answer, if it is not this one. Waiting ends when it does.
    pub caller: Option<Process>,
    /// How many GPUs this user's manual claims may add up to.
    pub quota: Option<usize>,
    /// The job will see its GPUs under other numbers than this process does.
    pub renumbered: bool,
}

impl Request {
    /// Exclusive use of GPUs that gpulatch picks, with no holder and no waiting.
    pub fn new(scheduler: &'static str, uid: u32, user: String, wanted: Wanted) -> Self {
        Self {
            uid,
            user,
            scheduler,
            job: None,
            wanted,
            adopt: false,
            mode: Some(Mode::ExclusiveProcess),
            shared: false,
            holder: None,
            joinable: false,
            lifetime: None,
            wait: Duration::ZERO,
            caller: None,
            quota: None,
            renumbered: false,
        }
    }

    /// Asks for exactly the GPUs that the scheduler assigned.
    pub fn adopting(self, assigned: Vec<Selector>) -> Self {
        Self {
            adopt: true,
            wanted: Wanted {
                count: assigned.len(),
                among: assigned,
                ..Wanted::default()
            },
            ..self
        }
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.scheduler == MANUAL
    }
}
