//! The line of manual claims that wait. A place in it holds no GPU: it only keeps later manual
//! claims off the GPUs that this one could use.

use super::{Request, Wanted};
use crate::{Gpu, Node, Process, ProcessInfo, Result, Snapshot, node::boot_id, store::Shelf};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

const SHELF: &str = "queue";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiter {
    pub uid: u32,
    pub user: String,
    pub wanted: Wanted,
    #[serde(with = "humantime_serde")]
    pub since: SystemTime,
    pub caller: Process,
    boot_id: String,
}

/// A place in line, given up when dropped.
pub(super) struct Ticket {
    shelf: Shelf,
    name: String,
}

impl Ticket {
    pub fn draw(node: &Node, request: &Request, caller: Process) -> Result<Self> {
        // Names sort in order of arrival, by a clock that cannot be set back.
        let arrival =
            clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        let ticket = Self {
            shelf: node.state(SHELF),
            name: format!("{:020}-{}", arrival.as_nanos(), caller.pid),
        };
        let (user, wanted) = (request.user.clone(), request.wanted.clone());
        let waiter = Waiter {
            uid: request.uid,
            user,
            wanted,
            since: SystemTime::now(),
            caller,
            boot_id: boot_id()?.into(),
        };
        ticket.shelf.discard_drafts();
        ticket.shelf.write(&ticket.name, &waiter)?;
        Ok(ticket)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.shelf.remove(&self.name);
    }
}

impl Node {
    /// First in line first.
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        ahead_of(self, None)
    }
}

/// A claim with no ticket comes after everyone.
pub(super) fn ahead_of(node: &Node, ticket: Option<&Ticket>) -> Result<Vec<Waiter>> {
    let shelf = node.state(SHELF);
    let mut ahead = Vec::new();
    for name in shelf
        .names()?
        .iter()
        .take_while(|name| ticket.is_none_or(|own| **name < own.name))
    {
        let waiter = shelf.read::<Waiter>(name).ok().flatten();
        match waiter.filter(|waiter| {
            boot_id().is_ok_and(|boot| boot == waiter.boot_id) && waiter.caller.is_alive()
        }) {
            // After Ctrl-Z it could not take its turn. It keeps its place for when it goes on.
            Some(waiter) if ProcessInfo::of(waiter.caller.pid).is_some_and(|info| info.stopped) => {
            }
            Some(waiter) => ahead.push(waiter),
            None if node.writable => drop(shelf.remove(name)?),
            None => {}
        }
    }
    Ok(ahead)
}

impl Waiter {
    /// One that waits for a drained or lost card must not keep everyone off the others.
    pub(super) fn reserves(&self, gpu: &Gpu, snapshot: &Snapshot) -> bool {
        let usable = |gpu: &&Gpu| gpu.is_in_service() && self.wanted.accepts(&gpu.identity);
        usable(&gpu) && snapshot.devices().filter(usable).count() >= self.wanted.count
    }
}
