//! The worker's half of a claim.
//!
//! 1. Reconcile and survey.
//! 2. Choose among the GPUs that are free.
//! 3. For each, in UUID order: lock; check tag, mode and processes again; write the tag; set the
//!    mode; read it back; unlock. If one fails, undo the others and choose again without it.
//! 4. Report a shortage only when no pending claim has one of the GPUs, and nothing has come free
//!    since the survey. Otherwise two racing claims could each give up because of the other.

use super::{Request, Waiter, topology::Topology};
use crate::{
    Cause, Claim, ClaimId, ConsolePolicy, Detail, Display, Failure, Gpu, GpuUuid, Kind, Result,
    Snapshot, VisibleDevices,
    cards::Cards,
    devices::{Handle, Switch},
    ledger::Tag,
    placement::{self, Candidate, Link},
    reconcile, text, trust,
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

struct Taker<'a> {
    cards: &'a Cards<'a>,
    request: &'a Request,
    pending: &'a Claim,
    ahead: &'a [Waiter],
    /// GPUs that would not switch, with the reason. A new survey would not show it.
    refused: BTreeMap<GpuUuid, String>,
}

enum Seizure {
    Taken {
        switched: bool,
        energy: Option<u64>,
    },
    /// It has changed since the survey.
    Overtaken(Box<Gpu>),
    Refused(String),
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
        taker.check_quota(&snapshot)?;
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
    fn check_quota(&self, snapshot: &Snapshot) -> Result<()> {
        let Request {
            uid,
            user,
            wanted,
            quota,
            ..
        } = self.request;
        let held = snapshot
            .records
            .claims
            .iter()
            .filter(|claim| claim.is_manual() && claim.uid == *uid)
            .map(|claim| claim.gpus.len());
        let awaited = self
            .ahead
            .iter()
            .filter(|waiter| waiter.uid == *uid)
            .map(|waiter| waiter.wanted.count);
        let has = held.chain(awaited).fold(0, usize::saturating_add);
        match quota {
            Some(quota) if has.saturating_add(wanted.count) > *quota => Err(Kind::NotPermitted.because(format!(
                "cannot grant {wanted}: the limit here is {quota} per user, and {user} has or awaits {has}"
            ))),
            _ => Ok(()),
        }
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
            .owners(snapshot)
            .filter_map(|id| snapshot.claim(id))
            .find(is_superseded)
            .filter(|_| request.adopt)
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
        let count = self.request.wanted.count;
        let mut topology = None;
        'choose: loop {
            let free: Vec<&Gpu> = self
                .wanted(snapshot)
                .filter(|gpu| self.obstacle(gpu, snapshot).is_none())
                .collect();
            if topology.is_none() && (free.len() > count || self.cards.node.config.cpu_share) {
                topology = Some(Topology::of(self.cards, snapshot)?);
            }
            let Some(mut chosen) = choose(&free, count, topology.as_ref()) else {
                return Ok(None);
            };

            let mut claim = Claim {
                gpus: chosen.iter().map(|gpu| gpu.identity.clone()).collect(),
                ..self.pending.clone()
            };
            let mut energies = BTreeMap::new();
            chosen.sort_by(|a, b| a.identity.uuid.cmp(&b.identity.uuid));
            for gpu in &chosen {
                let uuid = &gpu.identity.uuid;
                let seizure = self
                    .cards
                    .visit(&gpu.identity, |handle| self.seize(handle, gpu, snapshot))?
                    .transpose()?;
                match seizure.unwrap_or_else(|| Seizure::Refused("does not answer".into())) {
                    Seizure::Taken { switched, energy } => {
                        claim.switched.extend(switched.then(|| uuid.clone()));
                        energies.insert(uuid, energy);
                        continue;
                    }
                    Seizure::Overtaken(now) => snapshot.replace(*now),
                    Seizure::Refused(why) => drop(self.refused.insert(uuid.clone(), why)),
                }
                for gpu in chosen.iter().take(energies.len() + 1) {
                    self.cards.visit(&gpu.identity, |handle| {
                        reconcile::sweep(self.cards.node, handle, Some(&self.pending.id))
                    })?;
                }
                continue 'choose;
            }

            claim.granted = true;
            claim.start = SystemTime::now();
            claim.expires = self.request.lifetime.map(|lifetime| claim.start + lifetime);
            claim.energy_at_start = claim.gpus.iter().map(|gpu| energies[&gpu.uuid]).collect();
            claim.by_uuid = self.needs_uuids(snapshot);
            if let Some(topology) = topology.filter(|_| self.cards.node.config.cpu_share) {
                claim.cpus = topology.cpu_share(snapshot, &claim);
            }
            return Ok(Some(claim));
        }
    }

    /// Runs under the GPU's lock.
    fn seize(&self, handle: &Handle, surveyed: &Gpu, snapshot: &Snapshot) -> Result<Seizure> {
        let node = self.cards.node;
        let (owners, trouble) = reconcile::sweep(node, handle, Some(&self.pending.id));
        let is_instance = surveyed.identity.parent.is_some();
        let now = match (
            if is_instance { Ok(None) } else { handle.mode() },
            handle.compute_processes(),
        ) {
            (Ok(mode), Ok(processes)) => Gpu {
                owners,
                trouble,
                mode,
                processes,
                ..surveyed.clone()
            },
            (Err(error), _) | (_, Err(error)) => return Ok(Seizure::Refused(error.to_string())),
        };
        if self.obstacle(&now, snapshot).is_some() {
            return Ok(Seizure::Overtaken(now.into()));
        }

        // Whoever sits at a display may still need the card for CUDA of their own.
        let spare_console = self.request.is_manual() && now.display != Display::None;
        let mode = self
            .request
            .mode
            .filter(|_| node.config.set_mode && now.mode.is_some() && !spare_console);
        let switched_before = node.ledger.tag(&handle.uuid)?.switched;
        let claims = [now.owners, vec![self.pending.id.clone()]].concat();
        // The tag comes first: a mode changed with no tag would never be restored.
        let tag = Tag {
            claims,
            switched: switched_before || mode.is_some(),
        };
        node.ledger.set_tag(&handle.uuid, &tag)?;
        let switched = match mode.map(|mode| handle.switch_to(mode)) {
            None => false,
            // A user with a state directory of their own still gets the lock.
            Some(Switch::NoPermission) if !trust::is_root() => {
                node.ledger.set_tag(
                    &handle.uuid,
                    &Tag {
                        switched: switched_before,
                        ..tag
                    },
                )?;
                false
            }
            Some(switch) => match switch.failure() {
                Some(why) => return Ok(Seizure::Refused(why)),
                None => true,
            },
        };
        // The counter covers the whole card, so it says nothing about one of several users.
        let energy = if is_instance || self.request.shared {
            None
        } else {
            handle.energy()
        };
        Ok(Seizure::Taken { switched, energy })
    }

    /// Why this request cannot have the GPU now.
    fn obstacle(&self, gpu: &Gpu, snapshot: &Snapshot) -> Option<String> {
        let (node, request) = (self.cards.node, self.request);
        let matters = |cause| match cause {
            Cause::ForeignMode => !request.adopt,
            Cause::Process => !request.shared,
            Cause::Console => !request.is_manual() && node.config.console != ConsolePolicy::Last,
            _ => true,
        };
        let record = |id| {
            snapshot
                .claim(id)
                .cloned()
                .or_else(|| node.ledger.record(id).ok()?)
        };
        let rival =
            gpu.owners.iter().map(record).find(|owner| {
                !(request.shared && owner.as_ref().is_some_and(|claim| claim.shared))
            });
        (gpu.reasons(&node.config)
            .into_iter()
            .find(|reason| matters(reason.code))
            .map(|reason| reason.text))
        .or_else(|| {
            rival.map(|owner| {
                owner.map_or("claimed".into(), |claim| {
                    format!("claimed ({})", claim.owner())
                })
            })
        })
        .or_else(|| self.refused.get(&gpu.identity.uuid).cloned())
        .or_else(|| {
            let first = self
                .ahead
                .iter()
                .find(|waiter| waiter.reserves(gpu, snapshot))?;
            Some(format!("{} is waiting for it", first.user))
        })
    }

    /// The second look: waits until no other claim is half made on a wanted GPU.
    fn shortage_stands(&self, snapshot: &Snapshot, give_up: Instant) -> bool {
        let mut pause = Duration::from_millis(1);
        while Instant::now() < give_up {
            let mut settled = true;
            for gpu in self.wanted(snapshot).filter(|gpu| gpu.trouble.is_none()) {
                let uuid = &gpu.identity.uuid;
                for id in &gpu.owners {
                    let ledger = &self.cards.node.ledger;
                    match ledger.record(id) {
                        Ok(Some(claim)) if claim.has(uuid) => {}
                        Ok(Some(claim))
                            if !claim.granted
                                && claim.lapse().is_none()
                                && ledger.tag(uuid).is_ok_and(|tag| tag.claims.contains(id)) =>
                        {
                            settled = false
                        }
                        Ok(_) => return false,
                        Err(_) => {}
                    }
                }
            }
            if settled {
                break;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        true
    }

    fn shortage(&self, snapshot: &Snapshot) -> Failure {
        let obstacles = self.wanted(snapshot).map(|gpu| {
            Some(format!(
                "{}: {}",
                gpu.identity,
                self.obstacle(gpu, snapshot)?
            ))
        });
        let (mut taken, free): (Vec<_>, Vec<_>) = obstacles.partition(Option::is_some);
        taken.extend(snapshot.nameless.iter().cloned().map(Some));
        let why = if taken.is_empty() {
            "some of the node's GPUs are missing".into()
        } else {
            text::list_some(taken.into_iter().flatten(), "; ")
        };
        Kind::NotNow.because(format!(
            "cannot grant {} now, with {} free: {why}",
            self.request.wanted,
            free.len()
        ))
    }

    /// Indices are right only if CUDA, in PCI order, will count the same cards as NVML did.
    fn needs_uuids(&self, snapshot: &Snapshot) -> bool {
        let config = &self.cards.node.config;
        let in_kernel = || std::fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count);
        match config.visible_devices {
            VisibleDevices::Uuid => true,
            VisibleDevices::Index => false,
            VisibleDevices::Auto => {
                self.request.renumbered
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

    fn wanted<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s Gpu> {
        snapshot
            .gpus
            .iter()
            .filter(|gpu| self.request.wanted.accepts(&gpu.identity))
    }

    fn owners<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s ClaimId> {
        self.wanted(snapshot).flat_map(|gpu| &gpu.owners)
    }
}

fn choose(free: &[&Gpu], count: usize, topology: Option<&Topology>) -> Option<Vec<Gpu>> {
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
