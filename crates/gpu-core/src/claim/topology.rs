//! How the cards are connected. The queries are slow, so the answers are kept until the next boot.

use crate::{
    Claim, GpuUuid, Identity, Result, Snapshot, cards::Cards, cpu_share, node::boot_id,
    placement::Link,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const NAME: &str = "topology";
const LINKS: [Link; 4] = [
    Link::Distant,
    Link::NumaNode,
    Link::PcieSwitch,
    Link::NvLink,
];

#[derive(Serialize, Deserialize)]
pub(super) struct Topology {
    boot_id: String,
    cards: Vec<GpuUuid>,
    /// For each card, one digit per earlier card: a position in `LINKS`.
    links: Vec<String>,
    /// For each card, the CPUs near it. Read only for `cpu_share`, at 15 ms a card.
    nearby_cpus: Option<Vec<Vec<usize>>>,
}

impl Topology {
    pub fn of(cards: &Cards, snapshot: &Snapshot) -> Result<Self> {
        let node = cards.node;
        let answering: Vec<_> = snapshot
            .gpus
            .iter()
            .filter(|gpu| gpu.identity.parent.is_none() && !gpu.is_unread())
            .filter_map(|gpu| cards.card_of(&gpu.identity))
            .collect();
        let boot = boot_id()?;
        let kept = || {
            node.state("")
                .read::<Self>(NAME)
                .ok()
                .flatten()
                .filter(|kept| {
                    kept.boot_id == boot
                        && answering
                            .iter()
                            .all(|card| kept.cards.contains(card.uuid()))
                        && (kept.nearby_cpus.is_some() || !node.config.cpu_share)
                })
        };
        if let Some(topology) = kept() {
            return Ok(topology);
        }
        // When many jobs start at once, one reads it for all.
        let _lock = node.ledger.lock(NAME, cards.patience())?;
        if let Some(topology) = kept() {
            return Ok(topology);
        }

        let (mut links, mut nearby_cpus) = (Vec::new(), Vec::new());
        for (position, card) in answering.iter().enumerate() {
            let read = cards.visit_card(card, |handle| {
                let row = answering[..position]
                    .iter()
                    .map(|peer| char::from(b'0' + handle.link_to(peer.as_peer()) as u8));
                (
                    row.collect(),
                    if node.config.cpu_share {
                        handle.nearby_cpus()
                    } else {
                        Vec::new()
                    },
                )
            })?;
            let (row, cpus) = read.unwrap_or_default();
            links.push(row);
            nearby_cpus.push(cpus);
        }
        let topology = Self {
            boot_id: boot.into(),
            cards: answering.iter().map(|card| card.uuid().clone()).collect(),
            links,
            nearby_cpus: node.config.cpu_share.then_some(nearby_cpus),
        };
        // A card whose lock did not come free has an empty row, which must not be kept.
        let mut rows = topology.links.iter().enumerate();
        if rows.all(|(position, row)| row.len() == position) {
            node.state("").write(NAME, &topology)?;
        }
        Ok(topology)
    }

    pub fn row(&self, gpu: &Identity) -> Option<usize> {
        self.cards.iter().position(|card| card == gpu.card())
    }

    pub fn link(&self, a: Option<usize>, b: Option<usize>) -> Link {
        let known = a.zip(b).and_then(|(a, b)| {
            if a == b {
                return Some(Link::PcieSwitch); // two instances of one card
            }
            let digit = self.links.get(a.max(b))?.as_bytes().get(a.min(b))?;
            LINKS.get(usize::from(digit.checked_sub(b'0')?)).copied()
        });
        known.unwrap_or(Link::Distant)
    }

    /// The cores are divided among all devices, taken or not, so that shares never overlap.
    pub fn cpu_share(&self, snapshot: &Snapshot, claim: &Claim) -> Vec<usize> {
        let near = |gpu: &Identity| self.nearby_cpus.as_ref()?.get(self.row(gpu)?).cloned();
        let near: Vec<_> = snapshot
            .devices()
            .map(|gpu| near(&gpu.identity).unwrap_or_default())
            .collect();
        let shares = cpu_share::shares(&cpu_share::online_cores().unwrap_or_default(), &near);
        let own = snapshot
            .devices()
            .zip(shares)
            .filter(|(gpu, _)| claim.has(&gpu.identity.uuid));
        Vec::from_iter(BTreeSet::from_iter(own.flat_map(|(_, share)| share)))
    }
}
