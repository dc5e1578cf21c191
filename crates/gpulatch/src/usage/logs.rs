//! Finds usage logs and reads them line by line.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::read::MultiGzDecoder;
use gpu_core::text::printable;
use gpu_core::usage_log::FILE_NAME;

use super::record::Record;

/// A claim of a hundred GPUs takes under 10 KiB.
const LONGEST_LINE: usize = 1 << 20;

const INPUT_BUFFER: usize = 64 << 10;

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", printable(&path.to_string_lossy()))
}

/// The log in `data_dir` and its rotations.
pub(super) fn of_this_node(data_dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut logs = match entries(data_dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.with_context(|| cannot_read(data_dir))?,
    };
    logs.retain(|path| name_of(path).starts_with(FILE_NAME) && path.is_file());
    Ok(logs)
}

/// The files among `paths`, and the logs anywhere below its directories.
pub(super) fn under(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut logs = Vec::new();
    for path in paths {
        if !path.is_dir() {
            logs.push(path.clone());
            continue;
        }
        let before = logs.len();
        search(path, &mut HashSet::new(), &mut logs)?;
        ensure!(
            logs.len() > before,
            "no file under {} has .jsonl in its name; name the logs themselves",
            printable(&path.to_string_lossy())
        );
    }
    Ok(logs)
}

fn search(
    dir: &Path,
    visited: &mut HashSet<PathBuf>,
    logs: &mut Vec<PathBuf>,
) -> anyhow::Result<()> {
    // Links are followed, and may lead in a circle.
    if !visited.insert(dir.canonicalize().with_context(|| cannot_read(dir))?) {
        return Ok(());
    }
    for path in entries(dir).with_context(|| cannot_read(dir))? {
        if path.is_dir() {
            search(&path, visited, logs)?;
        } else if name_of(&path).contains(".jsonl") && path.is_file() {
            logs.push(path);
        }
    }
    Ok(())
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Passes each record to `count`. Lines that are no record give one warning between them.
pub(super) fn read(
    path: &Path,
    mut count: impl FnMut(&Record),
    warn: &mut dyn FnMut(String),
) -> io::Result<()> {
    let mut log = BufReader::with_capacity(INPUT_BUFFER, open(path)?);
    let mut line = Vec::new();
    let mut first_skipped = None;
    let mut skipped = 0u64;
    for number in 1u64.. {
        let record = match next_line(&mut log, &mut line) {
            Ok(0) => break,
            Ok(LONGEST_LINE..) => Err("longer than 1 MiB".into()),
            Ok(_) => Record::parse(&line),
            // Not the system's error but the decoder's: the archive is cut short or damaged.
            Err(error) if error.raw_os_error().is_none() => {
                warn(format!(
                    "{}:{number}: skipped the rest of the file: {error}",
                    path.display()
                ));
                break;
            }
            Err(error) => return Err(error),
        };
        match record {
            Ok(record) => record.iter().for_each(&mut count),
            Err(reason) => {
                first_skipped.get_or_insert((number, reason));
                skipped += 1;
            }
        }
    }
    if let Some((number, reason)) = first_skipped {
        let others = match skipped - 1 {
            0 => String::new(),
            others => format!(" and {others} more in this file"),
        };
        warn(format!(
            "{}:{number}: skipped this line ({reason}){others}",
            path.display()
        ));
    }
    Ok(())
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

/// Moves past one line, keeps at most [`LONGEST_LINE`] bytes of it, and says how many.
fn next_line(log: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    let length = log.take(LONGEST_LINE as u64).read_until(b'\n', line)?;
    if length == LONGEST_LINE && !line.ends_with(b"\n") {
        log.skip_until(b'\n')?;
    }
    Ok(length)
}
