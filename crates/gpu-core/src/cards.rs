//! A worker's way to the cards: every call on one is made under its lock, one card at a time.

use crate::{
    GpuUuid, Identity, Kind, Node, Result,
    devices::{DeviceError, Driver, Handle},
    worker::Whereabouts,
};
use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

pub(crate) struct Cards<'w> {
    pub node: &'w Node,
    pub driver: &'w Driver,
    pub open: Vec<Card<'w>>,
    /// Indices that did not open, with the driver's error, or `None` for a card that hangs.
    pub closed: Vec<(u32, Option<DeviceError>)>,
    /// When the supervisor will give up.
    pub deadline: Instant,
    whereabouts: &'w Whereabouts,
    /// Cards whose lock did not come free. Each is waited for once.
    locked_out: RefCell<Vec<u32>>,
}

/// The handle is private, so that no call can be made without the lock.
pub(crate) struct Card<'w> {
    pub index: u32,
    handle: Handle<'w>,
}

impl Card<'_> {
    pub fn uuid(&self) -> &GpuUuid {
        &self.handle.uuid
    }

    /// The other end of a query on two cards, which is made under the first one's lock.
    pub fn as_peer(&self) -> &Handle<'_> {
        &self.handle
    }
}

impl<'w> Cards<'w> {
    /// These calls alone take no lock: a lock is named by the UUID, which they find out.
    pub fn open(
        node: &'w Node,
        driver: &'w Driver,
        whereabouts: &'w Whereabouts,
        avoid: &[u32],
        only: Option<u32>,
        deadline: Instant,
    ) -> Result<Self> {
        let count = driver.count()?;
        if count > 0 && (0..count).all(|index| avoid.contains(&index)) {
            return Err(Kind::NoDriver.because(
                "the NVIDIA driver has hung or crashed on every GPU; see the kernel log",
            ));
        }
        let (mut open, mut closed) = (Vec::new(), Vec::new());
        for index in (0..count).filter(|&index| only.is_none_or(|only| only == index)) {
            match (!avoid.contains(&index))
                .then(|| whereabouts.on_card(index, || driver.open(index)))
            {
                Some(Ok(handle)) => open.push(Card { index, handle }),
                failed => closed.push((index, failed.and_then(Result::err))),
            }
        }
        Ok(Self {
            node,
            driver,
            open,
            closed,
            deadline,
            whereabouts,
            locked_out: RefCell::default(),
        })
    }

    /// `None` if the card's lock did not come free: another worker is stuck on it.
    pub fn visit_card<T>(
        &self,
        card: &Card<'w>,
        calls: impl FnOnce(&Handle<'w>) -> T,
    ) -> Result<Option<T>> {
        if self.locked_out.borrow().contains(&card.index) {
            return Ok(None);
        }
        let _lock = if self.node.writable {
            let Some(lock) = self
                .node
                .ledger
                .lock(card.uuid().as_str(), self.patience())?
            else {
                self.locked_out.borrow_mut().push(card.index);
                return Ok(None);
            };
            Some(lock)
        } else {
            None
        };
        Ok(Some(
            self.whereabouts.on_card(card.index, || calls(&card.handle)),
        ))
    }

    /// The same for a card or a MIG instance. Also `None` if it is no longer there.
    pub fn visit<T>(&self, gpu: &Identity, calls: impl FnOnce(&Handle) -> T) -> Result<Option<T>> {
        let Some(card) = self.card_of(gpu) else {
            return Ok(None);
        };
        let visited = self.visit_card(card, |handle| match gpu.parent {
            None => Some(calls(handle)),
            Some(_) => handle
                .instances()
                .ok()?
                .iter()
                .find(|instance| instance.uuid == gpu.uuid)
                .map(calls),
        });
        Ok(visited?.flatten())
    }

    pub fn card_of(&self, gpu: &Identity) -> Option<&Card<'w>> {
        self.open.iter().find(|card| card.uuid() == gpu.card())
    }

    /// A share of the time that is left, so that several stuck cards still leave some for the rest.
    pub fn patience(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now()) / 6
    }
}
