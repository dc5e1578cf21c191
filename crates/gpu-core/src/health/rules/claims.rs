//! Warnings where the use of a GPU disagrees with the records.

use crate::{
    Claim, Config, Display, Gpu, GpuProcess, Snapshot,
    health::{Code, Facts, Finding, Stale},
    text,
};
use std::time::Duration;

pub(super) fn judge(gpu: &Gpu, facts: &Facts, config: &Config) -> Vec<Finding> {
    let settled = facts.settled.iter();
    let owners: Vec<&Claim> = settled
        .filter(|claim| gpu.owners.contains(&claim.id))
        .collect();
    let findings = if gpu.owners.is_empty() {
        vec![mode_without_claim(gpu, config), unclaimed_processes(gpu)]
    } else if owners.len() == gpu.owners.len() {
        vec![
            mode_under_claim(gpu, &owners),
            foreign_processes(gpu, &owners, facts),
            idleness(gpu, &owners, facts, config),
        ]
    } else {
        Vec::new()
    };
    findings.into_iter().flatten().collect()
}

pub(super) fn stale(stale: &Stale, snapshot: &Snapshot) -> Finding {
    let Stale { claim, why, .. } = stale;
    let (id, owner, gpus) = (&claim.id, claim.owner(), text::list(&claim.gpus));
    let outcome = if stale.removed {
        "it has been removed; if this recurs, check that the epilog runs".into()
    } else {
        format!(
            "root's next check removes it once its processes have ended, or run gpu-release {id}"
        )
    };
    let own = snapshot
        .gpus
        .iter()
        .filter(|gpu| claim.has(&gpu.identity.uuid));
    let users = match text::list(own.flat_map(|gpu| gpu.processes.iter().flatten())) {
        pids if pids.is_empty() => pids,
        pids => format!(", but in use by {pids}"),
    };
    let text = format!("{gpus}: claim {id} ({owner}) is stale, as {why}{users}; {outcome}");
    Finding {
        gpu: claim.gpus.first().map(|gpu| gpu.uuid.clone()),
        gist: (!stale.removed).then(|| id.to_string()),
        ..Code::StaleClaim.on_node(text)
    }
}

fn mode_without_claim(gpu: &Gpu, config: &Config) -> Option<Finding> {
    let idle_mode = config.idle_mode;
    let mode = gpu.mode_if_unclaimed().filter(|&mode| mode != idle_mode)?;
    let remedy = if config.set_mode {
        "gpu-health --repair resets it once no process is on it"
    } else {
        "reset it with nvidia-smi -c, or correct idle_mode"
    };
    let text = format!("it has no claim, but its mode is {mode} instead of {idle_mode}; {remedy}");
    Some(Code::ModeMismatch.on(&gpu.identity, text))
}

fn mode_under_claim(gpu: &Gpu, owners: &[&Claim]) -> Option<Finding> {
    let claim = owners
        .iter()
        .find(|claim| claim.switched.contains(&gpu.identity.uuid))?;
    let (mode, due) = gpu.mode.zip(claim.mode).filter(|(mode, due)| mode != due)?;
    let text = format!(
        "its claim ({}) set {due}, but its mode is {mode}; find what else sets modes on this node, \
         and check that persistence mode is on",
        claim.owner()
    );
    Some(Code::ModeMismatch.on(&gpu.identity, text))
}

/// A desktop's programs compute on the card that draws them.
fn unclaimed_processes(gpu: &Gpu) -> Option<Finding> {
    let processes = gpu.processes.as_ref()?;
    (!processes.is_empty() && gpu.display != Display::InUse).then(|| {
        let text = format!(
            "in use by {} with no claim; jobs cannot have it until that ends, so ask for gpu-claim \
             to be used",
            text::list(processes)
        );
        Code::UnclaimedProcess.on(&gpu.identity, text)
    })
}

/// A pid that is not visible here may well be the owner's, in a container.
fn foreign_processes(gpu: &Gpu, owners: &[&Claim], facts: &Facts) -> Option<Finding> {
    let is_foreign = |process: &&GpuProcess| {
        let is_other_user = |uid| owners.iter().all(|claim| claim.uid != uid);
        let here = (gpu.identity.uuid.clone(), (*process).clone());
        process.uid.is_some_and(is_other_user) || facts.strays.contains(&here)
    };
    let foreign: Vec<_> = gpu.processes.iter().flatten().filter(is_foreign).collect();
    (!foreign.is_empty()).then(|| {
        let text = format!(
            "claimed ({}), but in use by {} from outside that claim; have that process ended",
            names(owners),
            text::list(foreign)
        );
        Code::ForeignProcess.on(&gpu.identity, text)
    })
}

fn idleness(gpu: &Gpu, owners: &[&Claim], facts: &Facts, config: &Config) -> Option<Finding> {
    let idle = facts.idle.get(&gpu.identity.uuid)?;
    (*idle >= config.idle_warning && gpu.load.utilization == Some(0)).then(|| {
        let idle = humantime::format_duration(Duration::from_secs(idle.as_secs()));
        let text = format!(
            "claimed ({}), but idle for {idle}; ask whether it is still needed",
            names(owners)
        );
        let ids = text::list(owners.iter().map(|claim| &claim.id));
        Code::IdleClaim.on(&gpu.identity, text).with_gist(ids)
    })
}

fn names(owners: &[&Claim]) -> String {
    text::list_some(owners.iter().map(|claim| claim.owner()), "; ")
}
