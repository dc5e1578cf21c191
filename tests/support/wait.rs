//! Waiting for conditions and for children.
#![allow(unsafe_code)]

use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use super::Output;

/// Only a failing test waits this long, so it can allow for a heavily loaded machine.
const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}

/// A child that is killed and reaped when the test ends, however it ends.
pub struct Running(Child);

impl Running {
    /// Starts `command` with the standard streams that it has been given.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        // A test run that a script put in the background has Ctrl-C ignored, and would pass that on.
        let heed_ctrl_c = || {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        match unsafe { command.pre_exec(heed_ctrl_c) }.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    /// A process that does nothing, to put on a card or to hold a claim.
    pub fn idle() -> Self {
        Self::spawn(Command::new("sleep").arg("3600"))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.try_wait().unwrap().is_some()
    }

    /// Closes its stdin, then waits for it to exit and for its pipes to close.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        drop(self.stdin.take());
        let (stdout, stderr) = (collect(self.stdout.take()), collect(self.stderr.take()));
        wait_until("the command exits", || self.has_exited());
        wait_until("nothing holds the command's output open", || {
            stdout.is_finished() && stderr.is_finished()
        });
        Output::new(
            self.wait().unwrap(),
            &stdout.join().unwrap(),
            &stderr.join().unwrap(),
        )
    }
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut pipe) = pipe {
            pipe.read_to_end(&mut bytes).unwrap();
        }
        bytes
    })
}

impl Deref for Running {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.kill();
        let _ = self.wait();
    }
}
