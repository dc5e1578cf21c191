//! Finds usage logs.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use gpu_core::printable;
use gpu_core::usage_log::FILE_NAME;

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
