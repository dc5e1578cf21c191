//! The queue's prolog and epilog. Both run under the job's shepherd, which is the holder.

use super::{
    request::{self, unreadable},
    shepherd,
    spool::{self, Spool},
};
use crate::{ExitCodes, Hook, Scheduler, job, login, variables};
use gpu_core::{Config, Failure, Kind, Node, Result, Unrequested};
use std::path::Path;

/// Any other failure would put the queue in state E.
pub(crate) const EXIT_CODES: ExitCodes = ExitCodes {
    not_now: 99,
    never: 100,
};

pub(crate) fn prolog(hook: &Hook) -> Result<()> {
    let (job, owner) = arguments(hook)?;
    let spool = Spool::of_shepherd(shepherd::of_hook()?).map_err(unreadable)?;
    spool.check_arguments(&job, owner).map_err(unreadable)?;

    let config = hook.config.clone().unwrap_or_default();
    let Some(wanted) = request::wanted(&spool, &hook.config)? else {
        return start_without_gpus(hook, &spool, config);
    };
    let multi_process = job::opts_out(hook.variable("GPULATCH_MULTI_PROCESS"));
    let request = request::request(&spool, &config, wanted, multi_process)?;
    let variables = |claim: &_| request::variables(claim, |name| hook.variable(name));
    Node::open(config)?
        .claim(
            &request,
            |_, _| {},
            |claim| deliver(&spool, &variables(claim)),
        )
        .map(drop)
}

fn start_without_gpus(hook: &Hook, spool: &Spool, config: Config) -> Result<()> {
    let variables = variables::without_gpus(&config, |name| hook.variable(name));
    if !variables.is_empty() {
        deliver(spool, &variables)?;
    }
    if spool.is_login && config.unrequested == Unrequested::Hide {
        login::hide_gpus_below(spool.shepherd, config)?;
    }
    Ok(())
}

pub(crate) fn epilog(hook: &Hook) -> Result<()> {
    let (job, _) = arguments(hook)?;
    let shepherd = shepherd::of_hook()?;
    if let Ok(config) = &hook.config {
        login::forget(shepherd, config);
    }
    hook.release(Scheduler::Sge, &job, |claim| claim.is_held_by(shepherd))
}

/// The job's name and its owner. A site's script may pass on further words of its own.
fn arguments(hook: &Hook) -> Result<(String, &str)> {
    if let [job, task, owner, ..] = &hook.args[..]
        && let (Ok(job), Ok(task)) = (job.parse(), task.parse())
    {
        return Ok((spool::job_name(job, task), owner));
    }
    Err(Kind::BadUsage.because("the hook's arguments must be: sge $job_id $ja_task_id $job_owner"))
}

fn deliver(spool: &Spool, variables: &[(&str, impl AsRef<str>)]) -> Result<()> {
    spool
        .append_environment(variables)
        .map_err(|error| Failure::io("add to the job's", Path::new("environment file"), &error))
}
