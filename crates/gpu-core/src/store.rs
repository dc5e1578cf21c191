//! Small versioned JSON files, replaced whole, readable by all whatever the umask.

use crate::{Failure, Kind, Process, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File, Permissions},
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind::NotFound, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

const SCHEMA: u32 = 1;
const DRAFT: &str = ".draft-";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Survives {
    Kill,
    PowerCut,
}

/// A directory of `NAME.json` files. It is created by the first write.
pub struct Shelf {
    dir: PathBuf,
    survives: Survives,
}

impl Shelf {
    pub(crate) fn new(dir: PathBuf, survives: Survives) -> Self {
        Self { dir, survives }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.json"))
    }

    /// `None` only if the file is not there: one that cannot be understood is an error.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct Header {
            schema: u32,
        }
        let path = self.path(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == NotFound => return Ok(None),
            other => other.map_err(|error| Failure::io("read", &path, &error))?,
        };
        let damaged =
            |error| Kind::BadSetup.because(format!("{} is damaged ({error})", path.display()));
        match serde_json::from_slice::<Header>(&bytes)
            .map_err(damaged)?
            .schema
        {
            SCHEMA => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
            other => Err(Kind::BadSetup.because(format!(
                "{} has format {other}, which needs a newer gpulatch",
                path.display()
            ))),
        }
    }

    pub fn write<T: Serialize>(&self, name: &str, body: &T) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            schema: u32,
            #[serde(flatten)]
            body: &'a T,
        }
        // Nothing else would ever clear these away, not even a reboot.
        if self.survives == Survives::PowerCut {
            self.discard_drafts();
        }
        let path = self.path(name);
        serde_json::to_string(&Versioned {
            schema: SCHEMA,
            body,
        })
        .map_err(io::Error::from)
        .and_then(|json| replace(&path, (json + "\n").as_bytes(), self.survives))
        .map_err(|error| Failure::io("write", &path, &error))
    }

    /// True if this call removed the file, which holds for only one of several racing callers.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let path = self.path(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == NotFound => Ok(false),
            other => other
                .map(|()| true)
                .map_err(|error| Failure::io("remove", &path, &error)),
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let files = self.files()?;
        let mut names: Vec<_> = files
            .iter()
            .filter_map(|file| file.strip_suffix(".json"))
            .map(String::from)
            .collect();
        names.sort();
        Ok(names)
    }

    /// Removes what writers left when they were killed.
    pub(crate) fn discard_drafts(&self) {
        for file in self.files().unwrap_or_default() {
            let writer = file
                .strip_prefix(DRAFT)
                .and_then(|rest| rest.split('-').next()?.parse().ok());
            if writer.is_some_and(|pid| Process::with_pid(pid).is_none()) {
                let _ = fs::remove_file(self.dir.join(file));
            }
        }
    }

    fn files(&self) -> Result<Vec<String>> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        match fs::read_dir(&self.dir).and_then(|entries| entries.map(name).collect()) {
            Err(error) if error.kind() == NotFound => Ok(Vec::new()),
            other => other.map_err(|error| Failure::io("list", &self.dir, &error)),
        }
    }
}

/// Readers see the old content or the new, never a part.
pub(crate) fn replace(path: &Path, content: &[u8], survives: Survives) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    create_dirs(dir)?;
    let draft = dir.join(format!("{DRAFT}{}-{}", std::process::id(), unique_name()));
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o644)
        .open(&draft)?;
    let durable = survives == Survives::PowerCut;
    (|| {
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(content)?;
        if durable {
            file.sync_all()?;
        }
        fs::rename(&draft, path)?;
        if durable {
            File::open(dir)?.sync_all()
        } else {
            Ok(())
        }
    })()
    .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Creates what is missing of `dir`, with mode 0755.
pub(crate) fn create_dirs(dir: &Path) -> io::Result<()> {
    use nix::sys::stat::{Mode, umask};
    if dir.is_dir() {
        return Ok(());
    }
    // Not a chmod afterwards: a kill in between would leave the directory closed for good.
    let inherited = umask(Mode::empty());
    let created = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(dir);
    umask(inherited);
    created
}

/// 64 random bits in hex.
pub(crate) fn unique_name() -> String {
    // A forked child has its parent's random keys, so the pid and the time go in too.
    format!(
        "{:016x}",
        RandomState::new().hash_one((std::process::id(), SystemTime::now()))
    )
}
