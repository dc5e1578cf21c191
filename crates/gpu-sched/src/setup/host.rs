//! This host: where gpulatch is installed, which daemons run, and what a hook setting leads to.

use gpu_core::{Config, Failure, Kind, Process, ProcessInfo, Result};
use std::{
    fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Beside the directory of the programs.
pub(super) const LINKS: &str = "libexec/gpulatch";

/// The links that select a role by their name, and the program that each leads to.
pub(super) const ROLES: [(&str, &str); 11] = [
    ("slurm-prolog", "gpu-prolog"),
    ("slurm-task-prolog", "gpu-prolog"),
    ("condor-prepare-job", "gpu-prolog"),
    ("slurm-epilog", "gpu-epilog"),
    ("condor-job-exit", "gpu-epilog"),
    ("start", "gpulatch"),
    ("sge-sensor", "gpu-sensor"),
    ("torque-sensor", "gpu-sensor"),
    ("condor-sensor", "gpu-sensor"),
    ("condor-inventory", "gpu-sensor"),
    ("torque-node-check", "gpu-health"),
];

pub struct Host<'a> {
    pub(super) config: &'a Config,
    /// The file named with `--config`.
    pub(super) config_file: Option<String>,
    bin: String,
    links: String,
}

impl<'a> Host<'a> {
    pub fn new(config: &'a Config, config_file: Option<&Path>) -> Result<Self> {
        let unknown = |error| Failure::io("locate", Path::new("this program"), &error);
        let program = std::env::current_exe().map_err(unknown)?;
        let bin = program.parent().unwrap_or(&program);
        let config_file = config_file.map(std::path::absolute).transpose();
        Ok(Self {
            config,
            config_file: config_file.map_err(unknown)?.map(plain).transpose()?,
            bin: plain(bin.into())?,
            links: plain(bin.with_file_name(LINKS))?,
        })
    }

    pub fn program(&self, name: &str) -> String {
        format!("{}/{name}", self.bin)
    }

    pub(super) fn link(&self, role: &str) -> String {
        format!("{}/{role}", self.links)
    }

    /// Shipped settings, with this installation's paths.
    pub(super) fn relocate(&self, shipped: &str) -> String {
        let moved = shipped.replace("/usr/bin/gpu", &self.program("gpu"));
        moved.replace("/usr/libexec/gpulatch", &self.links)
    }
}

/// The four schedulers and sudo each have their own way of quoting, or none.
pub(super) fn plain(path: PathBuf) -> Result<String> {
    let text = path.to_string_lossy();
    match text.chars().all(is_path_character) {
        true => Ok(text.into()),
        false => Err(Kind::BadSetup.because(format!(
            "a scheduler or sudo cannot be given the path {text}; use one of letters, digits and / . _ - +"
        ))),
    }
}

fn is_path_character(character: char) -> bool {
    character.is_alphanumeric() || "/._-+".contains(character)
}

/// Whether a hook setting runs our `program`: by name, through a link, or from a script.
pub(super) fn runs(setting: &str, program: &str) -> bool {
    let is_it = |word: &Path| {
        let is_its_link = |(role, target): &(&str, &str)| {
            *target == program && word.ends_with(format!("gpulatch/{role}"))
        };
        word.ends_with(program) || ROLES.iter().any(is_its_link)
    };
    let mut paths = words(setting).filter(|word| word.is_absolute());
    paths.any(|path| match script(path) {
        Some(script) => {
            let code = script
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            code.flat_map(words).any(is_it)
        }
        None => is_it(path) || fs::canonicalize(path).is_ok_and(|target| is_it(&target)),
    })
}

pub(super) fn runs_any_of_ours(setting: &str) -> bool {
    ROLES.iter().any(|(_, program)| runs(setting, program))
}

fn words(text: &str) -> impl Iterator<Item = &Path> {
    text.split(|character| !is_path_character(character))
        .map(Path::new)
}

/// The start of a file, if it is a script.
pub(super) fn script(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut start = Vec::new();
    let file = fs::File::open(path).ok()?;
    file.take(64 * 1024).read_to_end(&mut start).ok()?;
    start
        .starts_with(b"#!")
        .then(|| String::from_utf8_lossy(&start).into())
}

/// The processes of that name which root started. Any user can give a process any name, and one in
/// a container belongs to another host.
pub(super) fn daemons(name: &str) -> impl Iterator<Item = Process> {
    let is_genuine = |process: &Process| {
        let status = super::place::read_text(format!("/proc/{}/status", process.pid).as_ref())
            .unwrap_or_default();
        let is_nested =
            |line: &str| line.starts_with("NSpid:") && line.split_whitespace().count() > 2;
        // A set-uid program such as sudo can be renamed too, and has its caller's environment.
        let program = fs::metadata(format!("/proc/{}/exe", process.pid));
        let is_set_uid = program.is_ok_and(|meta| meta.mode() & nix::libc::S_ISUID != 0);
        !status.lines().any(is_nested)
            && !is_set_uid
            && process.credentials().is_some_and(|ids| ids.real_uid == 0)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| ProcessInfo::of(entry.file_name().to_str()?.parse().ok()?))
        .filter(move |info| info.name == name)
        .map(|info| info.process)
        .filter(is_genuine)
}

/// Runs a scheduler's client, and returns what it printed.
pub(super) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let ended = command.stdin(Stdio::null()).output().map_err(|error| {
        Kind::BadSetup.because(format!(
            "cannot run {program}: {error}; put the scheduler's commands on PATH"
        ))
    })?;
    if ended.status.success() {
        return Ok(String::from_utf8_lossy(&ended.stdout).into());
    }
    let words: Vec<_> = command
        .get_args()
        .map(|word| word.to_string_lossy())
        .collect();
    let said = [ended.stderr, ended.stdout].concat();
    let said = String::from_utf8_lossy(&said).trim().replace('\n', ", ");
    Err(Kind::BadSetup.because(format!("{program} {} failed ({said})", words.join(" "))))
}
