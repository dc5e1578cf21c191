//! PCI addresses, which NVML, procfs and the kernel log each spell differently.

use std::str::FromStr;
use std::{fmt, fs};

use anyhow::Context;
use serde::{Deserialize, Serialize};

/// Where a card sits. The function number is left out, as it is in an Xid line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

/// As sysfs and procfs name the card: `0000:3b:00.0`.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.0",
            self.domain, self.bus, self.device
        )
    }
}

/// Reads `00000000:3B:00.0` (NVML), `0000:3b:00.0` (procfs) and `PCI:0000:3b:00` (an Xid line).
impl FromStr for PciAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        parse(text.trim())
            .with_context(|| format!("{text:?} is not a PCI address such as 0000:3b:00.0"))
    }
}

fn parse(text: &str) -> Option<PciAddress> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
    hex(function, 7)?;
    let mut fields = slot.splitn(3, ':');
    Some(PciAddress {
        domain: hex(fields.next()?, u32::MAX)?,
        bus: hex(fields.next()?, 0xff)?,
        device: hex(fields.next()?, 0xff)?,
    })
}

fn hex(digits: &str, highest: u32) -> Option<u32> {
    let value = u32::from_str_radix(digits, 16).ok()?;
    (value <= highest && !digits.starts_with('+')).then_some(value)
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

/// Whether the bus has an NVIDIA display or 3D controller that is not set aside for a guest.
pub(crate) fn has_nvidia_gpu() -> bool {
    let devices = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten();
    devices.flatten().map(|entry| entry.path()).any(|device| {
        let read = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
        read("vendor").trim() == "0x10de"
            && read("class").starts_with("0x03")
            && !fs::read_link(device.join("driver")).is_ok_and(|it| it.ends_with("vfio-pci"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_card() {
        let card = PciAddress {
            domain: 0,
            bus: 0x3b,
            device: 0,
        };
        for text in [
            "00000000:3B:00.0",
            "0000:3b:00.0\n",
            "PCI:0000:3b:00",
            "0000:3b:00",
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap(), card);
        }
    }

    #[test]
    fn an_address_is_stored_as_sysfs_spells_it() {
        for json in [r#""0000:3b:00.0""#, r#""10000:01:1e.0""#] {
            let card: PciAddress = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&card).unwrap(), json);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "", "3b:00.0", "0:0:0:0", "0:100:0", "0:+1:0", "0:0:0.", "0:0:0.8", "0:é:0",
        ] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
