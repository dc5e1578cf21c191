//! What the end-to-end tests share: a simulated node, and ways to run commands and wait for them.
#![allow(dead_code, unused_imports)]

mod condor;
mod machine;
mod node;
mod sge;
mod slurm;
mod sudo;
mod wait;

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

pub use condor::Condor;
pub use machine::{Background, Machine};
pub use node::Node;
pub use nvml_sim::{Accounted, Description, Effect, Fault, Gpu, Mig, Mode, Process};
pub use sge::Sge;
pub use slurm::Slurm;
pub use wait::{Running, wait_until};

/// The path of a binary that Cargo built along with this test.
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{path:?} has not been built");
    path
}

pub trait Run {
    /// Runs to the end, within the deadline of [`wait_until`].
    fn run(&mut self) -> Output;
    /// Starts with stdout and stderr on pipes, which [`Running::finish`] reads.
    fn start(&mut self) -> Running;
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().finish()
    }

    #[track_caller]
    fn start(&mut self) -> Running {
        Running::spawn(self.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }
}

/// What a command left behind. A failed assertion prints all of it.
pub struct Output {
    /// The exit code or, as in a shell, 128 plus the fatal signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn new(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        use std::os::unix::process::ExitStatusExt;
        Self {
            code: status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: String::from_utf8_lossy(stdout).into_owned(),
            stderr: String::from_utf8_lossy(stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}\n{self:?}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "expected {text:?} on stdout\n{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on stderr\n{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn prints_nothing(self) -> Self {
        assert!(
            self.stdout.is_empty() && self.stderr.is_empty(),
            "expected no output\n{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON on stdout: {error}\n{self:?}"),
        }
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self::new(output.status, &output.stdout, &output.stderr)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            code,
            stdout,
            stderr,
        } = self;
        write!(
            formatter,
            "exit code {code}\n--- stdout\n{stdout}\n--- stderr\n{stderr}"
        )
    }
}
