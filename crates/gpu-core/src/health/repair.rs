//! `--repair`: puts idle cards that no claim has in the idle mode.

use crate::{Result, Snapshot, audit, cards::Cards, devices::Handle, ledger::Tag};

/// Returns what it changed, and leaves the snapshot showing the result.
pub(super) fn reset_modes(cards: &Cards, snapshot: &mut Snapshot) -> Result<Vec<String>> {
    let node = cards.node;
    let idle_mode = node.config.idle_mode;
    if !node.writable || !node.config.set_mode {
        return Ok(Vec::new());
    }
    // Checked and reset under one hold of the lock: a claim may have come since the survey.
    let reset = |card: &Handle| {
        let tag = node.ledger.tag(&card.uuid);
        let is_untagged = tag.is_ok_and(|tag| tag == Tag::default());
        let processes = card.compute_processes();
        let is_idle = processes.is_ok_and(|list| list.is_none_or(|list| list.is_empty()));
        (is_untagged && is_idle).then(|| card.switch_to(idle_mode).failure())
    };
    let mut repairs = Vec::new();
    for gpu in &mut snapshot.gpus {
        let Some(mode) = gpu.mode_if_unclaimed().filter(|&mode| mode != idle_mode) else {
            continue;
        };
        match cards.visit(&gpu.identity, reset)?.flatten() {
            None => {}
            Some(Some(why)) => repairs.push(format!("{} stays in {mode}: {why}", gpu.identity)),
            Some(None) => {
                let (change, uuid) = (format!("from {mode} to {idle_mode}"), &gpu.identity.uuid);
                audit::note(&node.config, format!("repair: set gpu={uuid} {change}"));
                repairs.push(format!("{} was set {change}", gpu.identity));
                gpu.mode = Some(idle_mode);
            }
        }
    }
    Ok(repairs)
}
