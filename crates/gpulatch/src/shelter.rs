//! Sheds what a root process inherits from the job's owner: environment, limits and signals.
#![allow(unsafe_code)]

use gpu_core::{Failure, Kind, trust};
use nix::{
    libc::{self, RLIM_INFINITY, c_int},
    sys::{
        resource::{Resource::*, getrlimit, setrlimit},
        signal::{
            SaFlags, SigAction, SigHandler, SigSet,
            Signal::{self, *},
            sigaction,
        },
    },
};
use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

/// Below this, a failure of NVML is put down to the job's own memory limit.
const ROOM_FOR_NVML: u64 = 256 << 20;

static LAST_RESORT: AtomicI32 = AtomicI32::new(0);

/// From here on, a crash or a signal ends the process with `last_resort`. Death by a signal would
/// disable a Grid Engine queue, and TORQUE would take it for success.
pub fn enter(last_resort: u8) {
    LAST_RESORT.store(last_resort.into(), Relaxed);
    handle(
        &[
            SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTERM, SIGINT, SIGQUIT,
        ],
        SigHandler::Handler(give_up),
    );
    // These are meant for the job, or come from its limits.
    handle(
        &[SIGXFSZ, SIGXCPU, SIGHUP, SIGUSR1, SIGUSR2, SIGTTOU],
        SigHandler::SigIgn,
    );
    handle(&[SIGCHLD], SigHandler::SigDfl);

    let needs = [
        (RLIMIT_AS, RLIM_INFINITY),
        (RLIMIT_DATA, RLIM_INFINITY),
        (RLIMIT_FSIZE, RLIM_INFINITY),
        (RLIMIT_CPU, RLIM_INFINITY),
        (RLIMIT_STACK, 8 << 20),
        (RLIMIT_NOFILE, 1024),
    ];
    for (resource, need) in needs {
        // Root in a container may not raise a hard limit.
        if let Ok((soft, hard)) = getrlimit(resource)
            && soft < need
        {
            let _ = setrlimit(resource, need, need.max(hard))
                .or_else(|_| setrlimit(resource, hard, hard));
        }
    }

    // The loader has read this variable already, and would use it to find NVML.
    if trust::is_root() && std::env::var_os("LD_LIBRARY_PATH").is_some() {
        let mut words = std::env::args_os();
        let _ = Command::new("/proc/self/exe")
            .arg0(words.next().unwrap_or_default())
            .args(words)
            .env_remove("LD_LIBRARY_PATH")
            .exec();
        give_up(0);
    }
    // NVML and the C library both take paths from the environment.
    // SAFETY: there is no other thread, and nothing holds a pointer into the environment.
    unsafe { libc::clearenv() };
}

/// For a process at a user's terminal: Ctrl-C then undoes a half-made claim before it takes effect.
pub fn die_of_interrupts() {
    handle(&[SIGTERM, SIGINT, SIGQUIT], SigHandler::SigDfl);
}

fn handle(signals: &[Signal], handler: SigHandler) {
    for &signal in signals {
        // SAFETY: the only handler is `give_up`, which makes one async-signal-safe call. SA_ONSTACK
        // lets it run after a stack overflow too, on the spare stack that Rust's runtime has set up.
        let _ = unsafe {
            sigaction(
                signal,
                &SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty()),
            )
        };
    }
}

extern "C" fn give_up(_signal: c_int) {
    // SAFETY: `_exit` is async-signal-safe. The ledger needs no clean-up that a kill would not skip.
    unsafe { libc::_exit(LAST_RESORT.load(Relaxed)) }
}

/// The job's memory limit, if it could not be raised and leaves too little room. A job whose own
/// limits defeat the hook would fail the same way each time it was requeued.
fn tight_memory_limit() -> Option<u64> {
    [RLIMIT_AS, RLIMIT_DATA]
        .into_iter()
        .filter_map(|resource| Some(getrlimit(resource).ok()?.0))
        .min()
        .filter(|&bytes| bytes < ROOM_FOR_NVML)
}

/// Under a tight memory limit, a crash is most likely a failed allocation, and ends with `code`.
pub fn blame_limits_for_crashes(code: u8) {
    if tight_memory_limit().is_some() {
        LAST_RESORT.store(code.into(), Relaxed);
    }
}

pub fn blame_limits(failure: Failure) -> Failure {
    match tight_memory_limit() {
        Some(bytes) if failure.kind == Kind::NoDriver => Kind::OverLimit.because(format!(
            "the job's memory limit of {} MiB is too small to set up a GPU; raise it ({failure})",
            bytes >> 20
        )),
        _ => failure,
    }
}
