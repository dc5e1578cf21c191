//! One worker process: the fork, the line protocol on its socket, and its end.
#![allow(unsafe_code)]

use super::{Interrupts, Whereabouts};
use crate::{Kind, Node, Result, cards::Cards, devices::Driver, pidfd::Pidfd, reconcile};
use nix::{
    libc,
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        prctl,
        signal::{Signal::SIGKILL, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{self, ForkResult, Pid},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    error::Error,
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

/// A killed process that has not ended by then is waiting for the driver.
const TIME_TO_DIE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    /// Indices of cards that hang.
    pub avoid: Vec<u32>,
    /// Open this card and no other.
    pub only: Option<u32>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Silence {
    Died,
    Overdue,
    Interrupted,
}

pub(super) struct Child<'n> {
    node: &'n Node,
    pub pid: Pid,
    socket: UnixStream,
    pub whereabouts: Whereabouts,
}

impl<'n> Child<'n> {
    pub fn spawn<T: Serialize>(
        node: &'n Node,
        work: &mut dyn FnMut(&Cards) -> Result<T>,
    ) -> Result<Self> {
        let failed = |error: &dyn Error| {
            Kind::NoDriver.because(format!(
                "cannot start a process for the NVIDIA driver: {error}"
            ))
        };
        let (socket, their_socket) = UnixStream::pair().map_err(|error| failed(&error))?;
        let whereabouts = Whereabouts::new().map_err(|error| failed(&error))?;
        let supervisor = unistd::getpid();
        // SAFETY: no command that uses a worker starts a thread, so the child inherits no held lock.
        match unsafe { unistd::fork() }.map_err(|error| failed(&error))? {
            ForkResult::Parent { child } => Ok(Self {
                node,
                pid: child,
                socket,
                whereabouts,
            }),
            ForkResult::Child => {
                let _ = catch_unwind(AssertUnwindSafe(|| {
                    detach(supervisor, &their_socket)?;
                    serve(node, &their_socket, &whereabouts, work)
                }));
                // SAFETY: ends the process without running the supervisor's destructors.
                unsafe { libc::_exit(1) }
            }
        }
    }

    /// An idle worker says nothing, so anything to read means that it has died.
    pub fn is_listening(&self) -> bool {
        first_readable([self.socket.as_fd()], Duration::ZERO).is_none()
    }

    /// A worker that cannot be written to has died, which `answer` reports.
    pub fn send(&mut self, orders: &Orders) {
        let _ = write_line(&self.socket, orders);
    }

    pub fn answer<T: DeserializeOwned>(
        &mut self,
        deadline: Instant,
        time_per_card: Duration,
        interruptible: bool,
    ) -> Result<Result<T>, Silence> {
        let mut line = Vec::new();
        let mut chunk = [0; 16 * 1024];
        let interrupts = interruptible.then(Interrupts::watch).flatten();
        let (mut visit, mut since) = (self.whereabouts.visit(), Instant::now());
        while !line.ends_with(b"\n") {
            let watched = [
                Some(self.socket.as_fd()),
                interrupts.as_ref().map(AsFd::as_fd),
            ];
            let left = deadline.saturating_duration_since(Instant::now());
            // It wakes only to see whether the worker is still on the same card.
            match first_readable(watched.into_iter().flatten(), left.min(time_per_card / 16)) {
                Some(0) => {
                    let count = self.socket.read(&mut chunk).unwrap_or(0);
                    if count == 0 {
                        return Err(Silence::Died);
                    }
                    line.extend_from_slice(&chunk[..count]);
                    continue;
                }
                Some(_) => return Err(Silence::Interrupted),
                None => {}
            }
            if self.whereabouts.visit() != visit {
                (visit, since) = (self.whereabouts.visit(), Instant::now());
            }
            if Instant::now() >= deadline
                || (self.whereabouts.card().is_some() && since.elapsed() >= time_per_card)
            {
                return Err(Silence::Overdue);
            }
        }
        serde_json::from_slice(&line).map_err(|_| Silence::Died)
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        if !is_unreaped(self.pid) {
            return;
        }
        // The pid is ours until it is reaped, so this cannot hit a stranger.
        let ended = Pidfd::open(self.pid.as_raw() as u32);
        let _ = kill(self.pid, SIGKILL);
        let killed = Instant::now();
        while is_unreaped(self.pid) {
            if killed.elapsed() > TIME_TO_DIE {
                return self.node.stragglers.borrow_mut().push(self.pid);
            }
            // A kernel with no pidfd gives nothing to wait on, and this is then a sleep.
            first_readable(ended.as_ref().map(AsFd::as_fd), Duration::from_millis(1));
        }
    }
}

/// Its position among `watched`, or `None` once `patience` has run out.
fn first_readable<'f>(
    watched: impl IntoIterator<Item = BorrowedFd<'f>>,
    patience: Duration,
) -> Option<usize> {
    let watch = |fd| PollFd::new(fd, PollFlags::POLLIN);
    let mut watched: Vec<_> = watched.into_iter().map(watch).collect();
    ppoll(&mut watched, Some(patience.into()), None).ok()?;
    watched.iter().position(|fd| fd.any() == Some(true))
}

/// Reaps the child if it has ended.
pub(super) fn is_unreaped(child: Pid) -> bool {
    waitpid(child, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
}

/// Leaves the worker nothing that it could hold on to if it got stuck: no pipe that a scheduler
/// waits on, no lock, no terminal, no directory. Some builds of NVML also print to stdout.
fn detach(supervisor: Pid, socket: &UnixStream) -> Result<(), Box<dyn Error>> {
    prctl::set_pdeathsig(SIGKILL)?;
    if unistd::getppid() != supervisor {
        return Err("the supervisor is gone".into());
    }
    // Also keeps Ctrl-Z from stopping it with a GPU locked.
    unistd::setsid()?;
    unistd::chdir("/")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    drop(null);
    let open: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open
        .into_iter()
        .filter(|&fd| fd > 2 && fd != socket.as_raw_fd())
    {
        // SAFETY: the values that own these descriptors belong to the supervisor's callers, to
        // which this process never returns. Work opens its own files.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

fn serve<T: Serialize>(
    node: &Node,
    socket: &UnixStream,
    whereabouts: &Whereabouts,
    work: &mut dyn FnMut(&Cards) -> Result<T>,
) -> Result<(), Box<dyn Error>> {
    let started = Instant::now();
    let driver = Driver::load(&node.config.nvml_library);
    let mut spent = started.elapsed();
    for line in BufReader::new(socket).lines() {
        let Orders {
            avoid,
            only,
            timeout,
        } = serde_json::from_str(&line?)?;
        let deadline = Instant::now() + timeout.saturating_sub(std::mem::take(&mut spent));
        let answer = match &driver {
            Ok(driver) => Cards::open(node, driver, whereabouts, &avoid, only, deadline)
                .and_then(|cards| work(&cards)),
            // Records can be put right without a driver.
            Err(failure) => reconcile::remove_stale(node, None).and(Err(failure.clone())),
        };
        write_line(socket, &answer)?;
    }
    Ok(())
}

fn write_line(mut socket: &UnixStream, message: &impl Serialize) -> Result<(), Box<dyn Error>> {
    Ok(socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}
