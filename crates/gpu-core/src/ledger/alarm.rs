//! Interrupts a system call that has no timeout of its own.
#![allow(unsafe_code)]

use nix::{
    libc::c_int,
    sys::{
        signal::{
            SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, SigmaskHow, Signal,
            sigaction,
        },
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::gettid,
};
use std::time::Duration;

/// Ignored by default, so one that comes late does nothing.
const SIGNAL: Signal = Signal::SIGURG;
/// A single signal could come just before the call that it is meant for.
const REPEAT: Duration = Duration::from_millis(10);

/// From the given time until it is dropped, this thread's blocking calls fail with `EINTR`.
pub(super) struct Alarm {
    timer: Timer,
    action_before: SigAction,
    mask_before: SigSet,
}

impl Alarm {
    pub fn after(delay: Duration) -> nix::Result<Self> {
        extern "C" fn do_nothing(_: c_int) {}
        // To this thread, since NVML starts others.
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: gettid().as_raw(),
            si_value: 0,
        });
        let handler = SigHandler::Handler(do_nothing);
        let interrupt = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
        let mut alarm = Self {
            timer: Timer::new(ClockId::CLOCK_MONOTONIC, event)?,
            // SAFETY: the handler does nothing.
            action_before: unsafe { sigaction(SIGNAL, &interrupt) }?,
            mask_before: SigSet::from(SIGNAL).thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?,
        };
        let times = Expiration::IntervalDelayed(delay.into(), REPEAT.into());
        alarm.timer.set(times, TimerSetTimeFlags::empty())?;
        Ok(alarm)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _ = self.mask_before.thread_set_mask();
        // SAFETY: this action was in place before.
        let _ = unsafe { sigaction(SIGNAL, &self.action_before) };
    }
}
