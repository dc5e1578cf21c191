//! Follows the kernel log from inside a worker, and withholds the cards that it blames.

use crate::{Failure, Node, PciAddress, Snapshot, Xid, kernel_log::KernelLog};
use std::{collections::BTreeMap, io, path::Path};

impl Xid {
    /// What is wrong with the card. Most codes, such as 13, 31, 43 and 45, are a program's fault.
    pub(crate) fn hardware_fault(&self) -> Option<&'static str> {
        match self.code {
            48 => Some("a double-bit ECC error"),
            64 => Some("a failure to retire faulty memory"),
            74 => Some("an NVLink error"),
            79 => Some("fallen off the bus"),
            95 => Some("an uncontained ECC error"),
            119 | 120 => Some("a failure of its GSP firmware"),
            140 => Some("an unrecovered ECC error"),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct XidWatch {
    log: Option<KernelLog>,
    /// Kept, because the device gives each record once and a verdict may fail to be stored.
    latest: BTreeMap<PciAddress, Xid>,
}

impl XidWatch {
    pub fn apply(&mut self, node: &Node, snapshot: &mut Snapshot) {
        let path = &node.config.kernel_log;
        if let Err(error) = self.catch_up(path) {
            snapshot.unread_kernel_log = Some(Failure::io("read", path, &error).message);
        }
        let blamed: BTreeMap<_, _> = (snapshot.gpus.iter().map(|gpu| &gpu.identity))
            .filter_map(|card| Some((card.uuid.clone(), self.latest.get(&card.pci?)?)))
            .filter_map(|(card, xid)| Some((card.clone(), node.weigh_xid(&card, xid)?)))
            .collect();
        for gpu in &mut snapshot.gpus {
            if let Some(xid) = blamed.get(gpu.identity.card()) {
                gpu.xid = Some(xid.clone());
            }
        }
    }

    fn catch_up(&mut self, path: &Path) -> io::Result<()> {
        let log = match &mut self.log {
            Some(log) => log,
            closed => closed.insert(KernelLog::open(path)?),
        };
        let faults = log.read()?.into_iter();
        let faults = faults.filter(|xid| xid.hardware_fault().is_some());
        self.latest.extend(faults.map(|xid| (xid.pci, xid)));
        Ok(())
    }
}
