//! What /proc says about a process. Names and environments are read as bytes: users choose them.

use nix::{
    errno::Errno,
    sys::signal::kill,
    unistd::{Pid, Uid, User},
};
use serde::{Deserialize, Serialize};
use std::{fs, io, os::unix::fs::MetadataExt};

/// One process for all time within a boot: a pid alone is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Clock ticks since boot.
    pub started: u64,
}

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub process: Process,
    pub parent: u32,
    pub session: u32,
    /// Chosen by the process itself, so no proof of anything.
    pub name: String,
    pub stopped: bool,
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub real_uid: u32,
    pub effective_uid: u32,
    pub groups: Vec<u32>,
}

impl Process {
    pub fn with_pid(pid: u32) -> Option<Self> {
        ProcessInfo::of(pid).map(|info| info.process)
    }

    pub fn current() -> crate::Result<Self> {
        Self::with_pid(std::process::id()).ok_or_else(|| {
            crate::Kind::BadSetup.because("cannot find this process in /proc; is /proc mounted?")
        })
    }

    /// When /proc cannot be read, for want of memory or descriptors, the process counts as alive.
    pub fn is_alive(self) -> bool {
        match ProcessInfo::read(self.pid) {
            Ok(Some(info)) => info.process == self,
            Ok(None) => self.is_hidden(),
            Err(_) => true,
        }
    }

    /// Whether another user has a process with this pid, on a /proc that is mounted with `hidepid`.
    fn is_hidden(self) -> bool {
        kill(Pid::from_raw(self.pid as i32), None) == Err(Errno::EPERM)
            && fs::read(format!("/proc/{}/stat", self.pid)).is_err()
    }

    pub fn credentials(self) -> Option<Credentials> {
        let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key: &str| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace()
                .map(|word| word.parse().ok())
                .collect()
        };
        let uids = numbers("Uid:")?;
        Some(Credentials {
            real_uid: *uids.first()?,
            effective_uid: *uids.get(1)?,
            groups: numbers("Groups:")?,
        })
    }

    /// A variable as the process received it at exec.
    pub fn variable(self, name: &str) -> Option<String> {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut entries = environment.split(|&byte| byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    /// This process, its parent, and so on up to process 1.
    pub fn lineage(self) -> impl Iterator<Item = ProcessInfo> {
        let first = ProcessInfo::of(self.pid).filter(|info| info.process == self);
        // A parent that is younger than its child is a reused pid.
        std::iter::successors(first, |child| {
            ProcessInfo::of(child.parent)
                .filter(|parent| parent.process.started <= child.process.started)
        })
    }

    pub(crate) fn pid_namespace(self) -> Option<u64> {
        fs::metadata(format!("/proc/{}/ns/pid", self.pid))
            .ok()
            .map(|meta| meta.ino())
    }
}

impl ProcessInfo {
    /// `None` for a process that has ended, even if nobody has reaped it yet.
    pub fn of(pid: u32) -> Option<Self> {
        Self::read(pid).ok().flatten()
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for entry in fs::read_dir("/proc")? {
            if let Some(pid) = entry?
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
            {
                all.extend(Self::read(pid)?);
            }
        }
        Ok(all)
    }

    fn read(pid: u32) -> io::Result<Option<Self>> {
        use nix::libc::{EACCES, ENOENT, EPERM, ESRCH};
        match fs::read(format!("/proc/{pid}/stat")) {
            Ok(stat) => Ok(Self::parse(pid, &String::from_utf8_lossy(&stat))),
            Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ESRCH | EPERM | EACCES)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn parse(pid: u32, stat: &str) -> Option<Self> {
        // The name may hold spaces and parentheses, so it ends at the last of them.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied(); // numbered as in proc(5)
        let state = field(3)?;
        // A process whose main thread has exited shows as a zombie while its other threads run.
        if matches!(state, "Z" | "X") && matches!(field(20)?, "0" | "1") {
            return None;
        }
        Some(Self {
            process: Process {
                pid,
                started: field(22)?.parse().ok()?,
            },
            parent: field(4)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            name: name.into(),
            stopped: state == "T",
        })
    }
}

/// The account's name, or its number if it has none.
pub fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid))
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(name: &str, state: &str, threads: u32) -> String {
        format!("7 ({name}) {state} 5 6 8 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4242 0 0")
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let info = ProcessInfo::parse(7, &stat("a) Z 1 1 1 (b", "S", 1)).unwrap();
        assert_eq!(
            (info.parent, info.session, info.process.started),
            (5, 8, 4242)
        );
    }

    #[test]
    fn a_zombie_has_ended_unless_a_thread_lives_on() {
        assert!(ProcessInfo::parse(7, &stat("job", "Z", 1)).is_none());
        assert!(ProcessInfo::parse(7, &stat("job", "Z", 3)).is_some());
    }
}
