//! Warnings from a card's own readings.

use crate::{
    Identity, Vitals,
    health::{Code, Finding, baseline::Baseline},
    text,
};

const RESET: &str = "drain the card and reset it, or reboot the node";

pub(super) fn judge(card: &Identity, vitals: &Vitals, normal: &Baseline) -> Vec<Finding> {
    let when = |holds: bool, code: Code, text: &str| holds.then(|| code.on(card, text));
    let findings = [
        ecc(card, vitals, normal),
        when(
            vitals.remap_failed,
            Code::RemapFailed,
            "a faulty row of its memory could not be remapped; drain the card and have it replaced",
        ),
        when(
            vitals.remap_pending,
            Code::RemapPending,
            &format!("a faulty row of its memory is waiting to be remapped; {RESET}"),
        ),
        when(
            vitals.retirement_pending,
            Code::RetirementPending,
            "a faulty page of its memory is waiting to be retired; reboot the node",
        ),
        vitals.hardware_slowdown.as_ref().map(|cause| {
            let text = format!(
                "hardware slowdown, because of {cause}; check the fans and the power supply"
            );
            Code::HardwareSlowdown.on(card, text)
        }),
        temperature(card, vitals),
        nvlinks(card, vitals, normal),
        pcie_width(card, vitals, normal),
        when(
            !vitals.failed.is_empty(),
            Code::ReadingFailed,
            &format!("{}; see the kernel log", text::list(&vitals.failed)),
        ),
        when(
            vitals.persistence == Some(false),
            Code::PersistenceOff,
            "persistence mode is off, so every claim waits for the card to start and its mode may \
             not last; run nvidia-persistenced",
        ),
    ];
    findings.into_iter().flatten().collect()
}

/// Without persistence the recent count is lost whenever the card falls idle. The lifetime count
/// is not, but only its growth is news.
fn ecc(card: &Identity, vitals: &Vitals, normal: &Baseline) -> Option<Finding> {
    let lifetime = vitals.ecc_lifetime.zip(normal.ecc_lifetime);
    let growth = lifetime.map(|(now, before)| now.saturating_sub(before));
    let count = vitals.ecc_recent.max(growth).filter(|&count| count > 0)?;
    let text = format!(
        "{count} uncorrectable ECC error(s); {RESET}, and have it replaced if they come back"
    );
    Some(Code::EccUncorrectable.on(card, text))
}

fn temperature(card: &Identity, vitals: &Vitals) -> Option<Finding> {
    let evidence = match (vitals.temperature, vitals.slowdown_temperature) {
        (Some(now), Some(limit)) if now >= limit => {
            format!("its temperature is {now} C, and it slows down at {limit} C")
        }
        _ if !vitals.slowed_by_heat => return None,
        (Some(now), _) => format!("the driver slows it down at a temperature of {now} C"),
        (None, _) => "the driver slows it down because of its temperature".into(),
    };
    let text = format!("{evidence}; check the fans and the airflow");
    Some(Code::Temperature.on(card, text).with_gist(""))
}

fn nvlinks(card: &Identity, vitals: &Vitals, normal: &Baseline) -> Option<Finding> {
    let down = &normal.nvlinks - vitals.nvlinks_up.as_ref()?;
    // MIG mode turns the links off.
    (!down.is_empty() && !card.partitioned).then(|| {
        let text = format!(
            "NVLink {} went down; check the bridge or the fabric manager and reboot, {}",
            text::list(&down),
            or_accept(card)
        );
        Code::NvlinkDown.on(card, text)
    })
}

/// The link's generation is no sign of anything: an idle card drops to Gen1.
fn pcie_width(card: &Identity, vitals: &Vitals, normal: &Baseline) -> Option<Finding> {
    let (width, widest) = vitals.pcie_width.zip(vitals.pcie_max_width)?;
    let is_narrow = (1..widest.min(normal.pcie_width.unwrap_or(widest))).contains(&width);
    is_narrow.then(|| {
        let text = format!(
            "its PCIe link is x{width} instead of x{widest}; reseat the card, {}",
            or_accept(card)
        );
        Code::PcieWidth.on(card, text)
    })
}

fn or_accept(card: &Identity) -> String {
    let index = card.index.unwrap_or_default();
    format!("or run gpulatch resume {index} if that is how it should be")
}
