//! The syntax that slurm.conf, gres.conf and cgroup.conf share.
//!
//! slurmd has accepted these files already, so whatever is not understood here is passed over.

use super::hostlist;
use gpu_core::{Failure, Kind, Result};
use std::{fs::File, io::Read, path::Path};

const MAX_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 8;

/// The `Key=value` pairs of one line.
pub(super) struct Line {
    pairs: Vec<(String, String)>,
    /// For messages: the file and the line's number.
    place: String,
}

impl Line {
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.pairs.iter();
        let (_, value) = pairs.rfind(|(own, _)| own.eq_ignore_ascii_case(key))?;
        Some(value)
    }

    /// Whether the key has this value, in any case.
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key)
            .is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    /// The names that the key lists. None if the line lacks it.
    pub fn names(&self, key: &str) -> Result<Vec<String>> {
        hostlist::expand(self.get(key).unwrap_or_default())
            .map_err(|why| Kind::BadSetup.because(format!("{}: {why}", self.place)))
    }

    pub fn names_node(&self, node: &str) -> Result<bool> {
        Ok(self.names("NodeName")?.iter().any(|name| name == node))
    }
}

/// The file's lines with those of its includes. `cluster` stands for `%c` in their names.
pub(super) fn read(path: &Path, cluster: &str) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    include(path, cluster, 0, &mut lines)?;
    Ok(lines)
}

fn include(path: &Path, cluster: &str, depth: usize, lines: &mut Vec<Line>) -> Result<()> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::io("read", path, &error))?;
    let refuse = |why| Err(Kind::BadSetup.because(format!("{} {why}", path.display())));
    if bytes.len() as u64 > MAX_BYTES {
        return refuse("is over 16 MiB; is it the right file?");
    } else if depth > MAX_INCLUDE_DEPTH {
        return refuse("is more than 8 includes deep; does it include itself?");
    }

    let text = String::from_utf8_lossy(&bytes);
    let mut joined = String::new();
    // The empty line at the end closes a last line that asks to be continued.
    let physical = text.trim_start_matches('\u{feff}').lines().chain([""]);
    for (line, number) in physical.map(without_comment).zip(1..) {
        if let Some(start) = line.strip_suffix('\\') {
            joined.push_str(start);
            continue;
        }
        let whole = std::mem::take(&mut joined) + line;
        match whole.trim().split_once(char::is_whitespace) {
            Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                let name = name.trim().replace("%c", &cluster.to_lowercase());
                let beside = path.parent().unwrap_or(path).join(name);
                include(&beside, cluster, depth + 1, lines)?;
            }
            _ if whole.is_empty() => {}
            _ => lines.push(Line {
                pairs: pairs(&whole),
                place: format!("{}, line {number}", path.display()),
            }),
        }
    }
    Ok(())
}

fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|(at, _)| &line[..at]);
    let text = marks.find(|before| !before.ends_with('\\'));
    text.unwrap_or(line).trim_end()
}

fn pairs(mut rest: &str) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    while let Some((key, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        pairs.push((key.trim().into(), value.into()));
    }
    pairs
}
