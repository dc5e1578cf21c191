//! `gpu-claim -- COMMAND`.
//!
//! A child claims the GPUs and then becomes the command, so the command itself is the holder, and
//! keeps them even if this process is killed. This process stays behind to release them, and
//! meanwhile does as the command does: it stops, goes on and dies with it.
#![allow(unsafe_code)]

use crate::desk::Desk;
use gpu_core::{Holder, Kind, Process, Result};
use gpu_sched::{helper::ManualClaim, say};
use nix::{
    libc,
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{self, ForkResult, Pid},
};
use std::{
    ffi::{OsStr, OsString},
    io::{ErrorKind, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitCode, ExitStatus},
};

pub fn run(
    desk: &Desk,
    asked: &ManualClaim,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<ExitCode> {
    let failed = |error| Kind::NotNow.because(format!("cannot start the command: {error}"));
    restore_default(Signal::SIGCHLD); // if ignored, it would leave no status to collect
    let inherited = SigSet::all()
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)
        .map_err(failed)?;
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC).map_err(failed)?;
    let parent = unistd::getpid();
    // SAFETY: this process has one thread, so the child inherits no held lock.
    let ForkResult::Parent { child } = unsafe { unistd::fork() }.map_err(failed)? else {
        // Until it is the command, the child must not wait on in line for a gpu-claim that is gone.
        prctl::set_pdeathsig(Signal::SIGKILL)
            .and_then(|()| inherited.thread_set_mask())
            .map_err(failed)?;
        if unistd::getppid() != parent {
            return Ok(ExitCode::FAILURE);
        }
        return become_command(desk, asked, program, arguments);
    };

    let status = follow(child, &signals).map_err(failed)?;
    // The command's status matters more. The claim is stale now, and the next one clears it.
    release_claim_of(child, desk).unwrap_or_else(say);

    if let Some(number) = status.signal() {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = Signal::try_from(number).map(suffer);
    }
    Ok(ExitCode::from(
        status
            .code()
            .or(status.signal().map(|number| 128 + number))
            .unwrap_or(1) as u8,
    ))
}

fn release_claim_of(child: Pid, desk: &Desk) -> Result<()> {
    // An impatient second Ctrl-C must not leave the modes unrestored.
    for signal in [
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
    ] {
        // SAFETY: no handler is installed.
        let _ = unsafe { signal::signal(signal, SigHandler::SigIgn) };
    }
    let _ = SigSet::from(Signal::SIGCHLD).thread_unblock(); // sudo would inherit the mask

    let started = Process::current()?.started;
    let is_child = |holder: &Holder| {
        holder.process.pid as i32 == child.as_raw() && holder.process.started >= started
    };
    let own = desk.records()?.claims.into_iter().find(|claim| {
        claim.is_manual() && claim.holders.iter().any(is_child) && claim.lapse().is_some()
    });
    own.map_or(Ok(()), |claim| desk.release(&[claim.id], false))
}

fn become_command(
    desk: &Desk,
    asked: &ManualClaim,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<ExitCode> {
    let claim = desk.claim(asked, super::progress(), |_| Ok(()))?;
    bind(&claim.cpus);
    let _ = prctl::set_pdeathsig(None);
    let error = Command::new(program)
        .args(arguments)
        .envs(super::variables(&claim))
        .exec();
    say(format!("cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    }))
}

/// Never widens a binding that the user made, with taskset for example.
fn bind(share: &[usize]) {
    let Ok(allowed) = sched_getaffinity(Pid::this()) else {
        return;
    };
    let mut cpus = CpuSet::new();
    let usable = share
        .iter()
        .filter(|&&cpu| allowed.is_set(cpu) == Ok(true) && cpus.set(cpu).is_ok());
    if usable.count() > 0 {
        let _ = sched_setaffinity(Pid::this(), &cpus);
    }
}

/// Passes signals on until the child ends.
fn follow(child: Pid, signals: &SignalFd) -> nix::Result<ExitStatus> {
    loop {
        let Some(info) = signals.read_signal()? else {
            continue;
        };
        let received = info.ssi_signo as i32;
        if received != libc::SIGCHLD {
            // The terminal's signals reach the whole process group by themselves, except that a
            // hang-up goes to the session's leader alone.
            let hang_up = received == libc::SIGHUP && unistd::getsid(None) == Ok(unistd::getpid());
            let sent_to_us =
                info.ssi_code != libc::SI_KERNEL && info.ssi_pid as i32 != child.as_raw();
            if sent_to_us || hang_up || received == libc::SIGCONT {
                // SAFETY: the call takes no pointer. nix's `kill` cannot send a real-time signal.
                unsafe { libc::kill(child.as_raw(), received) };
            }
            continue;
        }
        let mut raw = 0;
        // SAFETY: `raw` is valid for the write. nix's `waitpid` would lose a real-time signal's death.
        if unsafe { libc::waitpid(child.as_raw(), &mut raw, libc::WNOHANG | libc::WUNTRACED) } <= 0
        {
            continue;
        }
        let status = ExitStatus::from_raw(raw);
        match status.stopped_signal().map(Signal::try_from) {
            None => return Ok(status),
            // Whoever stopped the command by its pid will continue it, and not us, by its pid.
            Some(Ok(Signal::SIGSTOP)) if !std::io::stdin().is_terminal() => {}
            Some(stop) => suffer(stop?),
        }
    }
}

/// Takes the signal's default effect. Returns from a stop when continued.
fn suffer(signal: Signal) {
    restore_default(signal);
    let _ = signal::raise(signal);
    let _ = SigSet::from(signal).thread_unblock();
    let _ = SigSet::from(signal).thread_block();
}

fn restore_default(signal: Signal) {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}
