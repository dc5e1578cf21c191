//! What a check can find. docs/health.md explains each code.

use crate::{Failure, GpuUuid, Identity, devices, printable};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub gpu: Option<GpuUuid>,
    /// One line: the card, the evidence and what to do.
    pub text: String,
    /// The evidence that makes it a changed finding when it changes: not a temperature, say.
    /// `None` for something that is over, and so will never be said to have cleared.
    pub(super) gist: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    Critical,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    DriverMissing,
    DriverMismatch,
    DriverHung,
    DriverFailed,
    GpuLost,
    GpuMissing,
    GpuUnresponsive,
    QueryFailed,
    RecoveryAction,
    Xid,
    ModeStuck,
    DamagedRecord,

    RemapFailed,
    EccUncorrectable,
    RemapPending,
    RetirementPending,
    HardwareSlowdown,
    Temperature,
    NvlinkDown,
    PcieWidth,
    ReadingFailed,
    DamagedInventory,
    ModeMismatch,
    ForeignProcess,
    UnclaimedProcess,
    StaleClaim,
    IdleClaim,
    PersistenceOff,
}

impl Code {
    /// Critical is whatever keeps a card from claims until somebody acts.
    pub fn severity(self) -> Severity {
        if self <= Self::DamagedRecord {
            Severity::Critical
        } else {
            Severity::Warning
        }
    }

    pub(super) fn of_outage(failure: &Failure) -> Self {
        let starts = |words| failure.message.starts_with(words);
        if starts(devices::NO_LIBRARY) || starts(devices::NOT_LOADED) {
            Self::DriverMissing
        } else if starts(devices::MISMATCH) {
            Self::DriverMismatch
        } else if failure.message.contains(" hung") {
            Self::DriverHung
        } else {
            Self::DriverFailed
        }
    }

    pub(super) fn on_node(self, text: impl fmt::Display) -> Finding {
        let text = printable(&text.to_string()).into_owned();
        Finding {
            code: self,
            gpu: None,
            gist: Some(text.clone()),
            text,
        }
    }

    pub(super) fn on(self, gpu: &Identity, text: impl fmt::Display) -> Finding {
        let uuid = gpu.index.map(|_| gpu.uuid.to_string());
        let pci = gpu.pci.map(|address| address.to_string());
        let names: Vec<String> = uuid.into_iter().chain(pci).collect();
        let card = match names.join(", ").as_str() {
            "" => gpu.to_string(),
            names => format!("{gpu} ({names})"),
        };
        Finding {
            gpu: Some(gpu.uuid.clone()),
            ..self.on_node(format!("{card}: {text}"))
        }
    }
}

impl Finding {
    pub(super) fn with_gist(self, gist: impl fmt::Display) -> Self {
        Self {
            gist: Some(gist.to_string()),
            ..self
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
