//! What root can see of a job's `sge_shepherd` in /proc.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpu_core::Process;

use crate::{Hook, daemon};

/// Whether `process` is a real shepherd, rather than a user's look-alike. Needs root.
pub(super) fn is_shepherd(process: Process) -> bool {
    daemon::is_genuine(process, "sge_shepherd")
}

/// The shepherd that runs this hook, directly or through a script of the site's.
pub(super) fn of_hook() -> gpu_core::Result<Process> {
    let parent = Hook::parent()?;
    let mut above = parent.lineage().map(|ancestor| ancestor.process);
    Ok(above
        .find(|&process| is_shepherd(process))
        .unwrap_or(parent))
}

/// The Grid Engine that started a shepherd. A shepherd has execd's environment, not the job's.
#[derive(Debug)]
pub struct Installation {
    pub qstat: PathBuf,
    /// What a client needs to reach the master: SGE_ROOT, cell, architecture and ports.
    pub environment: Vec<(&'static str, OsString)>,
}

const CLIENT_VARIABLES: [&str; 6] = [
    "SGE_ROOT",
    "SGE_CELL",
    "SGE_ARCH",
    "SGE_QMASTER_PORT",
    "SGE_EXECD_PORT",
    "LD_LIBRARY_PATH",
];

impl Installation {
    pub fn of_shepherd(pid: u32) -> Result<Self> {
        Self::of_process(Path::new(&format!("/proc/{pid}")))
    }

    fn of_process(process: &Path) -> Result<Self> {
        let path = process.join("environ");
        let environ = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let get = |name: &str| {
            (environ.split(|&byte| byte == 0))
                .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
                .map(OsStr::from_bytes)
        };
        let root = get("SGE_ROOT").context("the shepherd's environment has no SGE_ROOT")?;
        let places = [
            get("SGE_ARCH").map(|arch| Path::new(root).join("bin").join(arch).join("qstat")),
            // Not every start-up script exports SGE_ARCH, and Debian's $SGE_ROOT/bin is empty.
            fs::read_link(process.join("exe"))
                .ok()
                .map(|exe| exe.with_file_name("qstat")),
        ];
        let qstat = (places.into_iter().flatten())
            // A relative path would be looked up in the job's working directory.
            .find(|place| place.is_absolute() && place.is_file())
            .unwrap_or_else(|| "/usr/bin/qstat".into());
        let environment = (CLIENT_VARIABLES.into_iter())
            .filter_map(|name| Some((name, get(name)?.to_owned())))
            .collect();
        Ok(Self { qstat, environment })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn qstat_is_found_under_the_root_then_beside_the_shepherd() {
        // Shaped like /proc/PID.
        let process = tempfile::tempdir().unwrap();
        let root = process.path();
        symlink(root.join("sge_shepherd"), root.join("exe")).unwrap();
        let environ = format!(
            "SGE_ROOTS=x\0SGE_ROOT={}\0SGE_ARCH=lx\0HOME=/\0",
            root.display()
        );
        fs::write(root.join("environ"), environ).unwrap();
        let found = || Installation::of_process(root).unwrap();
        assert_eq!(
            found().environment,
            [("SGE_ROOT", root.into()), ("SGE_ARCH", "lx".into())]
        );
        assert_eq!(found().qstat, Path::new("/usr/bin/qstat"));
        fs::create_dir_all(root.join("bin/lx")).unwrap();
        for place in ["qstat", "bin/lx/qstat"] {
            fs::write(root.join(place), "").unwrap();
            assert_eq!(found().qstat, root.join(place));
        }
    }
}
