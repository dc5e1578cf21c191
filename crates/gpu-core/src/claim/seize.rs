//! Takes one GPU, under its lock: check it again, write the tag, set the mode, read it back.

use super::take::Taker;
use crate::{
    Display, Gpu, Result, Snapshot,
    devices::{Handle, Switch},
    ledger::Tag,
    reconcile, trust,
};

pub(super) enum Seizure {
    Taken {
        switched: bool,
        energy: Option<u64>,
    },
    /// It has changed since the survey.
    Overtaken(Box<Gpu>),
    Refused(String),
}

impl Taker<'_> {
    pub(super) fn seize(
        &self,
        handle: &Handle,
        surveyed: &Gpu,
        snapshot: &Snapshot,
    ) -> Result<Seizure> {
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
        if !self.is_free(&now, snapshot) {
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
}
