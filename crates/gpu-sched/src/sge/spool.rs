//! A job's spool directory, `active_jobs/JOB.TASK`, found through its shepherd.
//!
//! execd writes users' paths and arguments into `config` unescaped, both before and after its own
//! keys, so a line break in one adds a line of the user's choosing. It cannot remove execd's line.
//! Hence the ids come from the directory's name, and a key with two different values is refused.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpu_core::Process;
use nix::fcntl::OFlag;

use super::resources::Resources;
use super::shepherd::Installation;
use super::spool_dir::{MAX_LINE, SpoolDir};
use super::{job_file, qstat};

#[derive(Debug)]
pub struct Spool {
    job_id: u32,
    /// As in the directory's name: 1 for a job that is not an array.
    task_id: u32,
    /// Whether this is a `qrsh -inherit` task, in a directory such as `7.1/1.node1`.
    pub is_pe_task: bool,
    /// Whether this is `qlogin`, or `qrsh` with no command, whose shell gets no `environment`.
    pub is_login: bool,
    pub program: Program,
    pub owner: String,
    /// The extra group of the processes under this shepherd, if they are given one.
    pub add_grp_id: Option<u32>,
    pub shepherd: Process,
    host: String,
    host_slots: u32,
    directory: SpoolDir,
}

/// What was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Script,
    /// Words for a shell: `-b y`, or `qrsh` with a command.
    CommandLine,
    /// The same with `-shell n` or `-noshell`.
    Binary,
}

impl Spool {
    /// Needs root, and takes `shepherd` on trust: for any but a hook's own parent, ask
    /// `is_shepherd` first.
    pub fn of_shepherd(shepherd: Process) -> Result<Self> {
        let link = PathBuf::from(format!("/proc/{}/cwd", shepherd.pid));
        let path = (link.read_link())
            .with_context(|| format!("cannot read {link:?}: the hook must run as root@"))?;
        Self::open(&link, &path, shepherd)
    }

    /// For the job's owner, who cannot look into the shepherd. The calling process stands in for it.
    pub fn at(path: &Path) -> Result<Self> {
        Self::open(path, path, Process::current()?)
    }

    /// `path` is where `link` leads.
    fn open(link: &Path, path: &Path, shepherd: Process) -> Result<Self> {
        let (job_id, task_id, is_pe_task) = ids_in(path).with_context(|| {
            format!("{path:?} is no job's spool directory: only a job's shepherd may call this")
        })?;
        let directory = SpoolDir::new(link).with_context(|| format!("cannot open {path:?}"))?;
        let [
            job,
            task,
            owner,
            group,
            host,
            slots,
            script,
            binary,
            no_shell,
        ] = sole_values(
            &directory,
            "config",
            [
                "job_id",
                "ja_task_id",
                "job_owner",
                "add_grp_id",
                "host",
                "host_slots",
                "script_file",
                "handle_as_binary",
                "no_shell",
            ],
        )?;
        let array_task: u32 = required(task, "ja_task_id")?;
        ensure!(
            required::<u32>(job, "job_id")? == job_id && [0, task_id].contains(&array_task),
            "the config in {path:?} describes another job"
        );
        let is_on = |flag: Option<String>| flag.as_deref() == Some("1");
        let is_command = is_on(binary) || script.as_deref() == Some("QRSH");
        Ok(Self {
            job_id,
            task_id,
            is_pe_task,
            is_login: matches!(script.as_deref(), Some("QLOGIN" | "QRLOGIN")),
            program: match (is_command, is_on(no_shell)) {
                (false, _) => Program::Script,
                (true, false) => Program::CommandLine,
                (true, true) => Program::Binary,
            },
            owner: required(owner, "job_owner")?,
            // Open Cluster Scheduler writes 0 when it tracks jobs by cgroup. That is root's group.
            add_grp_id: Some(required(group, "add_grp_id")?).filter(|&gid| gid != 0),
            shepherd,
            host: required(host, "host")?,
            host_slots: required(slots, "host_slots").unwrap_or(0),
            directory,
        })
    }

    pub fn job_name(&self) -> String {
        job_name(self.job_id, self.task_id)
    }

    /// The whole job's slots on this host.
    pub fn host_slots(&self) -> Result<u32> {
        // A task's config has a count only if execd was built with hwloc.
        match self.host_slots {
            0 => self.in_job_file(|file| job_file::slots_on(file, self.job_id, &self.host)),
            slots => Ok(slots),
        }
    }

    /// For a task: the pid of the job's own shepherd, if that runs on this host.
    pub fn master_shepherd(&self) -> Option<u32> {
        let pid = String::from_utf8(self.directory.read("../pid", 64).ok()?).ok()?;
        pid.trim().parse().ok()
    }

    /// Checks the [`job_name`] and the owner that a hook was called with.
    pub fn check_arguments(&self, job: &str, owner: &str) -> Result<()> {
        let own = self.job_name();
        ensure!(
            job == own && owner == self.owner,
            "called for job {job} of {owner:?} by the shepherd of job {own} of {:?}: \
             the hook's arguments must be $job_id $ja_task_id $job_owner",
            self.owner
        );
        Ok(())
    }

