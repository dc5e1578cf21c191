//! The worker's half of a claim.
//!
//! 1. Reconcile and survey.
//! 2. Choose among the GPUs that are free.
//! 3. Seize each, in UUID order, so that of two racing claims one always gets on. If one cannot be
//!    had, undo the others and choose again without it.
//! 4. With too few left, start again unless the shortage stands.

use super::{Request, Waiter, quota, seize::Seizure, topology::Topology};
use crate::{
    Claim, Config, Detail, Display, Gpu, GpuUuid, Kind, Result, Snapshot, VisibleDevices,
    cards::Cards,
    placement::{self, Candidate, Link},
    reconcile,
};
use std::{collections::BTreeMap, time::SystemTime};

pub(super) struct Taker<'a> {
    pub cards: &'a Cards<'a>,
    pub request: &'a Request,
    pub pending: &'a Claim,
    pub ahead: &'a [Waiter],
    /// GPUs that would not switch, with the reason. A new survey would not show it.
    pub refused: BTreeMap<GpuUuid, String>,
}

/// Returns `pending` as it is to be recorded once granted.
pub(super) fn take(
    cards: &Cards,
    request: &Request,
    pending: &Claim,
    ahead: &[Waiter],
) -> Result<Claim> {
    let mut taker = Taker {
        cards,
        request,
        pending,
        ahead,
        refused: BTreeMap::new(),
    };
    // Early enough to say "not now" before the supervisor says "hung".
    let give_up = cards.deadline - cards.patience();
    loop {
        let mut snapshot = cards.survey(Detail::Occupancy, Some(&pending.id))?;
        request
            .wanted
            .check_possible(&snapshot, &cards.node.config)?;
        quota::check(request, &snapshot, ahead)?;
        if taker.supersede(&snapshot)? {
            continue;
        }
        if let Some(claim) = taker.take_from(&mut snapshot)? {
            return Ok(claim);
        }
        if taker.shortage_stands(&snapshot, give_up) {
            return Err(taker.shortage(&snapshot));
        }
    }
}

