//! From facts to findings. These are pure functions: they read no file, clock or device.

mod claims;
mod hardware;

use super::{Code, Facts, Finding};
use crate::{Cause, Config, Gpu};

pub(super) fn judge(facts: &Facts, config: &Config) -> Vec<Finding> {
    let mut findings = of_node(facts, config);
    findings.extend(
        facts
            .stale
            .iter()
            .map(|stale| claims::stale(stale, &facts.snapshot)),
    );
    for gpu in &facts.snapshot.gpus {
        findings.extend(withholding(gpu, facts.snapshot.blind));
        findings.extend(claims::judge(gpu, facts, config));
        if let (Some(vitals), Some(normal)) = (&gpu.vitals, facts.baselines.get(&gpu.identity.uuid))
        {
            findings.extend(hardware::judge(&gpu.identity, vitals, normal));
        }
    }
    findings.sort_by_key(|finding| finding.code);
    findings
}

fn of_node(facts: &Facts, config: &Config) -> Vec<Finding> {
    let snapshot = &facts.snapshot;
    let mut findings = Vec::new();
    if let Some(failure) = &facts.outage {
        // The text of a hang changes with the process that is stuck.
        findings.push(Code::of_outage(failure).on_node(failure).with_gist(""));
    }
    let look = "see the kernel log and lspci, and reboot the node";
    for card in &snapshot.nameless {
        findings.push(Code::GpuLost.on_node(format!("{card}; {look}")));
    }
    let unseen = snapshot.unlisted(config) - snapshot.nameless.len();
    if let Some(expected) = config
        .expected_gpus
        .filter(|_| unseen > 0 && !snapshot.blind)
    {
        findings.push(Code::GpuMissing.on_node(format!(
            "{unseen} of {expected} cards cannot be found; {look}, or correct expected_gpus"
        )));
    }
    let inventory = snapshot.damaged_inventory.iter();
    findings.extend(inventory.map(|why| Code::DamagedInventory.on_node(why)));
    for (_, failure) in &snapshot.records.damaged {
        let mut troubles = snapshot.gpus.iter().filter_map(|gpu| gpu.trouble.as_ref());
        if !troubles.any(|trouble| trouble.text == failure.message) {
            findings.push(Code::DamagedRecord.on_node(failure));
        }
    }
    findings
}

/// The faults that keep a GPU from claims. A MIG instance has its card's, which are told once.
fn withholding(gpu: &Gpu, blind: bool) -> Vec<Finding> {
    let (identity, is_card) = (&gpu.identity, gpu.identity.parent.is_none());
    let name = identity
        .index
        .map_or(identity.uuid.to_string(), |index| index.to_string());
    let mut findings = Vec::new();
    // With the driver down every card is unread, which would say the same thing for each.
    let is_its_own = !blind && (is_card || !gpu.is_unread());
    if let Some(trouble) = gpu.trouble.as_ref().filter(|_| is_its_own) {
        let reset = "; see the kernel log, and drain and reset the card or reboot the node";
        let forget = format!(
            "; reboot the node, or run gpulatch forget {} if the card was removed for good",
            identity.uuid
        );
        let (code, remedy) = match trouble.code {
            Cause::Lost => (Code::GpuLost, forget.as_str()),
            Cause::Unresponsive => (Code::GpuUnresponsive, reset),
            Cause::ModeStuck => (Code::ModeStuck, reset),
            Cause::DamagedRecord => (Code::DamagedRecord, ""),
            _ => (Code::QueryFailed, reset),
        };
        findings.push(code.on(identity, format!("{}{remedy}", trouble.text)));
    }
    if let Some(action) = gpu.recovery.as_ref().filter(|_| is_card) {
        let text = format!(
            "the driver asks for {action}; run gpulatch drain {name}, do that once its jobs have \
             ended, then run gpulatch resume {name}"
        );
        findings.push(Code::RecoveryAction.on(identity, text));
    }
    if let Some(xid) = gpu.xid.as_ref().filter(|_| is_card) {
        let (code, meaning) = (xid.code, xid.hardware_fault().unwrap_or("a fault"));
        let text = format!(
            "Xid {code}, {meaning}, in the kernel log ({}); reboot the node, or drain and reset \
             the card and run gpulatch resume {name}",
            xid.text
        );
        findings.push(Code::Xid.on(identity, text).with_gist(code));
    }
    findings
}
