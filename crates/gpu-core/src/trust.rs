//! The one check on what root reads, loads or writes into.

use crate::{Failure, Kind, Result};
use std::{fs, os::unix::fs::MetadataExt, path::Path};

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Succeeds if nobody but root can change what `path` holds or leads to.
/// Other users act with their own rights, so for them it checks nothing.
pub fn require_root_only(path: &Path) -> Result<()> {
    if !is_root() {
        return Ok(());
    }
    let unreadable = |error| Failure::io("inspect", path, &error);
    let named = std::path::absolute(path).map_err(unreadable)?;
    let real = fs::canonicalize(path).map_err(unreadable)?;
    let through_links = named.ancestors().filter(|_| named != real);
    for step in real.ancestors().chain(through_links) {
        let meta = fs::symlink_metadata(step).map_err(unreadable)?;
        // In a sticky directory such as /tmp, others cannot replace root's entries.
        let sticky_parent = meta.is_dir() && meta.mode() & 0o1000 != 0 && step != real;
        let (fault, remedy) = if meta.uid() != 0 {
            ("is not owned by root", "chown root")
        } else if meta.mode() & 0o022 != 0 && !meta.is_symlink() && !sticky_parent {
            ("is writable by others than root", "chmod go-w")
        } else {
            continue;
        };
        let (path, step) = (path.display(), step.display());
        return Err(Kind::BadSetup.because(format!(
            "root will not use {path}: {step} {fault} ({remedy} {step})"
        )));
    }
    Ok(())
}
