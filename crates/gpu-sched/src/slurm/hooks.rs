//! The Prolog and the Epilog. slurmd runs them as root, with an environment of its own making.
//!
//! No process stands for an allocation, so their claims have no holder.

use super::{
    gres::{Device, Layout},
    job_id, list,
    note::{self, Cluster, Grant, Note, Outcome},
    required,
};
use crate::{
    Hook, Scheduler, daemon,
    job::{self, Job},
    sharing,
};
use gpu_core::{
    Claim, Detail, Identity, Kind, Node, Process, Request, Result, Selector, Wanted, user_name,
};

pub(super) fn prolog(hook: &Hook) -> Result<()> {
    let job = job_id(hook)?;
    if list(hook, "SLURM_JOB_GPUS").is_empty() {
        return Ok(());
    }
    let node = Node::open(hook.config.clone()?)?;
    let cluster = cluster(hook)?;
    let write = |outcome| {
        let cluster = cluster.clone();
        note::shelf(&node).write(&job, &Note { cluster, outcome })
    };
    write(Outcome::Unfinished)?;
    // A requeued job keeps its id, and its last run may have had no Epilog.
    hook.release(Scheduler::Slurm, &job, |_| true)
        .and_then(|()| claim(hook, &node, &cluster, write))
        .inspect_err(|failure| drop(write(Outcome::Refused(failure.message.clone()))))
}

pub(crate) fn epilog(hook: &Hook) -> Result<()> {
    let job = job_id(hook)?;
    hook.release(Scheduler::Slurm, &job, |_| true)?;
    let notes = note::shelf(&Node::read_only(hook.config.clone()?));
    notes.remove(&job).map(drop)
}

fn claim(
    hook: &Hook,
    node: &Node,
    cluster: &Cluster,
    write: impl Fn(Outcome) -> Result<()>,
) -> Result<()> {
    let name = hook.variable("SLURM_CLUSTER_NAME").unwrap_or_default();
    let layout = Layout::read(&cluster.slurm_conf, &name, &cluster.node)?;
    let assigned = assigned(hook, node, &layout)?;
    if assigned.is_empty() {
        return write(Outcome::OtherMake);
    }

    let uid = required(hook, "SLURM_JOB_UID")?;
    let user = hook.variable("SLURM_JOB_USER");
    let job = Job {
        scheduler: Scheduler::Slurm,
        id: job_id(hook)?,
        uid,
        user: &user.unwrap_or_else(|| user_name(uid)),
        holder: None,
        multi_process: opts_out(&hook.variable("SLURM_JOB_COMMENT").unwrap_or_default()),
    };
    let selectors = assigned.iter().map(|(_, selector)| selector.clone());
    let mut request = Request {
        wait: node.config.shortage_wait,
        renumbered: layout.confined,
        ..job.request(Wanted::default()).adopting(selectors.collect())
    };
    if layout.shared {
        request = sharing::shared(request, &node.config);
    }
    let deliver = |claim: &Claim| {
        let named = |(position, selector): &(usize, Selector)| {
            let gpu = claim.gpus.iter().find(|gpu| selector.matches(gpu))?;
            Some((*position, gpu.uuid.clone()))
        };
        write(Outcome::Granted(Grant {
            claim: claim.id.clone(),
            gpus: assigned.iter().filter_map(named).collect(),
            confined: layout.confined,
        }))
    };
    node.claim(&request, |_, _| {}, deliver).map(drop)
}

/// The job's NVIDIA GPUs, each with its position in slurmd's list.
fn assigned(hook: &Hook, node: &Node, layout: &Layout) -> Result<Vec<(usize, Selector)>> {
    let positions = list(hook, "SLURM_JOB_GPUS");
    let positions: Result<Vec<usize>, _> = positions.iter().map(|entry| entry.parse()).collect();
    let positions =
        positions.map_err(|_| Kind::BadUsage.because("SLURM_JOB_GPUS is not a list of numbers"))?;
    let devices = layout.devices(&positions, || detect(node))?;
    // Where Slurm knows a UUID, as it does for a MIG instance, that is beyond doubt.
    let visible = list(hook, "CUDA_VISIBLE_DEVICES");
    let uuid = |at: usize| match visible.get(at)?.parse() {
        Ok(uuid @ Selector::Uuid(_)) if visible.len() == positions.len() => Some(uuid),
        _ => None,
    };

    let mut assigned = Vec::new();
    for (at, (&position, device)) in positions.iter().zip(devices).enumerate() {
        match (uuid(at), device) {
            (_, Device::OtherMake) => {}
            (Some(gpu), _) | (None, Device::Nvidia(gpu)) => assigned.push((position, gpu)),
            (None, Device::MigInstance) => {
                return Err(Kind::BadSetup.because(
                    "gres.conf does not tell which MIG instance this is; use AutoDetect=nvml",
                ));
            }
        }
    }
    Ok(assigned)
}

/// The GPUs that AutoDetect found. One that was lost since then keeps its place in slurmd's list.
fn detect(node: &Node) -> Result<Vec<Identity>> {
    let snapshot = node.survey(Detail::Occupancy)?;
    let address = |gpu: &Identity| {
        let mut all = snapshot.gpus.iter().map(|gpu| &gpu.identity);
        all.find(|card| card.uuid == *gpu.card())?.pci
    };
    let mut gpus: Vec<_> = snapshot.devices().map(|gpu| gpu.identity.clone()).collect();
    if !snapshot.nameless.is_empty() || gpus.iter().any(|gpu| address(gpu).is_none()) {
        return Err(Kind::NotNow.because(
            "a card has never answered, so Slurm's numbers cannot be matched; see gpu-status",
        ));
    }
    gpus.sort_by_key(address);
    Ok(gpus)
}

fn cluster(hook: &Hook) -> Result<Cluster> {
    let mut above = Process::current()?.lineage();
    let slurmd = above.find(|info| info.name.starts_with("slurmd"));
    Ok(Cluster {
        squeue: daemon::client_of(slurmd.map(|info| info.process), "squeue"),
        slurm_conf: required(hook, "SLURM_CONF")?,
        node: required(hook, "SLURMD_NODENAME")?,
    })
}

/// The submitter's environment does not reach the Prolog, but the job's comment does.
fn opts_out(comment: &str) -> bool {
    let mut words = comment.split(|c: char| c.is_whitespace() || ",;".contains(c));
    words.any(|word| {
        word.split_once('=').is_some_and(|(name, value)| {
            name.eq_ignore_ascii_case("GPULATCH_MULTI_PROCESS") && job::opts_out(Some(value.into()))
        })
    })
}
