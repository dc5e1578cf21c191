//! Signals that cannot hit a stranger who has taken over a pid.
#![allow(unsafe_code)]

use nix::{libc, sys::signal::Signal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub(crate) struct Pidfd(OwnedFd);

// Raw system calls: glibc has wrappers only from 2.36.
impl Pidfd {
    /// `None` if the process is gone, or the kernel is older than 5.3.
    pub fn open(pid: u32) -> Option<Self> {
        // SAFETY: the call takes no pointer, and a descriptor that it returns is new, so ours alone.
        unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
            (fd >= 0).then(|| Self(OwnedFd::from_raw_fd(fd as i32)))
        }
    }

    pub fn send(&self, signal: Signal) -> bool {
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the descriptor is open, and the kernel accepts a null `siginfo_t`.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.0.as_raw_fd(),
                signal as i32,
                no_info,
                0,
            ) == 0
        }
    }
}

/// Readable once the process has ended.
impl AsFd for Pidfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
