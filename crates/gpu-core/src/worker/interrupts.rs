//! Holds back Ctrl-C and its kin while a claim is half made, so that it can be undone first.
#![allow(unsafe_code)]

use nix::{
    libc,
    sys::{
        signal::{SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use std::mem::MaybeUninit;

const FATAL: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

/// When this is dropped, a signal that came meanwhile takes its usual effect.
pub(crate) struct Interrupts(Option<SigSet>);

impl Interrupts {
    pub fn defer() -> Self {
        // Ctrl-Z waits too: other claims cannot report a shortage while this one is pending.
        let held: SigSet = fatal().chain([Signal::SIGTSTP]).collect();
        Self(held.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }

    /// Becomes readable once an interrupt is pending, and leaves it pending.
    pub(super) fn watch() -> Option<SignalFd> {
        SignalFd::with_flags(&fatal().collect(), SfdFlags::SFD_CLOEXEC).ok()
    }

    pub fn pending() -> bool {
        let mut set = *SigSet::empty().as_ref();
        // SAFETY: `set` is an initialised signal set, which `sigpending` only overwrites.
        let pending = unsafe {
            libc::sigpending(&mut set);
            SigSet::from_sigset_t_unchecked(set)
        };
        fatal().any(|signal| pending.contains(signal))
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let _ = self.0.map(|before| before.thread_set_mask());
    }
}

/// Blocking an ignored signal, as SIGHUP is under nohup, would make it count as pending.
fn fatal() -> impl Iterator<Item = Signal> {
    FATAL
        .into_iter()
        .filter(|&signal| has_default_action(signal))
}

fn has_default_action(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, `sigaction` only fills in `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_DFL
    }
}
