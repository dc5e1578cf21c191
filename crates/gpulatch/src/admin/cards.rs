//! What is amiss in how the cards are set.

use gpu_core::{Config, Gpu, Mode, SYSTEM_CONFIG, Snapshot, text};
use gpu_sched::setup::Problem;

const BOOT_UNIT: &str = "gpulatch-idle-mode.service";

/// Unclaimed cards that are not in the idle mode.
pub fn modes(config: &Config, snapshot: &Snapshot) -> Vec<Problem> {
    let is_unclaimed_in = |gpu: &&Gpu, mode| gpu.owners.is_empty() && gpu.mode == Some(mode);
    let modes = [
        Mode::Default,
        Mode::ExclusiveProcess,
        Mode::Prohibited,
        Mode::ExclusiveThread,
    ];
    let problem = |mode: Mode| {
        let gpus: Vec<_> = snapshot
            .devices()
            .filter(|gpu| is_unclaimed_in(gpu, mode))
            .collect();
        let names = text::list(gpus.iter().map(|gpu| &gpu.identity));
        match mode {
            _ if gpus.is_empty() || mode == config.idle_mode => None,
            Mode::Default => config.set_mode.then(|| {
                Problem::new(
                    format!(
                        "{names}: in the default mode, although idle_mode is {}",
                        config.idle_mode
                    ),
                    format!(
                        "run gpu-health --repair, and for every boot: systemctl enable {BOOT_UNIT}"
                    ),
                )
            }),
            _ => {
                let kept = if mode == Mode::Prohibited {
                    mode
                } else {
                    Mode::ExclusiveProcess
                };
                Some(Problem::new(
                    format!("{names}: in {mode} mode with no claim, so never granted"),
                    format!(
                        "if your site keeps them so, set idle_mode = \"{kept}\" in {SYSTEM_CONFIG}; otherwise run gpu-health --repair"
                    ),
                ))
            }
        }
    };
    modes.into_iter().filter_map(problem).collect()
}

pub fn persistence(snapshot: &Snapshot) -> Option<Problem> {
    let off: Vec<_> = snapshot
        .gpus
        .iter()
        .filter(|gpu| {
            gpu.vitals
                .as_ref()
                .is_some_and(|vitals| vitals.persistence == Some(false))
        })
        .collect();
    (!off.is_empty()).then(|| {
        Problem::new(
            format!(
                "{}: persistence mode is off, so claims are slow and a compute mode may not last",
                text::list(off.iter().map(|gpu| &gpu.identity))
            ),
            "systemctl enable --now nvidia-persistenced, or for this boot: nvidia-smi -pm 1",
        )
    })
}
