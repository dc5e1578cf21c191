//! The sensor's view of the node, and its hold on the driver.

use crate::desk;
use gpu_core::{Config, Detail, Failure, GpuUuid, Node, Result, Snapshot, Worker};
use std::time::Instant;

pub struct Site {
    node: Node,
    /// Why no claim could be made here, whatever the cards say.
    unusable: Option<Failure>,
    configured: bool,
}

impl Site {
    /// `fallback` serves in place of a configuration that did not load.
    pub fn open(loaded: Result<Config>, fallback: &Config) -> Self {
        let configured = loaded.is_ok();
        let fallback = loaded.as_ref().unwrap_or(fallback).clone();
        let (node, unusable) = match loaded.and_then(open_node) {
            Ok(node) => (node, None),
            Err(failure) => (Node::read_only(fallback), Some(failure)),
        };
        Self {
            node,
            unusable,
            configured,
        }
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    /// Whether opening it again could give nothing better.
    pub fn is_current(&self, loaded: &Result<Config>) -> bool {
        self.unusable.is_none() && loaded.as_ref().is_ok_and(|now| now == self.config())
    }
}

/// A node that may write if this user may, and one that only looks otherwise.
pub fn open_node(config: Config) -> Result<Node> {
    if desk::can_write_state(&config) {
        Node::open(config)
    } else {
        Ok(Node::read_only(desk::for_viewing(config)))
    }
}

pub struct Probe<'s> {
    site: &'s Site,
    worker: Worker<'s, Snapshot>,
    /// The GPUs that the worker keeps open between reports.
    held: Vec<GpuUuid>,
}

impl<'s> Probe<'s> {
    pub fn new(site: &'s Site) -> Self {
        Self {
            site,
            worker: site.node.surveyor(Detail::Load),
            held: Vec::new(),
        }
    }

    /// Returns within `nvml_timeout`. With a failure, the snapshot has no GPU in service.
    pub fn look(&mut self) -> (Snapshot, Option<Failure>) {
        let node = &self.site.node;
        let (snapshot, failure) = match self.survey() {
            Ok(snapshot) => (snapshot, None),
            Err(failure) if !self.site.configured => (Snapshot::default(), Some(failure)),
            Err(failure) => (node.known_without_driver(&failure), Some(failure)),
        };
        // An open NVML blocks the reset of a drained card, and the reload of a failed driver.
        if failure.is_none() && snapshot.gpus.iter().all(|gpu| gpu.drain.is_none()) {
            let uuids = snapshot.gpus.iter().map(|gpu| gpu.identity.uuid.clone());
            self.held = uuids.collect();
        } else {
            self.let_go();
        }
        (snapshot, failure)
    }

    pub fn holds_cards(&self) -> bool {
        !self.held.is_empty()
    }

    /// For the time between reports, so that a reset need not wait for the next one.
    pub fn let_go_if_drained(&mut self) {
        if self.drained().iter().any(|gpu| self.held.contains(gpu)) {
            self.let_go();
        }
    }

    fn let_go(&mut self) {
        self.worker.let_go();
        self.held.clear();
    }

    fn survey(&mut self) -> Result<Snapshot> {
        let node = &self.site.node;
        if let Some(failure) = &self.site.unusable {
            return Err(failure.clone());
        }
        // Starting NVML would load the kernel module again in the middle of an upgrade.
        if self.is_all_drained() {
            return Ok(node.known_without_driver("not read while every card is drained"));
        }
        // The rest is for ending a stuck worker and for printing.
        let (began, limit) = (Instant::now(), node.config.nvml_timeout * 9 / 10);
        self.worker.ask(limit).or_else(|failure| {
            // A driver that was restarted or replaced fails old clients only.
            if self.holds_cards() && began.elapsed() < limit / 2 {
                self.worker.ask(limit.saturating_sub(began.elapsed()))
            } else {
                Err(failure)
            }
        })
    }

    fn is_all_drained(&self) -> bool {
        let drained = self.drained();
        !drained.is_empty()
            && self.site.node.known_gpus().is_ok_and(|known| {
                !known.is_empty() && known.iter().all(|gpu| drained.contains(gpu.card()))
            })
    }

    /// If they cannot be listed, the survey fails and says why.
    fn drained(&self) -> Vec<GpuUuid> {
        self.site.node.drained_gpus().unwrap_or_default()
    }
}
