//! Reads one log. Parsing is most of the work, so blocks of lines are parsed side by side, and
//! summed in their order.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::{panic, thread};

use flate2::read::MultiGzDecoder;

use super::record::Record;
use super::tally::{Batch, Tally};

/// A claim of a hundred GPUs takes under 10 KiB.
const LONGEST_LINE: usize = 1 << 20;

const BLOCK_SIZE: usize = 512 << 10;
const BLOCKS_IN_FLIGHT: usize = 4;
const INPUT_BUFFER: usize = 64 << 10;

/// Puts a record in the batch, if the report wants it.
type Select<'a> = &'a (dyn Fn(&mut Batch, &Record) + Sync);

/// Adds the log to `tally`. Lines that are no record give one warning between them.
pub(super) fn read(
    path: &Path,
    select: Select,
    tally: &mut Tally,
    warn: &mut dyn FnMut(String),
) -> io::Result<()> {
    let mut log = BufReader::with_capacity(INPUT_BUFFER, open(path)?);
    let mut skipped = Skipped::default();
    let mut next_line = 1;
    let ending = thread::scope(|scope| {
        let mut parsing = VecDeque::new();
        loop {
            let mut block = Block::starting_at(next_line);
            let more = block.fill(&mut log);
            next_line += block.ends.len();
            parsing.push_back(
                thread::Builder::new().spawn_scoped(scope, move || block.parse(select))?,
            );
            let keep = if matches!(more, Ok(true)) {
                BLOCKS_IN_FLIGHT - 1
            } else {
                0
            };
            for parser in parsing.drain(..parsing.len().saturating_sub(keep)) {
                let (batch, more_skipped) = parser
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause));
                tally.add(&batch);
                skipped.lines += more_skipped.lines;
                skipped.first = skipped.first.take().or(more_skipped.first);
            }
            if !more? {
                return io::Result::Ok(());
            }
        }
    });

    let path = path.display();
    if let Some((line, reason)) = skipped.first {
        let others = match skipped.lines - 1 {
            0 => String::new(),
            others => format!(" and {others} more in this file"),
        };
        warn(format!(
            "{path}:{line}: skipped this line ({reason}){others}"
        ));
    }
    match ending {
        // Not the system's error but the decoder's: the archive is cut short or damaged.
        Err(error) if error.raw_os_error().is_none() => {
            warn(format!(
                "{path}:{next_line}: skipped the rest of the file: {error}"
            ));
            Ok(())
        }
        ending => ending,
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = File::open(path)?;
    match path.extension().and_then(OsStr::to_str) {
        Some("gz") => Ok(Box::new(MultiGzDecoder::new(file))),
        Some("bz2" | "lz4" | "xz" | "zip" | "zst") => Err(io::Error::other(
            "only plain and gzip logs can be read; decompress it first",
        )),
        _ => Ok(Box::new(file)),
    }
}

#[derive(Default)]
struct Skipped {
    lines: usize,
    /// The line's number, and why.
    first: Option<(usize, String)>,
}

/// Consecutive lines, each cut to [`LONGEST_LINE`].
struct Block {
    first_line: usize,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Block {
    fn starting_at(first_line: usize) -> Self {
        Self {
            first_line,
            bytes: Vec::with_capacity(BLOCK_SIZE + INPUT_BUFFER),
            ends: Vec::new(),
        }
    }

    /// Says whether the log may go on. On an error, the lines so far are kept.
    fn fill(&mut self, log: &mut impl BufRead) -> io::Result<bool> {
        while self.bytes.len() < BLOCK_SIZE {
            match log
                .take(LONGEST_LINE as u64)
                .read_until(b'\n', &mut self.bytes)?
            {
                0 => return Ok(false),
                LONGEST_LINE if !self.bytes.ends_with(b"\n") => _ = log.skip_until(b'\n')?,
                _ => {}
            }
            self.ends.push(self.bytes.len());
        }
        Ok(true)
    }

    fn parse(self, select: Select) -> (Batch, Skipped) {
        let (mut batch, mut skipped) = (Batch::default(), Skipped::default());
        let mut start = 0;
        for (number, end) in (self.first_line..).zip(self.ends) {
            let record = match &self.bytes[start..end] {
                line if line.len() == LONGEST_LINE => Err("longer than 1 MiB".into()),
                line => Record::parse(line),
            };
            match &record {
                Ok(Some(record)) => select(&mut batch, record),
                Ok(None) => {}
                Err(reason) => {
                    skipped.lines += 1;
                    skipped
                        .first
                        .get_or_insert_with(|| (number, reason.clone()));
                }
            }
            start = end;
        }
        (batch, skipped)
    }
}
