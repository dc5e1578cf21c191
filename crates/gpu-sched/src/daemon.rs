//! A scheduler's own processes and client programs, as root may use them.

use anyhow::{Context, Result, bail, ensure};
use gpu_core::Process;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use std::{
    fs,
    io::Read,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

/// Longer answers are refused.
const MAX_BYTES: usize = 16 << 20;
const TOO_SLOW: &str = "no answer in time";

/// Whether root started `process` from a file whose name begins with `program`. Needs root.
///
/// The only process of real uid 0 that a user could name is a hard link to a set-uid program such
/// as sudo.
pub(crate) fn is_genuine(process: Process, program: &str) -> bool {
    let executable = executable(process);
    // A site that wraps it adds a suffix such as ".real", and after an upgrade the kernel adds one.
    let is_named = |path: PathBuf| {
        (path.file_name()).is_some_and(|name| name.to_string_lossy().starts_with(program))
    };
    fs::read_link(&executable).is_ok_and(is_named)
        && fs::metadata(&executable).is_ok_and(|file| file.mode() & nix::libc::S_ISUID == 0)
        && process.credentials().is_some_and(|ids| ids.real_uid == 0)
        && process.is_alive()
}

/// The client `name` of the installation whose `sbin` holds `daemon`, or else the system's.
pub(crate) fn client_of(daemon: Option<Process>, name: &str) -> PathBuf {
    daemon
        .and_then(|daemon| fs::read_link(executable(daemon)).ok())
        .and_then(|path| Some(path.parent()?.with_file_name("bin").join(name)))
        .filter(|client| client.is_file())
        .unwrap_or_else(|| Path::new("/usr/bin").join(name))
}

fn executable(process: Process) -> String {
    format!("/proc/{}/exe", process.pid)
}

/// A command that takes neither environment nor directory from the job.
pub(crate) fn client(program: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What a [`client`] prints if it succeeds. It is killed after `timeout`.
pub(crate) fn ask(client: &mut Command, timeout: Duration) -> Result<Vec<u8>> {
    let mut child = client.spawn().context("cannot run it")?;
    let answer = collect(&mut child, Instant::now() + timeout);
    if answer.is_err() {
        _ = child.kill();
        _ = wait_until(&mut child, Instant::now() + Duration::from_secs(1));
    }
    answer
}

fn collect(child: &mut Child, deadline: Instant) -> Result<Vec<u8>> {
    let mut stdout = child.stdout.take().context("no output pipe")?;
    let (mut answer, mut piece) = (Vec::new(), [0; 8192]);
    loop {
        ensure!(readable(&stdout, deadline)?, TOO_SLOW);
        match stdout.read(&mut piece)? {
            0 => break,
            length => answer.extend_from_slice(&piece[..length]),
        }
        ensure!(
            answer.len() <= MAX_BYTES,
            "the answer is over {MAX_BYTES} bytes long"
        );
    }
    let status = wait_until(child, deadline)?;
    if !status.success() {
        let mut stderr = child.stderr.take().context("no error pipe")?;
        if readable(&stderr, Instant::now())? {
            let length = stderr.read(&mut piece)?;
            answer.splice(..0, piece[..length].iter().copied());
        }
        answer.truncate(400);
        bail!(
            "{status}, saying {:?}",
            String::from_utf8_lossy(&answer).trim()
        );
    }
    Ok(answer)
}

fn readable(pipe: &impl AsFd, deadline: Instant) -> Result<bool> {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], timeout) {
            Err(Errno::EINTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

fn wait_until(child: &mut Child, deadline: Instant) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        ensure!(Instant::now() < deadline, TOO_SLOW);
        std::thread::sleep(Duration::from_millis(1));
    }
}
