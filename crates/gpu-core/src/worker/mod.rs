//! Runs work that needs NVML in a forked worker, under a deadline.
//!
//! The supervisor never loads the driver, so it outlives a crash or a hang and still decides the
//! output and the exit code. If the worker fails inside a call on one card, that card is noted and
//! the work starts again without it.

mod child;
mod hangs;
mod interrupts;
mod whereabouts;

pub(crate) use interrupts::Interrupts;
pub(crate) use whereabouts::Whereabouts;

use crate::{Kind, Node, Result, cards::Cards};
use child::{Child, Orders, Silence};
use serde::{Serialize, de::DeserializeOwned};
use std::time::{Duration, Instant};

type Work<'n, T> = Box<dyn FnMut(&Cards) -> Result<T> + 'n>;

/// The process is started by the first `ask` and kept for the next, until this is dropped.
pub struct Worker<'n, T> {
    node: &'n Node,
    work: Work<'n, T>,
    child: Option<Child<'n>>,
    interruptible: bool,
}

impl<'n, T: Serialize + DeserializeOwned> Worker<'n, T> {
    /// `work` runs in the other process: what it changes in memory is not seen in this one.
    pub(crate) fn new(node: &'n Node, work: impl FnMut(&Cards) -> Result<T> + 'n) -> Self {
        Self {
            node,
            work: Box::new(work),
            child: None,
            interruptible: true,
        }
    }

    /// Goes on even if a deferred Ctrl-C is pending.
    pub(crate) fn uninterruptible(self) -> Self {
        Self {
            interruptible: false,
            ..self
        }
    }

    /// Has the work done once. A failure ends the process, so the next call loads the driver anew.
    pub fn ask(&mut self, timeout: Duration) -> Result<T> {
        let deadline = Instant::now() + timeout;
        let mut avoid = hangs::cards_to_avoid(self.node, timeout / 6)?;
        loop {
            let mut child = match self.child.take().filter(Child::is_listening) {
                Some(child) => child,
                None => Child::spawn(self.node, &mut self.work)?,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            child.send(&Orders {
                avoid: avoid.clone(),
                only: None,
                timeout: left,
            });
            // Half the time on one card leaves the other half for the rest, of which more may hang.
            let silence = match child.answer::<T>(deadline, left / 2, self.interruptible) {
                Ok(answer) => {
                    self.child = answer.is_ok().then_some(child);
                    return answer;
                }
                Err(silence) => silence,
            };
            match hangs::note(self.node, child, silence) {
                _ if silence == Silence::Interrupted => {
                    return Err(Kind::NotNow.because("interrupted"));
                }
                Some(card) if Instant::now() < deadline && !avoid.contains(&card) => {
                    avoid.push(card)
                }
                _ if silence == Silence::Died => {
                    return Err(Kind::NoDriver.because(
                        "the process that talks to the NVIDIA driver crashed; see the kernel log",
                    ));
                }
                _ => {
                    // An epilog's limit is what is left of its time, down to the nanosecond.
                    let seconds = timeout.as_secs_f64().ceil();
                    return Err(Kind::NoDriver.because(format!(
                        "the NVIDIA driver is hung: no answer within {seconds}s; see the kernel log"
                    )));
                }
            }
        }
    }

    /// Closes the driver, so that a card can be reset or the module unloaded.
    pub fn let_go(&mut self) {
        self.child = None;
    }
}

impl Node {
    /// Does `work` once, within `nvml_timeout`.
    pub(crate) fn in_worker<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnMut(&Cards) -> Result<T>,
    ) -> Result<T> {
        Worker::new(self, work).ask(self.config.nvml_timeout)
    }
}
