//! Kills a command at a chosen system call, or keeps it from dying. The binaries have no test
//! branch, so this is done with ptrace.
#![allow(unsafe_code, non_upper_case_globals)]

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use nix::libc::{self, c_long, pid_t};

use crate::support::Output;

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    /// The process that was started.
    Command,
    /// Whichever of it and its descendants is making the call.
    Caller,
}

/// Asks `is_time` before each system call that could change something, in any of the command's
/// processes, and sends one SIGKILL when it says so. Returns once they have all ended.
pub fn run_and_kill(
    mut command: Command,
    victim: Victim,
    is_time: impl FnMut() -> bool + Send,
) -> Output {
    let output = tempfile::NamedTempFile::new().unwrap();
    command
        .stdout(output.reopen().unwrap())
        .stderr(Stdio::null());
    // SAFETY: between fork and exec, this makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            ptrace(Request::TraceMe, 0, 0);
            Ok(())
        })
    };
    // In a thread of its own, so that waiting for any child reaps no other.
    let status = std::thread::scope(|scope| {
        let trace = || follow(command.spawn().unwrap().id() as pid_t, victim, is_time);
        scope.spawn(trace).join().unwrap()
    });
    Output::new(status, &fs::read(output).unwrap(), b"")
}

fn follow(first: pid_t, victim: Victim, mut is_time: impl FnMut() -> bool) -> ExitStatus {
    let options = libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_EXITKILL;
    let (_, at_exec) = next_event().unwrap();
    assert!(at_exec.stopped_signal().is_some(), "ptrace is not allowed");
    ptrace(Request::SetOptions, first, options);
    ptrace(Request::RunToCall, first, 0);

    let (mut ended, mut killed) = (None, false);
    while let Some((pid, status)) = next_event() {
        let Some(signal) = status.stopped_signal() else {
            ended = ended.or((pid == first).then_some(status));
            continue;
        };
        let is_call = signal == libc::SIGTRAP | 0x80;
        if is_call && !killed && ended.is_none() && may_change_something(pid) && is_time() {
            killed = true;
            let target = match victim {
                Victim::Command => first,
                Victim::Caller => pid,
            };
            // SAFETY: the call takes no pointer. Neither process has been reaped yet.
            unsafe { libc::kill(target, libc::SIGKILL) };
        }
        let is_from_ptrace = is_call || matches!(signal, libc::SIGTRAP | libc::SIGSTOP);
        let request = if killed {
            Request::Run
        } else {
            Request::RunToCall
        };
        ptrace(request, pid, if is_from_ptrace { 0 } else { signal });
    }
    ended.unwrap()
}

/// False on the way out of a call, and on the way into the commonest of those that only look.
fn may_change_something(pid: pid_t) -> bool {
    use libc::{SYS_close, SYS_fstat, SYS_getdents64, SYS_mmap, SYS_openat, SYS_read, SYS_statx};
    let size = size_of::<libc::ptrace_syscall_info>();
    // SAFETY: the struct is plain data, of which the kernel writes `size` bytes at most.
    let (stop, call) = unsafe {
        let mut info: libc::ptrace_syscall_info = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, pid, size, &raw mut info);
        (info.op, info.u.entry)
    };
    stop == libc::PTRACE_SYSCALL_INFO_ENTRY
        && match call.nr as c_long {
            SYS_read | SYS_close | SYS_statx | SYS_fstat | SYS_getdents64 | SYS_mmap => false,
            SYS_openat => call.args[2] as i32 & libc::O_CREAT != 0,
            _ => true,
        }
}

fn next_event() -> Option<(pid_t, ExitStatus)> {
    let mut raw = 0;
    // SAFETY: `raw` is valid for the write.
    let pid = unsafe { libc::waitpid(-1, &mut raw, libc::__WALL | libc::__WNOTHREAD) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(raw)))
}

/// Keeps a process from ending, even on SIGKILL, as a call into a hung driver does.
pub struct Unkillable(pid_t);

impl Unkillable {
    pub fn new(pid: u32) -> Self {
        ptrace(Request::Seize, pid as pid_t, libc::PTRACE_O_TRACEEXIT);
        Self(pid as pid_t)
    }
}

impl Drop for Unkillable {
    fn drop(&mut self) {
        ptrace(Request::Detach, self.0, 0);
    }
}

enum Request {
    Seize = libc::PTRACE_SEIZE as isize,
    Detach = libc::PTRACE_DETACH as isize,
    TraceMe = libc::PTRACE_TRACEME as isize,
    SetOptions = libc::PTRACE_SETOPTIONS as isize,
    RunToCall = libc::PTRACE_SYSCALL as isize,
    Run = libc::PTRACE_CONT as isize,
}

/// It fails for a process that has just been killed, whose end is the next event.
fn ptrace(request: Request, pid: pid_t, data: i32) {
    // SAFETY: none of these requests takes a pointer.
    unsafe { libc::ptrace(request as _, pid, 0 as c_long, c_long::from(data)) };
}
