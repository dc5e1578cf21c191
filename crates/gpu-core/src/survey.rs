//! Takes a snapshot. In a command that may write, it reconciles on the way.

use crate::{
    Cause, ClaimId, ConsolePolicy, Display, Gpu, Identity, Node, Reason, Result, Snapshot, Worker,
    cards::Cards,
    console,
    devices::{DeviceError, Handle},
    inventory, meter, reconcile, withheld,
    xids::XidWatch,
};

/// How much to read. Each level includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// What decides a claim.
    Occupancy,
    Load,
    Health,
}

impl Node {
    pub fn survey(&self, detail: Detail) -> Result<Snapshot> {
        self.surveyor(detail).ask(self.config.nvml_timeout)
    }

    /// For surveying again and again with the driver kept open. Beyond `Occupancy`, a command that
    /// may write also follows the kernel log.
    pub fn surveyor(&self, detail: Detail) -> Worker<'_, Snapshot> {
        let mut xids = XidWatch::default();
        Worker::new(self, move |cards| {
            let mut snapshot = cards.survey(detail, None)?;
            if self.writable && detail >= Detail::Load {
                xids.apply(self, &mut snapshot);
            }
            if snapshot.gpus.iter().any(Gpu::is_unread) || snapshot.unlisted(&self.config) > 0 {
                cards.driver.note_missing_card();
            }
            Ok(snapshot)
        })
    }

    /// What the node's files say, as far as they can be read, when no survey can be taken.
    pub fn known_without_driver(&self, why: impl std::fmt::Display) -> Snapshot {
        let unread = |identity| Gpu::unread(identity, Some(Cause::QueryFailed.because(&why)));
        let known = self.known_gpus().unwrap_or_default();
        let mut snapshot = Snapshot {
            gpus: known.into_iter().map(unread).collect(),
            records: self.ledger.records().unwrap_or_default(),
            blind: true,
            ..Snapshot::default()
        };
        // Each is out of service already, drained or not.
        let _ = withheld::apply(self, &mut snapshot.gpus);
        add_recorded_owners(self, &mut snapshot);
        snapshot
    }
}

impl Cards<'_> {
    /// Tags of the claim `undo` are cleared as if they were dead.
    pub fn survey(&self, detail: Detail, undo: Option<&ClaimId>) -> Result<Snapshot> {
        let node = self.node;
        reconcile::remove_stale(node, Some(self))?;

        let mut gpus = Vec::new();
        for card in &self.open {
            let read = self.visit_card(card, |handle| {
                // The mode is put right first, so that the snapshot shows the result.
                let (owners, trouble) = reconcile::sweep(node, handle, undo);
                let mut read = self.read_card(card.index, handle, detail)?;
                (read[0].0.owners, read[0].0.trouble) = (owners, trouble);
                for (gpu, instance) in &mut read {
                    if let Some(instance) = instance {
                        (gpu.owners, gpu.trouble) = reconcile::sweep(node, instance, undo);
                    }
                }
                Ok(read.into_iter().map(|(gpu, _)| gpu).collect::<Vec<_>>())
            })?;
            let unread = |error| {
                vec![Gpu::unread(
                    Identity::unknown(card.uuid().clone(), Some(card.index)),
                    Some(trouble(error)),
                )]
            };
            gpus.extend(match read {
                Some(Ok(read)) => read,
                Some(Err(error)) => unread(Some(&error)),
                None => unread(None),
            });
        }

        let mut snapshot = Snapshot {
            gpus,
            records: node.ledger.records()?,
            ..Snapshot::default()
        };
        inventory::compare(self, &mut snapshot);
        withheld::apply(node, &mut snapshot.gpus)?;
        add_recorded_owners(node, &mut snapshot);
        if node.writable && detail >= Detail::Load {
            meter::sample(node, &snapshot);
        }
        Ok(snapshot)
    }

    /// The card, then its MIG instances with their handles.
    pub fn read_card<'d>(
        &self,
        index: u32,
        card: &Handle<'d>,
        detail: Detail,
    ) -> Result<Vec<(Gpu, Option<Handle<'d>>)>, DeviceError> {
        let load = |handle: &Handle| {
            if detail >= Detail::Load {
                handle.load()
            } else {
                Default::default()
            }
        };
        let card_load = load(card);
        let identity = card.card_identity(index, &card_load)?;
        let whole = Gpu {
            mode: card.mode()?,
            display: self.display(card)?,
            recovery: card.recovery_action()?.map(String::from),
            load: card_load,
            vitals: (detail >= Detail::Health).then(|| card.vitals()),
            ..Gpu::unread(identity, None)
        };
        if !whole.identity.partitioned {
            return Ok(vec![(
                Gpu {
                    processes: card.compute_processes()?,
                    ..whole
                },
                None,
            )]);
        }
        let recovery = whole.recovery.clone();
        let mut read = vec![(whole, None)];
        for instance in card.instances()? {
            let gpu = Gpu {
                processes: instance.compute_processes()?,
                recovery: recovery.clone(),
                load: load(&instance),
                ..Gpu::unread(instance.identity(Some(&card.uuid))?, None)
            };
            read.push((gpu, Some(instance)));
        }
        Ok(read)
    }

    fn display(&self, card: &Handle) -> Result<Display, DeviceError> {
        Ok(if !card.drives_display()? {
            Display::None
        } else if self.node.config.console == ConsolePolicy::Unattended
            && !console::is_attended(card.graphics_processes()?)
        {
            Display::Unattended
        } else {
            Display::InUse
        })
    }
}

/// Why a card gave no readings: the driver's error, or none if it hangs.
pub(crate) fn trouble(error: Option<&DeviceError>) -> Reason {
    match error {
        Some(error) if error.lost => Cause::Lost.because(error),
        Some(error) => Cause::QueryFailed.because(error),
        None => Cause::Unresponsive.because("a call to it hangs or crashes"),
    }
}

/// Tags are read only on cards that answer, and a GPU whose tag was lost is still its claim's.
fn add_recorded_owners(node: &Node, snapshot: &mut Snapshot) {
    for gpu in &mut snapshot.gpus {
        let uuid = &gpu.identity.uuid;
        for claim in snapshot
            .records
            .claims
            .iter()
            .filter(|claim| claim.has(uuid))
        {
            if !gpu.owners.contains(&claim.id) {
                gpu.owners.push(claim.id.clone());
            }
        }
        for (id, failure) in &snapshot.records.damaged {
            if gpu.owners.contains(id)
                || node
                    .ledger
                    .tag(uuid)
                    .is_ok_and(|tag| tag.claims.contains(id))
            {
                gpu.trouble
                    .get_or_insert(Cause::DamagedRecord.because(failure));
            }
        }
    }
}
