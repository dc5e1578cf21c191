//! The queue's prolog and epilog. Both are children of the job's shepherd, which is the holder.

use super::{
    resources::Resources,
    spool::{Forged, Spool},
};
use crate::{
    ExitCodes, Hook, Scheduler,
    hook::{self, Job},
};
use gpu_core::{
    Config, Failure, Holder, Kind, Mark, NO_GPUS, Node, Request, Result, Selector, Unrequested,
    Wanted,
};
use std::path::Path;

/// Any other failure would put the queue in state E.
pub(crate) const EXIT_CODES: ExitCodes = ExitCodes {
    not_now: 99,
    never: 100,
};

pub(crate) fn prolog(hook: &Hook) -> Result<()> {
    let (job, task, owner) = arguments(hook)?;
    let shepherd = Hook::parent()?;
    let spool = Spool::of_shepherd(shepherd.pid).map_err(unreadable)?;
    spool
        .check_arguments(job, task, owner)
        .map_err(unreadable)?;

    let config = hook.config.clone().unwrap_or_default();
    let resources = spool.resources(config.nvml_timeout).map_err(unreadable)?;
    let wanted = wanted(&resources, &spool, &config)?;
    // With no configuration, any consumable could be the one that stands for GPUs.
    if let Err(broken) = &hook.config
        && (wanted.count > 0 || resources.has_consumable())
    {
        return Err(broken.clone());
    }
    if wanted.count == 0 {
        return match config.unrequested {
            Unrequested::Hide => deliver(&spool, &NO_GPUS),
            Unrequested::Leave => Ok(()),
        };
    }

    let job = Job {
        scheduler: Scheduler::Sge,
        id: job_name(job, task),
        uid: hook::uid_of(owner)?,
        user: owner,
        holder: Some(Holder {
            process: shepherd,
            mark: spool.add_grp_id.map_or(Mark::None, Mark::Group),
        }),
        multi_process: hook::opts_out(hook.variable("GPULATCH_MULTI_PROCESS")),
    };
    let mut request = Request {
        wait: config.shortage_wait,
        ..job.request(wanted)
    };
    if config.sge.rsmap {
        let assigned = assigned(&spool, &config, request.wanted.count)?;
        request = request.adopting(assigned);
    }
    let is_set = |name: &str| hook.variable(name).is_some();
    Node::open(config)?
        .claim(
            &request,
            |_, _| {},
            |claim| deliver(&spool, &claim.variables(is_set)),
        )
        .map(drop)
}

pub(crate) fn epilog(hook: &Hook) -> Result<()> {
    let (job, task, _) = arguments(hook)?;
    let shepherd = Hook::parent()?;
    hook.release(Scheduler::Sge, &job_name(job, task), |claim| {
        claim.is_held_by(shepherd)
    })
}

fn arguments(hook: &Hook) -> Result<(u32, u32, &str)> {
    match &hook.args[..] {
        [job, task, owner] => job
            .parse()
            .ok()
            .zip(task.parse().ok())
            .map(|(job, task)| (job, task, owner.as_str())),
        _ => None,
    }
    .ok_or_else(|| {
        Kind::BadUsage.because("the hook's arguments must be: sge $job_id $ja_task_id $job_owner")
    })
}

/// As its spool directory is named: a job that is no array has task 0 in a hook's arguments.
pub(super) fn job_name(job: u32, task: u32) -> String {
    format!("{job}.{}", task.max(1))
}

pub(super) fn wanted(resources: &Resources, spool: &Spool, config: &Config) -> Result<Wanted> {
    let at_fault = |error: anyhow::Error| Kind::Never.because(error);
    let count = resources
        .gpu_count(
            &config.sge.resource,
            config.sge.default_request,
            spool.host_slots,
        )
        .map_err(at_fault)?;
    Ok(Wanted {
        min_memory: resources
            .gpu_mem()
            .map_err(at_fault)?
            .filter(|&bytes| bytes > 0),
        model: resources.gpu_model().map(String::from),
        ..Wanted::any(count as usize)
    })
}

/// An RSMAP's ids are indices, with or without a prefix such as `gpu`, or UUIDs.
pub(super) fn assigned(spool: &Spool, config: &Config, requested: usize) -> Result<Vec<Selector>> {
    let resource = &config.sge.resource;
    let mut assigned = Vec::new();
    for id in spool.granted_ids(resource).map_err(unreadable)? {
        let selector = id.parse().or_else(|_| {
            id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_')
                .parse()
        });
        let selector = selector.map_err(|_| {
            Kind::BadSetup.because(format!(
                "{resource} has the id {id:?}; its ids must be GPU indices or UUIDs"
            ))
        })?;
        if !assigned.contains(&selector) {
            assigned.push(selector);
        }
    }
    match assigned.len() {
        0 => Err(Kind::BadSetup.because(format!("Grid Engine granted no id of {resource}; if it is no RSMAP, set sge.rsmap = false"))),
        // A user can plant this variable, but cannot be booked for less than they asked.
        granted if granted > requested => Err(Kind::Never.because(format!("SGE_HGR_{resource} names {granted} GPUs for a request of {requested}; do not set it yourself"))),
        _ => Ok(assigned),
    }
}

fn deliver(spool: &Spool, variables: &[(&str, impl AsRef<str>)]) -> Result<()> {
    spool
        .append_environment(variables)
        .map_err(|error| Failure::io("add to the job's", Path::new("environment file"), &error))
}

pub(super) fn unreadable(error: anyhow::Error) -> Failure {
    let kind = if error.is::<Forged>() {
        Kind::Never
    } else {
        Kind::NotNow
    };
    kind.because(format!("{error:#}"))
}
