//! Remembers where workers hung or crashed, so that the next ones do not follow them.
//!
//! While a noted worker lives on, stuck past SIGKILL, nothing is sent after it. Once it is gone, a
//! noted card is tried by a worker of its own, and is back in service as soon as that returns.

use super::child::{self, Child, Orders, Silence};
use crate::{Detail, Kind, Node, Process, Result, audit, cards::Cards, node::boot_id, reconcile};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const SHELF: &str = "hangs";

#[derive(Serialize, Deserialize)]
struct Hang {
    boot_id: String,
    /// `None` if it was not in a call on one card: as a rule, in NVML's start-up.
    card: Option<u32>,
    worker: Option<Process>,
}

/// Ends a worker that gave no answer. Returns the card that it was on.
pub(super) fn note(node: &Node, child: Child, silence: Silence) -> Option<u32> {
    let (card, pid) = (child.whereabouts.card(), child.pid);
    drop(child);
    let worker = node
        .stragglers
        .borrow()
        .contains(&pid)
        .then(|| Process::with_pid(pid.as_raw() as u32))
        .flatten();
    let name = card.map_or(format!("worker-{pid}"), |index| format!("card-{index}"));
    let card_is_at_fault = card.is_some() && silence != Silence::Interrupted;
    if node.writable && (card_is_at_fault || worker.is_some()) {
        // Without the note, the next worker finds out for itself.
        let _ = node.state(SHELF).write(
            &name,
            &Hang {
                boot_id: boot_id().ok()?.into(),
                card,
                worker,
            },
        );
    }
    card
}

pub(super) fn cards_to_avoid(node: &Node, patience: Duration) -> Result<Vec<u32>> {
    let stuck = |pid: u32| {
        Kind::NoDriver.because(format!(
            "the NVIDIA driver is hung: pid {pid} is still stuck in it; the node may need a reboot"
        ))
    };
    node.stragglers
        .borrow_mut()
        .retain(|&pid| child::is_unreaped(pid));
    // A command that cannot leave notes goes by its own memory.
    if let Some(pid) = node.stragglers.borrow().first().filter(|_| !node.writable) {
        return Err(stuck(pid.as_raw() as u32));
    }

    let shelf = node.state(SHELF);
    let forget = |name: &str| node.writable && shelf.remove(name).unwrap_or(false);
    let (mut avoid, mut trials) = (Vec::new(), Vec::new());
    for name in shelf.names()? {
        let hang = shelf
            .read::<Hang>(&name)
            .ok()
            .flatten()
            .filter(|hang| boot_id().is_ok_and(|boot| boot == hang.boot_id));
        match hang.map_or((None, None), |hang| {
            (hang.card, hang.worker.filter(|worker| worker.is_alive()))
        }) {
            (None, None) => drop(forget(&name)),
            (None, Some(worker)) => return Err(stuck(worker.pid)),
            (Some(card), Some(_)) => avoid.push(card),
            (Some(card), None) => {
                let mut trial = Child::spawn(node, &mut Cards::exercise)?;
                trial.send(&Orders {
                    avoid: Vec::new(),
                    only: Some(card),
                    timeout: patience,
                });
                trials.push((name, card, trial));
            }
        }
    }

    let deadline = Instant::now() + patience;
    for (name, card, mut trial) in trials {
        match trial.answer::<()>(deadline, patience, false) {
            Ok(Ok(())) if forget(&name) => {
                audit::note(&node.config, format!("repair: GPU {card} answers again"))
            }
            Ok(Ok(())) => {}
            Ok(Err(_)) => avoid.push(card),
            Err(silence) => {
                note(node, trial, silence);
                avoid.push(card);
            }
        }
    }
    Ok(avoid)
}

impl Cards<'_> {
    /// Makes every call that a survey can make, and reads the meter as a claim does.
    fn exercise(cards: &Cards) -> Result<()> {
        for card in &cards.open {
            let visited = cards.visit_card(card, |handle| {
                reconcile::sweep(cards.node, handle, None);
                drop(cards.read_card(card.index, handle, Detail::Health));
                handle.energy();
            })?;
            visited.ok_or_else(|| Kind::NotNow.because("its lock is held"))?;
        }
        Ok(())
    }
}
