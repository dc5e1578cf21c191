//! What root can see of a job's `sge_shepherd` in /proc.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Whether `pid` is a real shepherd, rather than a user's look-alike. Needs root.
///
/// A shepherd's real uid is 0; its effective and saved uids are the admin user's. The only process
/// of that real uid which a user could rename is a hard link to a set-uid program such as sudo.
pub fn is_shepherd(pid: u32) -> bool {
    judge(Path::new(&format!("/proc/{pid}"))).unwrap_or(false)
}

fn judge(process: &Path) -> Option<bool> {
    let executable = process.join("exe");
    let target = fs::read_link(&executable).ok()?;
    // The kernel adds the suffix when an upgrade replaces the file under a running job.
    let named = matches!(
        target.file_name()?.to_str()?,
        "sge_shepherd" | "sge_shepherd (deleted)"
    );
    Some(
        named
            && fs::metadata(&executable).ok()?.mode() & nix::libc::S_ISUID == 0
            && (fs::read(process.join("status"))
                .ok()?
                .split(|&byte| byte == b'\n'))
            .any(|line| line.starts_with(b"Uid:\t0\t")),
    )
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
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// A directory shaped like /proc/PID.
    fn process(executable: &str, mode: u32, uids: &str) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join(executable);
        fs::write(&file, "").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        symlink(&file, directory.path().join("exe")).unwrap();
        let status = format!("Name:\tsge_shepherd\nUid:\t{uids}\n");
        fs::write(directory.path().join("status"), status).unwrap();
        directory
    }

    #[test]
    fn a_shepherd_is_known_by_its_real_uid_and_executable() {
        for (executable, mode, uids, genuine) in [
            ("sge_shepherd", 0o755, "0\t64000\t64000\t64000", true),
            ("sge_shepherd (deleted)", 0o755, "0\t0\t0\t0", true),
            ("sge_shepherd", 0o755, "1000\t0\t0\t0", false),
            ("sge_shepherd", 0o4755, "0\t0\t0\t0", false),
            ("sudo", 0o755, "0\t0\t0\t0", false),
        ] {
            let verdict = judge(process(executable, mode, uids).path());
            assert_eq!(verdict, Some(genuine), "{executable} {mode:o} {uids}");
        }
        assert!(!is_shepherd(std::process::id()));
    }

    #[test]
    fn qstat_is_found_under_the_root_then_beside_the_shepherd() {
        let process = process("sge_shepherd", 0o755, "0");
        let root = process.path();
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
