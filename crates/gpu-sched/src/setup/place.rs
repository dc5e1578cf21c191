//! Everything that setup can change, each as one value that can be read, set and removed.

use super::{host::LINKS, sge::Setting};
use gpu_core::{Failure, Result};
use serde::{Deserialize, Serialize};
use std::{
    fmt, fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink},
    path::{Path, PathBuf},
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// Its value is empty.
    Directory {
        path: PathBuf,
    },
    Link {
        path: PathBuf,
    },
    File {
        path: PathBuf,
        mode: u32,
    },
    /// One line of a file that is otherwise the site's. Its value is empty.
    Line {
        path: PathBuf,
        line: String,
    },
    Sge(Setting),
}

/// `None` is a place that holds nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub(super) place: Place,
    pub(super) from: Option<String>,
    pub(super) to: Option<String>,
}

impl Change {
    /// One line, without the text of a file.
    pub(super) fn headline(&self) -> String {
        let place = &self.place;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => format!("change {place} from {from} to {to}"),
            (_, Some(to)) if to.is_empty() || to.contains('\n') => format!("add {place}"),
            (_, Some(to)) => format!("add {place}: {to}"),
            (_, None) => format!("remove {place}"),
        }
    }

    /// The headline, then any file's text.
    pub fn lines(&self) -> Vec<String> {
        let text = self.to.iter().filter(|to| to.contains('\n'));
        let text = text
            .flat_map(|text| text.lines())
            .map(|line| format!("    {line}"));
        [self.headline()].into_iter().chain(text).collect()
    }
}

impl Place {
    /// A role's link or its directory, which a package would have brought. They are never undone:
    /// a daemon that has yet to read its settings again still runs them, and so may a site's script.
    pub fn completes_installation(&self) -> bool {
        match self {
            Self::Directory { .. } => true,
            Self::Link { path } => path.parent().is_some_and(|dir| dir.ends_with(LINKS)),
            _ => false,
        }
    }

    pub fn read(&self) -> Result<Option<String>> {
        let (path, read) = match self {
            Self::Sge(setting) => return setting.read(),
            Self::Directory { path } => (path, fs::metadata(path).map(|_| Some(String::new()))),
            Self::Link { path } => (path, link_target(path).map(Some)),
            Self::File { path, .. } => (path, read_text(path).map(Some)),
            Self::Line { path, line } => {
                let find =
                    |text: String| text.lines().any(|own| own.trim() == line).then(String::new);
                (path, read_text(path).map(find))
            }
        };
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map_err(|error| Failure::io("read", path, &error)),
        }
    }

    pub fn write(&self, value: Option<&str>) -> Result<()> {
        let (path, written) = match (self, value) {
            (Self::Sge(setting), _) => return setting.write(value),
            (Self::Directory { path }, Some(_)) => {
                let open_up = |()| fs::set_permissions(path, fs::Permissions::from_mode(0o755));
                (path, fs::create_dir(path).and_then(open_up))
            }
            (Self::Directory { .. }, None) => return Ok(()),
            (Self::Link { path }, Some(target)) => (path, symlink(target, path)),
            (Self::File { path, mode }, Some(text)) => {
                (path, replace(path, text.as_bytes(), *mode, None))
            }
            (Self::Link { path } | Self::File { path, .. }, None) => (path, fs::remove_file(path)),
            (Self::Line { path, line }, _) => (path, edit(path, line, value.is_some())),
        };
        written.map_err(|error| Failure::io("change", path, &error))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sge(setting) => setting.fmt(f),
            Self::Directory { path } => write!(f, "directory {}", path.display()),
            Self::Link { path } => write!(f, "link {}", path.display()),
            Self::File { path, .. } => write!(f, "file {}", path.display()),
            Self::Line { path, line } => write!(f, "line `{line}` in {}", path.display()),
        }
    }
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

/// A file that is no link leads to itself.
fn link_target(path: &Path) -> io::Result<String> {
    let is_link = fs::symlink_metadata(path)?.is_symlink();
    let target = if is_link {
        fs::read_link(path)?
    } else {
        path.into()
    };
    Ok(target.to_string_lossy().into())
}

/// Adds or removes a line. Every other byte stays, as does the lack of a last line break.
fn edit(path: &Path, line: &str, add: bool) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let (text, meta) = (fs::read(&path)?, fs::metadata(&path)?);
    let mut lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    if add {
        let ends_in_break = lines.last().is_some_and(|last| last.is_empty());
        lines.insert(lines.len() - usize::from(ends_in_break), line.as_bytes());
    } else if let Some(ours) = lines
        .iter()
        .rposition(|own| own.trim_ascii() == line.as_bytes())
    {
        lines.remove(ours);
    }
    replace(
        &path,
        &lines.join(&b'\n'),
        meta.mode(),
        Some((meta.uid(), meta.gid())),
    )
}

/// The draft's name starts with a dot, which sudo and HTCondor both skip.
fn replace(path: &Path, content: &[u8], mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    let mut draft =
        tempfile::NamedTempFile::with_prefix_in(".gpulatch-", path.parent().unwrap_or(path))?;
    draft.write_all(content)?;
    let (file, (uid, gid)) = (draft.as_file(), owner.unzip());
    fchown(file, uid, gid)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.sync_all()?;
    draft.persist(path)?;
    Ok(())
}
