//! The operations that befall the node rather than one claim.

use std::fs;

use super::model::{Ailment, CARDS, Card, Life};
use super::world::World;
use crate::promises::claims::*;
use crate::support::{Effect, Mode, Process, Run};

impl World {
    /// The state directory is on tmpfs, or on a disk. The boot unit applies the idle mode.
    pub fn reboot(&mut self) -> &'static str {
        for claim in self.model.claims.drain(..) {
            if let Life::Command(held) = claim.life {
                kill_holder(held);
            }
        }
        for index in 0..CARDS {
            self.node.set_mode(index, self.model.idle);
            let card = &mut self.model.cards[index];
            *card = Card {
                drained: card.drained,
                ..Card::default()
            };
        }
        self.model.driver_works = true;
        self.describe_hardware();
        if self.random.bool() {
            let _ = fs::remove_dir_all(self.node.state_dir());
        }
        for id in record_ids(&self.node) {
            date_from_earlier_boot(&self.node, &id);
        }
        "reboot"
    }

    pub fn add_fault(&mut self, index: usize) -> &'static str {
        let card = &mut self.model.cards[index];
        match self.random.u8(..7) {
            0 => self.model.driver_works = false,
            1 => card.ailment = Some(Ailment::Lost),
            2 => card.ailment = Some(Ailment::FailsQueries),
            3 => card.ailment = Some(Ailment::IgnoresSetter),
            // A driver that crashes on every card counts as none.
            4 if index > 0 => card.ailment = Some(Ailment::Crashes),
            _ => card.has_stranger = true,
        }
        self.describe_hardware();
        "fault"
    }

    pub fn mend(&mut self) -> &'static str {
        for (index, card) in std::mem::take(&mut self.model.cards).iter().enumerate() {
            if card.foreign_mode.is_some() {
                self.node.set_mode(index, self.model.idle);
            }
            if card.drained {
                self.administer(&["resume", &self.uuids[index]]);
            }
        }
        self.model.driver_works = true;
        self.describe_hardware();
        "faults mended"
    }

    pub fn set_foreign_mode(&mut self, card: usize) -> &'static str {
        reconcile(&self.node);
        if self.model.may_grant(card) && self.model.cards[card].ailment.is_none() {
            let mode = match self.model.idle {
                Mode::ExclusiveProcess => Mode::Prohibited,
                _ => Mode::ExclusiveProcess,
            };
            self.node.set_mode(card, mode);
            self.model.cards[card].foreign_mode = Some(mode);
        }
        self.compared("mode set by somebody else")
    }

    pub fn drain(&mut self, card: usize) -> &'static str {
        self.administer(&["drain", &self.uuids[card], "--reason", "test"]);
        self.model.cards[card].drained = true;
        "drain"
    }

    fn administer(&self, words: &[&str]) {
        self.node.command("gpulatch").args(words).run().succeeds();
    }

    fn describe_hardware(&self) {
        self.node.edit(|sim| {
            let no_driver = (!self.model.driver_works).then(|| Effect::DriverNotLoaded.always());
            sim.fault = no_driver.into_iter().collect();
            for (gpu, card) in sim.gpu.iter_mut().zip(self.model.cards) {
                let fault = card.ailment.map(|ailment| match ailment {
                    Ailment::Lost => Effect::Lost.always(),
                    Ailment::FailsQueries => Effect::Unknown.on(PROCESS_LIST),
                    Ailment::Crashes => Effect::Crash.on("nvmlDeviceGetComputeMode"),
                    Ailment::IgnoresSetter => Effect::Ignore.always(),
                });
                gpu.fault = fault.into_iter().collect();
                gpu.processes = Vec::<Process>::from_iter(card.has_stranger.then(stranger));
            }
        });
    }
}
