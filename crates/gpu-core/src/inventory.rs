//! The cards seen so far. A card that fails at boot leaves no other trace.

use crate::{Cause, Gpu, GpuUuid, Identity, Node, Result, Snapshot, audit, cards::Cards, survey};
use serde::{Deserialize, Serialize};

const NAME: &str = "inventory";

#[derive(Default, Serialize, Deserialize)]
struct Inventory {
    gpus: Vec<Identity>,
}

impl Node {
    /// Every GPU that a survey has seen and that was not replaced or forgotten. Needs no driver.
    pub fn known_gpus(&self) -> Result<Vec<Identity>> {
        Ok(self
            .data("")
            .read::<Inventory>(NAME)?
            .unwrap_or_default()
            .gpus)
    }

    /// Drops a card that was removed for good, with its MIG instances.
    pub fn forget(&self, card: &GpuUuid) -> Result<()> {
        let mut gpus = self.known_gpus()?;
        gpus.retain(|gpu| gpu.card() != card);
        self.data("").write(NAME, &Inventory { gpus })?;
        self.drop_baseline(card)?;
        self.end_drain(card)?;
        audit::note(&self.config, format!("forget gpu={card}"));
        Ok(())
    }
}

/// Completes the snapshot with what is known about cards that did not answer, and stores the rest.
pub(crate) fn compare(cards: &Cards, snapshot: &mut Snapshot) {
    let node = cards.node;
    let known = node.known_gpus().unwrap_or_else(|failure| {
        snapshot.damaged_inventory = Some(format!(
            "{failure}; remove it, and it is made again from the cards present"
        ));
        Vec::new()
    });
    let read: Vec<Identity> = snapshot
        .gpus
        .iter()
        .filter(|gpu| !gpu.is_unread())
        .map(|gpu| gpu.identity.clone())
        .collect();
    let as_known = |card: &GpuUuid| known.iter().find(|old| old.uuid == *card);
    let is_replaced = |card: &GpuUuid| {
        let pci = as_known(card).and_then(|old| old.pci);
        read.iter()
            .any(|new| new.uuid == *card || (pci.is_some() && new.pci == pci))
    };
    let silent: Vec<&Identity> = known
        .iter()
        .filter(|old| !is_replaced(old.card()))
        .collect();

    for &old in &silent {
        if let Some(gpu) = snapshot
            .gpus
            .iter_mut()
            .find(|gpu| gpu.identity.uuid == old.uuid)
        {
            gpu.identity = Identity {
                index: gpu.identity.index,
                ..old.clone()
            };
            continue;
        }
        let parent = snapshot
            .gpus
            .iter()
            .find(|gpu| gpu.identity.uuid == *old.card());
        let closed = cards
            .closed
            .iter()
            .find(|(index, _)| Some(*index) == as_known(old.card()).and_then(|card| card.index));
        let trouble = match (parent, closed) {
            (Some(parent), _) => parent.trouble.clone(),
            (_, Some((_, None))) => Some(survey::trouble(None)),
            // A dead card often fails with "unknown error" instead of "lost".
            (_, Some((_, Some(error)))) => Some(Cause::Lost.because(error)),
            (None, None) => Some(Cause::Lost.because("the driver no longer lists it")),
        };
        // Once the driver has dropped a card, its old index belongs to the next one.
        let index = old.index.filter(|_| closed.is_some());
        snapshot.gpus.push(Gpu::unread(
            Identity {
                index,
                ..old.clone()
            },
            trouble,
        ));
    }
    // A dropped card shifts the later indices, so one that did not open may be any that is missed.
    let is_unplaced = |gpu: &&Gpu| gpu.identity.index.is_none() && gpu.identity.parent.is_none();
    let unplaced = snapshot.gpus.iter().filter(is_unplaced).count();
    let is_named = |index| {
        snapshot
            .gpus
            .iter()
            .any(|gpu| gpu.identity.index == Some(index))
    };
    let unnamed: Vec<_> = cards
        .closed
        .iter()
        .filter(|(index, _)| !is_named(*index))
        .collect();
    for (index, error) in unnamed.into_iter().skip(unplaced) {
        snapshot.nameless.push(format!(
            "GPU {index}: {}",
            survey::trouble(error.as_ref()).text
        ));
    }
    let positions: Vec<_> = snapshot
        .gpus
        .iter()
        .map(|gpu| (gpu.identity.uuid.clone(), gpu.identity.index))
        .collect();
    snapshot.gpus.sort_by_cached_key(|gpu| {
        positions
            .iter()
            .find(|(uuid, _)| uuid == gpu.identity.card())
            .and_then(|(_, index)| *index)
            .unwrap_or(u32::MAX)
    });

    let gpus: Vec<Identity> = read.iter().chain(silent).cloned().collect();
    let changed = gpus.len() != known.len() || gpus.iter().any(|gpu| !known.contains(gpu));
    if node.writable && changed && snapshot.damaged_inventory.is_none() {
        // GPUs can be granted without it, and the next survey tries again.
        let _ = node.data("").write(NAME, &Inventory { gpus });
    }
}
