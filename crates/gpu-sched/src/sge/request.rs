//! Turns what a job asked of Grid Engine into what it asks of this node.

use super::{
    resources::{Consumable, Resources},
    spool::{Forged, Spool},
};
use crate::{
    Scheduler,
    job::{self, Job},
    variables,
};
use gpu_core::{Claim, Config, Failure, Holder, Kind, Mark, Request, Result, Selector, Wanted};

/// The GPUs that the scheduler booked for the job on this host. `None` if there are none.
pub(super) fn wanted(spool: &Spool, config: &Result<Config>) -> Result<Option<Wanted>> {
    let Config {
        sge, nvml_timeout, ..
    } = config.clone().unwrap_or_default();
    let resources = spool.resources(nvml_timeout).map_err(unreadable)?;
    let slots = match resources.booking(&sge.resource) {
        Some(Consumable::PerSlot) => spool.host_slots().map_err(unreadable)?,
        Some(Consumable::PerHost | Consumable::Unknown) => 1,
        // The rest is booked on the master host alone, where the prolog sees to it.
        _ if spool.is_pe_task => return Ok(None),
        _ => 1,
    };
    let count = resources
        .gpu_count(&sge.resource, sge.default_request, slots)
        .map_err(at_fault)?;
    match config {
        // With no configuration, the consumable that stands for GPUs may have any name.
        Err(broken) if count > 0 || resources.may_be_for_gpus() => Err(broken.clone()),
        _ if count == 0 => Ok(None),
        _ => described(&resources, count).map(Some),
    }
}

fn described(resources: &Resources, count: u32) -> Result<Wanted> {
    Ok(Wanted {
        min_memory: (resources.gpu_mem().map_err(at_fault)?).filter(|&bytes| bytes > 0),
        model: resources.gpu_model().map(String::from),
        ..Wanted::any(count as usize)
    })
}

/// The claim to make for `wanted`, held by the spool's shepherd.
pub(super) fn request(
    spool: &Spool,
    config: &Config,
    wanted: Wanted,
    multi_process: bool,
) -> Result<Request> {
    let job = Job {
        scheduler: Scheduler::Sge,
        id: spool.job_name(),
        uid: job::uid_of(&spool.owner)?,
        user: &spool.owner,
        holder: Some(Holder {
            process: spool.shepherd,
            mark: spool.add_grp_id.map_or(Mark::None, Mark::Group),
        }),
        multi_process,
    };
    let count = wanted.count;
    let request = Request {
        wait: config.shortage_wait,
        ..job.request(wanted)
    };
    Ok(match config.sge.rsmap {
        true => request.adopting(assigned(spool, &config.sge.resource, count)?),
        false => request,
    })
}

/// An RSMAP's ids are indices, with or without a prefix such as `gpu`, or UUIDs.
fn assigned(spool: &Spool, resource: &str, requested: usize) -> Result<Vec<Selector>> {
    let mut assigned = Vec::new();
    for id in spool.granted_ids(resource).map_err(unreadable)? {
        let index = id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
        let selector = id.parse().or_else(|_| index.parse()).map_err(|_| {
            Kind::BadSetup.because(format!(
                "{resource} has the id {id:?}; its ids must be GPU indices or UUIDs"
            ))
        })?;
        if !assigned.contains(&selector) {
            assigned.push(selector);
        }
    }
    match assigned.len() {
        0 => Err(Kind::BadSetup.because(format!(
            "Grid Engine granted no id of {resource}; if it is no RSMAP, set sge.rsmap = false"
        ))),
        // A user can plant this variable, but cannot be booked for less than they asked.
        granted if granted > requested => Err(Kind::Never.because(format!(
            "SGE_HGR_{resource} names {granted} GPUs for a request of {requested}; \
             do not set it yourself"
        ))),
        _ => Ok(assigned),
    }
}

/// What the job is to be given, where `variable` reads the environment that it has so far.
pub(super) fn variables(
    claim: &Claim,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    match variable("SGE_BINDING") {
        // Grid Engine has chosen the job's cores.
        Some(_) => claim.variables(|_| true),
        None => variables::of_claim(claim, variable),
    }
}

fn at_fault(error: anyhow::Error) -> Failure {
    Kind::Never.because(error)
}

pub(super) fn unreadable(error: anyhow::Error) -> Failure {
    let kind = if error.is::<Forged>() {
        Kind::Never
    } else {
        Kind::NotNow
    };
    kind.because(format!("{error:#}"))
}
