//! The driver's Xid error reports, read from `/dev/kmsg` or a plain file of the same records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::pci::PciAddress;

/// The kernel refuses a read that its next record does not fit in, and none is longer than this.
const LONGEST_RECORD: usize = 8192;

/// Ends one call while the log is being flooded. The next call carries on from there.
const MOST_RECORDS_PER_CALL: usize = 1 << 20;

/// One error report of the driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xid {
    /// The record's number in the kernel log, unique within one boot.
    pub sequence: u64,
    /// The card; for a MIG instance, its parent.
    pub pci: PciAddress,
    pub code: u32,
    pub pid: Option<u32>,
    /// All that follows the code. It may hold a process name, which a user chose.
    pub text: String,
}

/// The Xid that one record reports, if any:
///
/// ```text
/// 4,812,5140900,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:01): 31, pid=4242, name=python, MMU Fault
/// ```
///
/// Each field is read at its fixed place, so that a process name cannot pose as one.
pub fn parse(record: &[u8]) -> Option<Xid> {
    let record = String::from_utf8_lossy(record);
    // Further lines are the record's properties. Newlines in the message itself come escaped.
    let line = record.lines().next()?.trim_start_matches('\u{feff}');
    let (header, message) = line.split_once(';')?;
    let mut header = header.split(',');
    // The kernel gives whatever a program writes to /dev/kmsg a facility other than its own, 0.
    let facility = header.next()?.parse::<u32>().ok()? >> 3;
    if facility != 0 {
        return None;
    }
    let (device, report) = message.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
    let (pci, _instance) = device.split_once(" GPU-I:").unwrap_or((device, ""));
    let (code, text) = report.split_once(',').unwrap_or((report, ""));
    let text = text.trim();
    Some(Xid {
        sequence: header.next()?.parse().ok()?,
        pci: pci.parse().ok()?,
        code: code.trim_end().parse().ok()?,
        pid: pid_in(text),
        text: text.to_owned(),
    })
}

/// With no process to blame, drivers leave the field out or write `'<unknown>'` or 0.
fn pid_in(text: &str) -> Option<u32> {
    let (pid, _) = text.strip_prefix("pid=")?.split_once(',')?;
    pid.parse().ok().filter(|&pid| pid != 0)
}

#[derive(Debug)]
pub(crate) enum KernelLog {
    Device(File),
    Plain(PathBuf),
}

impl KernelLog {
    /// Starts at the oldest record that is still there.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_without_blocking(path)?;
        Ok(if file.metadata()?.is_file() {
            Self::Plain(path.to_owned())
        } else {
            Self::Device(file)
        })
    }

    /// The device gives each Xid once. A plain file gives all that it has, because it may have
    /// been truncated or replaced. Never waits for more.
    pub fn read(&mut self) -> io::Result<Vec<Xid>> {
        match self {
            Self::Device(device) => read_device(device),
            Self::Plain(path) => read_plain(path),
        }
    }
}

fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)
}

/// Each read of the device gives exactly one record.
fn read_device(device: &mut impl Read) -> io::Result<Vec<Xid>> {
    let mut found = Vec::new();
    let mut record = [0; LONGEST_RECORD];
    for _ in 0..MOST_RECORDS_PER_CALL {
        match device.read(&mut record) {
            Ok(0) => break,
            Ok(length) => found.extend(parse(&record[..length])),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => break,
                // EPIPE: the ring wrapped, and the next read gives the oldest record left.
                ErrorKind::BrokenPipe | ErrorKind::Interrupted => {}
                // What was read cannot be read again, so it goes first; a lasting error recurs.
                _ if !found.is_empty() => break,
                _ => return Err(error),
            },
        }
    }
    Ok(found)
}

fn read_plain(path: &Path) -> io::Result<Vec<Xid>> {
    let mut file = match open_without_blocking(path) {
        // Rotated away, and not yet created again.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => BufReader::new(file?),
    };
    let mut found = Vec::new();
    let mut line = Vec::new();
    while file
        .by_ref()
        .take(LONGEST_RECORD as u64)
        .read_until(b'\n', &mut line)?
        > 0
    {
        let ended = line.ends_with(b"\n");
        // A line that stops at its code may be half written: that 7 may yet become 79.
        found.extend(parse(&line).filter(|xid| ended || !xid.text.is_empty()));
        if !ended && (line.len() < LONGEST_RECORD || file.skip_until(b'\n')? == 0) {
            break;
        }
        line.clear();
    }
    Ok(found)
}

#[cfg(test)]
mod tests;