impl Taker<'_> {
    pub(super) fn wanted<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s Gpu> {
        let gpus = snapshot.gpus.iter();
        gpus.filter(|gpu| self.request.wanted.accepts(&gpu.identity))
    }

    /// A record with no holder ends when its scheduler gives the GPU to another claim.
    fn supersede(&self, snapshot: &Snapshot) -> Result<bool> {
        let (node, request) = (self.cards.node, self.request);
        let is_superseded = |old: &&Claim| {
            old.granted
                && old.holders.is_empty()
                && old.scheduler == request.scheduler
                && !(old.shared && request.shared)
        };
        let Some(old) = self
            .wanted(snapshot)
            .filter(|_| request.adopt)
            .flat_map(|gpu| &gpu.owners)
            .filter_map(|id| snapshot.claim(id))
            .find(is_superseded)
        else {
            return Ok(false);
        };
        // Checked after the tag was read: if this worker is late, the GPU may have moved on, and
        // the record would be that of a newer job.
        if !self.pending.supervisor.is_alive() || node.ledger.record(&self.pending.id)?.is_none() {
            return Err(Kind::NotNow.because("interrupted"));
        }
        reconcile::retire(
            node,
            Some(self.cards),
            old,
            "the scheduler gave its GPU to another job",
        )?;
        Ok(true)
    }

    fn take_from(&mut self, snapshot: &mut Snapshot) -> Result<Option<Claim>> {
        let (config, count) = (&self.cards.node.config, self.request.wanted.count);
        let mut topology = None;
        loop {
            let free: Vec<&Gpu> = self
                .wanted(snapshot)
                .filter(|gpu| self.is_free(gpu, snapshot))
                .collect();
            if topology.is_none() && (free.len() > count || config.cpu_share) {
                topology = Some(Topology::of(self.cards, snapshot)?);
            }
            let Some(chosen) = choose(&free, count, topology.as_ref()) else {
                return Ok(None);
            };
            let Some(mut claim) = self.seize_all(chosen, snapshot)? else {
                self.catch_up(snapshot);
                continue;
            };
            claim.granted = true;
            claim.start = SystemTime::now();
            claim.expires = self.request.lifetime.map(|lifetime| claim.start + lifetime);
            claim.by_uuid = needs_uuids(config, self.request, snapshot);
            if let Some(topology) = topology.filter(|_| config.cpu_share) {
                claim.cpus = topology.cpu_share(snapshot, &claim);
            }
            return Ok(Some(claim));
        }
    }

    /// All or none. If none, the GPU that was in the way no longer counts as free.
    fn seize_all(
        &mut self,
        mut chosen: Vec<Gpu>,
        snapshot: &mut Snapshot,
    ) -> Result<Option<Claim>> {
        let cards = self.cards;
        let mut claim = Claim {
            gpus: chosen.iter().map(|gpu| gpu.identity.clone()).collect(),
            ..self.pending.clone()
        };
        let mut energies = BTreeMap::new();
        chosen.sort_by(|a, b| a.identity.uuid.cmp(&b.identity.uuid));
        for (taken, gpu) in chosen.iter().enumerate() {
            let uuid = &gpu.identity.uuid;
            let seizure = cards
                .visit(&gpu.identity, |handle| self.seize(handle, gpu, snapshot))?
                .unwrap_or_else(|| Ok(Seizure::Refused("does not answer".into())))?;
            let tagged = match seizure {
                Seizure::Taken { switched, energy } => {
                    claim.switched.extend(switched.then(|| uuid.clone()));
                    energies.insert(uuid, energy);
                    continue;
                }
                Seizure::Overtaken(now) => {
                    snapshot.replace(*now);
                    &chosen[..taken]
                }
                Seizure::Refused(why) => {
                    self.refused.insert(uuid.clone(), why);
                    &chosen[..=taken]
                }
            };
            for gpu in tagged {
                cards.visit(&gpu.identity, |handle| {
                    reconcile::sweep(cards.node, handle, Some(&claim.id))
                })?;
            }
            return Ok(None);
        }
        claim.energy_at_start = claim.gpus.iter().map(|gpu| energies[&gpu.uuid]).collect();
        Ok(Some(claim))
    }

    /// Racing claims all prefer the same GPUs. A look at the tags, with no lock and no driver,
    /// saves losing each of them in turn.
    fn catch_up(&self, snapshot: &mut Snapshot) {
        let ledger = &self.cards.node.ledger;
        for gpu in snapshot.gpus.iter_mut().filter(|gpu| gpu.owners.is_empty()) {
            let uuid = &gpu.identity.uuid;
            gpu.owners = ledger.tag(uuid).unwrap_or_default().claims;
            gpu.owners
                .retain(|id| *id != self.pending.id && ledger.vouches_for(id, uuid));
        }
    }
}

fn choose(free: &[&Gpu], count: usize, topology: Option<&Topology>) -> Option<Vec<Gpu>> {
    // A CUDA process sees only one MIG instance, so several GPUs are whole cards where possible.
    let mut whole = free.to_vec();
    whole.retain(|gpu| gpu.identity.parent.is_none());
    let free = if count > 1 && whole.len() >= count {
        &whole
    } else {
        free
    };
    let candidate = |gpu: &&Gpu| Candidate {
        memory: gpu.identity.memory.unwrap_or(0),
        console: gpu.display != Display::None,
    };
    let rows: Vec<_> = free
        .iter()
        .map(|gpu| topology.and_then(|topology| topology.row(&gpu.identity)))
        .collect();
    let link = |a: usize, b: usize| {
        topology.map_or(Link::Distant, |topology| topology.link(rows[a], rows[b]))
    };
    let chosen = placement::choose(&free.iter().map(candidate).collect::<Vec<_>>(), count, link)?;
    Some(
        chosen
            .into_iter()
            .map(|position| free[position].clone())
            .collect(),
    )
}

/// Indices are right only if CUDA, in PCI order, will count the same cards as NVML did.
fn needs_uuids(config: &Config, request: &Request, snapshot: &Snapshot) -> bool {
    let in_kernel = || std::fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
    match config.visible_devices {
        VisibleDevices::Uuid => true,
        VisibleDevices::Index => false,
        VisibleDevices::Auto => {
            request.renumbered
                || snapshot.unlisted(config) > 0
                || snapshot
                    .gpus
                    .iter()
                    .any(|gpu| gpu.identity.partitioned || gpu.is_unread())
                || !snapshot.gpus.is_sorted_by_key(|gpu| gpu.identity.pci)
                || in_kernel() > snapshot.gpus.len() // a device cgroup hides some
        }
    }
}
