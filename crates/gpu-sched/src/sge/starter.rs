//! The queue's `starter_method`. It runs as the job's owner, in place of Grid Engine's own starter,
//! and so has to start every kind of job just as that would have.

use super::{
    request::{self, unreadable},
    spool::{Program, Spool},
    tasks,
};
use crate::variables;
use gpu_core::{Config, Kind, Result};
use nix::unistd::{User, getuid};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

const SHELL: &str = "SGE_STARTER_SHELL_PATH";
const MODE: &str = "SGE_STARTER_SHELL_START_MODE";
const IS_LOGIN: &str = "SGE_STARTER_USE_LOGIN_SHELL";

/// Whether Grid Engine runs this process as a starter. /proc may hide the shepherd from its job.
pub(crate) fn is_starting() -> bool {
    env::var_os(MODE).is_some()
}

pub(crate) fn start(config: Result<Config>, words: &[OsString]) -> Result<Command> {
    let directory = env::var_os("SGE_JOB_SPOOL_DIR").ok_or_else(misplaced)?;
    let spool = Spool::at(directory.as_ref()).map_err(unreadable)?;
    let mut command = command(spool.program, words)?;
    // Grid Engine sets some of them only when true, so a job submitted with -V must not inherit any.
    command
        .env_remove(SHELL)
        .env_remove(MODE)
        .env_remove(IS_LOGIN);
    // Any other job has had its prolog.
    if spool.is_pe_task {
        match tasks::claim_of_task(&spool, &config)? {
            Some(claim) => command.envs(request::variables(&claim, variables::own)),
            None => command.envs(variables::without_gpus(
                &config.unwrap_or_default(),
                variables::own,
            )),
        };
    }
    Ok(command)
}

fn command(program: Program, words: &[OsString]) -> Result<Command> {
    let is = |name, value| env::var_os(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let path = env::var_os(SHELL).ok_or_else(misplaced)?;
    // qrsh names no shell, as it always uses the owner's.
    let path = match path.is_empty() {
        true => own_shell(),
        false => path.into(),
    };
    let mut shell = shell(&path, is(IS_LOGIN, "true"));
    let mode = |mode| is(MODE, mode);
    // In this mode the words are those of a shell that reads its input: `-s`, then the arguments.
    let from_stdin = mode("script_from_stdin");
    let mut words = words.to_vec();
    match program {
        Program::Binary if !from_stdin => return directly(&words),
        Program::Script if mode("unix_behavior") => return directly(&words),
        Program::Binary | Program::Script => shell.args(words),
        Program::CommandLine => {
            if from_stdin {
                words.splice(..words.len().min(1), env::var_os("JOB_SCRIPT"));
            }
            shell.arg("-c").arg(words.join(OsStr::new(" ")))
        }
    };
    Ok(shell)
}

fn shell(path: &Path, is_login: bool) -> Command {
    let mut name = OsString::from(if is_login { "-" } else { "" });
    name.push(path.file_name().unwrap_or_default());
    let mut shell = Command::new(path);
    shell.arg0(name);
    shell
}

fn own_shell() -> PathBuf {
    let account = User::from_uid(getuid()).ok().flatten();
    account.map_or("/bin/sh".into(), |account| account.shell)
}

fn directly(words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().ok_or_else(misplaced)?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

fn misplaced() -> gpu_core::Failure {
    Kind::BadUsage.because("this is for Grid Engine to run, as a queue's starter_method")
}
