//! How GPUs are named and told apart.

use crate::PciAddress;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// The driver's name for a card or a MIG instance. Safe in a file name and on a shell line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GpuUuid(String);

impl TryFrom<String> for GpuUuid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if plain && (1..=96).contains(&text.len()) {
            Ok(Self(text))
        } else {
            Err(format!("{text:?} is not a GPU's UUID"))
        }
    }
}

impl GpuUuid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What stays the same about a GPU while the driver is loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: GpuUuid,
    /// NVML's index. A MIG instance has none.
    pub index: Option<u32>,
    /// The N of /dev/nvidiaN, which need not equal the index.
    pub minor: Option<u32>,
    pub pci: Option<PciAddress>,
    pub name: String,
    pub memory: Option<u64>,
    /// For a MIG instance, the card that it is part of.
    pub parent: Option<GpuUuid>,
    /// In MIG mode: only its instances can be granted.
    pub partitioned: bool,
}

impl Identity {
    /// A card that is sold as 80 GB reports a little under 80 GiB, and people ask by the label.
    pub fn nominal_memory(&self) -> Option<u64> {
        Some(self.memory?.next_multiple_of(bytesize::GIB))
    }

    pub(crate) fn unknown(uuid: GpuUuid, index: Option<u32>) -> Self {
        Self {
            uuid,
            index,
            minor: None,
            pci: None,
            name: String::new(),
            memory: None,
            parent: None,
            partitioned: false,
        }
    }

    /// The physical card, whose lock, drain and faults cover this GPU.
    pub fn card(&self) -> &GpuUuid {
        self.parent.as_ref().unwrap_or(&self.uuid)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "GPU {index}"),
            None => self.uuid.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Default,
    /// Withdrawn by NVIDIA: it can be read, and is never set.
    ExclusiveThread,
    Prohibited,
    ExclusiveProcess,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a person or a scheduler points at one GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    Index(u32),
    Minor(u32),
    /// A UUID, or enough of its start to tell it from the others.
    Uuid(String),
}

impl Selector {
    pub fn matches(&self, gpu: &Identity) -> bool {
        match self {
            Self::Index(index) => gpu.index == Some(*index),
            Self::Minor(minor) => gpu.minor == Some(*minor),
            Self::Uuid(start) => gpu
                .uuid
                .0
                .get(..start.len())
                .is_some_and(|own| own.eq_ignore_ascii_case(start)),
        }
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_uuid = ["GPU-", "MIG-"]
            .iter()
            .any(|kind| text.to_ascii_uppercase().starts_with(kind));
        match (text.parse(), GpuUuid::try_from(text.to_owned())) {
            (Ok(index), _) => Ok(Self::Index(index)),
            (_, Ok(start)) if is_uuid => Ok(Self::Uuid(start.0)),
            _ => Err(format!(
                "{text:?} names no GPU; give an index or a UUID, as gpu-status shows them"
            )),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "GPU {index}"),
            Self::Minor(minor) => write!(f, "/dev/nvidia{minor}"),
            Self::Uuid(start) => f.write_str(start),
        }
    }
}
