//! This machine: its configuration and the files that go with it.

use crate::{
    Config, Failure, Result,
    ledger::Ledger,
    store::{self, Shelf, Survives},
    trust,
};
use nix::unistd::Pid;
use std::cell::RefCell;

pub struct Node {
    pub config: Config,
    pub ledger: Ledger,
    /// If false, workers take no lock, and nothing is repaired or stored.
    pub(crate) writable: bool,
    /// Workers of this process that were killed and have yet to end.
    pub(crate) stragglers: RefCell<Vec<Pid>>,
}

impl Node {
    /// For looking only. Needs no privilege.
    pub fn read_only(config: Config) -> Self {
        Self {
            ledger: Ledger::new(&config.state_dir),
            config,
            writable: false,
            stragglers: RefCell::default(),
        }
    }

    /// For commands that may write. Creates the state directory if it is missing.
    pub fn open(config: Config) -> Result<Self> {
        let state_dir = &config.state_dir;
        store::create_dirs(state_dir).map_err(|error| Failure::io("create", state_dir, &error))?;
        trust::require_root_only(state_dir)?;
        // A node can grant GPUs without this one; whatever writes there reports its own failure.
        if store::create_dirs(&config.data_dir).is_ok() {
            trust::require_root_only(&config.data_dir)?;
        }
        Ok(Self {
            writable: true,
            ..Self::read_only(config)
        })
    }

    /// Files that mean nothing after a reboot.
    pub fn state(&self, dir: &str) -> Shelf {
        Shelf::new(self.config.state_dir.join(dir), Survives::Kill)
    }

    /// Files that outlive a reboot.
    pub(crate) fn data(&self, dir: &str) -> Shelf {
        Shelf::new(self.config.data_dir.join(dir), Survives::PowerCut)
    }
}

/// Names this boot. A state directory need not be emptied by a reboot, so its files carry this.
pub(crate) fn boot_id() -> Result<&'static str> {
    static ID: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let path = std::path::Path::new("/proc/sys/kernel/random/boot_id");
    if let Some(id) = ID.get() {
        return Ok(id);
    }
    let text = std::fs::read_to_string(path).map_err(|error| Failure::io("read", path, &error))?;
    Ok(ID.get_or_init(|| text.trim().into()))
}