    /// The job's hard requests: from execd's job file or, failing that, from the master.
    pub fn resources(&self, qstat_timeout: Duration) -> Result<Resources> {
        self.in_job_file(|file| job_file::parse(file, self.job_id))
            .or_else(|first| {
                Installation::of_shepherd(self.shepherd.pid)
                    .and_then(|installation| {
                        qstat::query(&installation, self.job_id, qstat_timeout)
                    })
                    .with_context(|| format!("{first:#}; asking the master failed too"))
            })
    }

    fn in_job_file<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let name = job_file::relative_path(self.job_id, self.task_id);
        let up = if self.is_pe_task { "../../.." } else { "../.." };
        let file = self
            .directory
            .read(&format!("{up}/{name}"), job_file::MAX_BYTES);
        (file.map_err(Into::into).and_then(|file| parse(&file)))
            .with_context(|| format!("cannot use execd's {name}"))
    }

    /// The ids that an RSMAP resource granted, each as often as it was granted.
    ///
    /// execd publishes them only in `environment`, where a user can plant the variable if nothing
    /// was granted, and can rewrite it through `__SGE_PREFIX__HGR_`. Ask only if the job requests
    /// the resource, and accept no more ids than it requests.
    pub fn granted_ids(&self, resource: &str) -> Result<Vec<String>> {
        let [ids] = sole_values(
            &self.directory,
            "environment",
            [&format!("SGE_HGR_{resource}")],
        )?;
        Ok(ids
            .unwrap_or_default()
            .split_whitespace()
            .map(Into::into)
            .collect())
    }

    /// Sets variables for the job, over any that its owner set. On failure it sets none.
    ///
    /// Past the job's h_fsize the error is EFBIG, provided that the caller ignores SIGXFSZ.
    pub fn append_environment(
        &self,
        variables: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> io::Result<()> {
        // This ends an unfinished last line. The shepherd skips an empty one.
        let mut lines = String::from("\n");
        for (name, value) in variables {
            let (name, value) = (name.as_ref(), value.as_ref());
            let line = format!("{name}={value}");
            let garbled = line.len() >= MAX_LINE || line.contains(['\n', '\0', '\\']);
            if garbled || name.is_empty() || name.contains('=') {
                let reason = format!("the shepherd would misread the variable {name:?}");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
            }
            lines.extend([&line, "\n"]);
        }
        let mut file = self
            .directory
            .open("environment", OFlag::O_WRONLY | OFlag::O_APPEND)?;
        let length = file.metadata()?.len();
        file.write_all(lines.as_bytes())
            .inspect_err(|_| _ = file.set_len(length))?;
        // NFS reports a failed write only on close, and dropping the file would hide it.
        Ok(nix::unistd::close(file)?)
    }
}

/// As its spool directory is named: a job that is no array has task 0 in a hook's arguments.
pub(super) fn job_name(job: u32, task: u32) -> String {
    format!("{job}.{}", task.max(1))
}

/// The job, the task, and whether `path` is one level below their directory.
fn ids_in(path: &Path) -> Option<(u32, u32, bool)> {
    path.ancestors()
        .take(2)
        .enumerate()
        .find_map(|(level, directory)| {
            let (job, task) = directory.file_name()?.to_str()?.split_once('.')?;
            let ids = (job.parse().ok()?, task.parse().ok()?, level == 1);
            directory.parent()?.ends_with("active_jobs").then_some(ids)
        })
}

/// The value of each of `keys`, unless one of them is given two different values.
fn sole_values<const N: usize>(
    directory: &SpoolDir,
    file: &str,
    keys: [&str; N],
) -> Result<[Option<String>; N]> {
    let mut values = [const { None }; N];
    let mut disputed = None;
    let scanned = directory.scan(file, |key, value| {
        if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
            let value = String::from_utf8_lossy(value);
            if *values[index].get_or_insert_with(|| value.to_string()) != value {
                disputed = Some(keys[index]);
            }
        }
    });
    scanned.with_context(|| format!("cannot read the job's {file} file"))?;
    match disputed {
        Some(key) => bail!(Forged(key.to_owned())),
        None => Ok(values),
    }
}

fn required<T: FromStr>(value: Option<String>, key: &str) -> Result<T> {
    (value.and_then(|value| value.parse().ok()))
        .with_context(|| format!("the job's config file has no valid {key}"))
}

/// The job's own text imitates this key. The job is at fault, so a requeue would not help.
#[derive(Debug)]
pub struct Forged(String);

impl std::fmt::Display for Forged {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "an argument, path or variable of this job has a line that starts with \"{}=\", \
             which Grid Engine takes for its own: submit it without that line break",
            self.0
        )
    }
}

impl std::error::Error for Forged {}

#[cfg(test)]
#[path = "spool_tests.rs"]
mod tests;
