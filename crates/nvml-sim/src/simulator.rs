//! The simulator's directory, as both the library and a test see it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::gettid;

use crate::description::{Description, Mode};
use crate::exports::SYMBOLS;
use crate::fault::{is_setter, names};

/// `calls` holds a native `u64` for each of [`SYMBOLS`], then this one, for calls that hung.
pub(crate) const HANGS: usize = SYMBOLS.len();
pub(crate) const COUNTERS: usize = HANGS + 1;

/// A directory that holds a copy of the library and its state.
#[derive(Debug)]
pub struct Simulator {
    pub(crate) dir: PathBuf,
}

impl Simulator {
    /// Installs the library that Cargo built beside the running test into `dir`, for all users.
    pub fn install(dir: &Path, node: &Description) -> Result<Self> {
        let simulator = Self {
            dir: dir.to_owned(),
        };
        fs::create_dir(dir.join("modes"))?;
        fs::set_permissions(dir.join("modes"), Permissions::from_mode(0o777))?;
        replace(&simulator.calls_file(), &[0; COUNTERS * 8], 0o666)?;
        simulator.copy_library(&node.missing_symbols)?;
        simulator.describe(node)?;
        Ok(simulator)
    }

    pub fn library(&self) -> PathBuf {
        self.dir.join("libnvidia-ml.so.1")
    }

    pub fn description(&self) -> Result<Description> {
        Description::parse(&fs::read_to_string(self.node_file())?)
    }

    /// Changes the node. Processes that have the library loaded see all of it but `missing_symbols`.
    pub fn edit(&self, change: impl FnOnce(&mut Description)) -> Result<()> {
        let mut node = self.description()?;
        let missing_before = node.missing_symbols.clone();
        change(&mut node);
        if node.missing_symbols != missing_before {
            self.copy_library(&node.missing_symbols)?;
        }
        self.describe(&node)
    }

    /// The mode of every card, by position.
    pub fn modes(&self) -> Result<Vec<Mode>> {
        let node = self.description()?;
        (0..node.gpu.len())
            .map(|position| self.mode(&node, position))
            .collect()
    }

    /// Sets a mode without counting as a call.
    pub fn set_mode(&self, position: usize, mode: Mode) -> Result<()> {
        let modes = self.dir.join("modes");
        let draft = modes.join(format!(".{position}.{}", gettid()));
        fs::create_dir_all(&modes)?;
        // A killed caller with the same thread id may have left one.
        let _ = fs::remove_file(&draft);
        symlink(mode.name(), &draft)?;
        Ok(fs::rename(draft, modes.join(position.to_string()))?)
    }

    /// Calls begun by all processes. A name without `_vN` covers every version.
    pub fn calls(&self, function: &str) -> Result<u64> {
        let known = SYMBOLS.iter().any(|symbol| names(function, symbol));
        ensure!(known, "{function} is not a simulated function");
        self.sum(|symbol| names(function, symbol))
    }

    /// Calls of any setter, including those that failed.
    pub fn setter_calls(&self) -> Result<u64> {
        self.sum(is_setter)
    }

    /// Calls that have ever entered a hang.
    pub fn hangs(&self) -> Result<u64> {
        Ok(self.counters()?[HANGS])
    }

    pub(crate) fn node_file(&self) -> PathBuf {
        self.dir.join("node.toml")
    }

    pub(crate) fn calls_file(&self) -> PathBuf {
        self.dir.join("calls")
    }

    pub(crate) fn mode(&self, node: &Description, position: usize) -> Result<Mode> {
        if node.gpu[position].mig.is_some() {
            return Ok(Mode::Default);
        }
        let name = match fs::read_link(self.dir.join(format!("modes/{position}"))) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(node.gpu[position].mode);
            }
            link => link.with_context(|| format!("modes/{position} must be a symbolic link"))?,
        };
        let mode = Mode::ALL
            .into_iter()
            .find(|mode| name == Path::new(mode.name()));
        mode.with_context(|| format!("modes/{position}: {name:?} is not a compute mode"))
    }

    fn describe(&self, node: &Description) -> Result<()> {
        let text = toml::to_string(node)?;
        Description::parse(&text)?;
        replace(&self.node_file(), text.as_bytes(), 0o644)
    }

    /// A copy and never a link: the loader takes two names of one inode for the same library.
    fn copy_library(&self, missing_symbols: &[String]) -> Result<()> {
        let built = std::env::current_exe()?.with_file_name("libnvml_sim.so");
        let mut image = fs::read(&built).with_context(|| format!("reading {built:?}"))?;
        for symbol in missing_symbols {
            // The dynamic string table comes before any other mention of the name.
            let entry = format!("{symbol}\0");
            let start = image
                .windows(entry.len())
                .position(|bytes| bytes == entry.as_bytes());
            let start = start.with_context(|| format!("{symbol} is not a simulated symbol"))?;
            image[start] = b'_';
        }
        replace(&self.library(), &image, 0o644)
    }

    fn counters(&self) -> Result<Vec<u64>> {
        let bytes = fs::read(self.calls_file())?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect())
    }

    fn sum(&self, wanted: impl Fn(&str) -> bool) -> Result<u64> {
        let counts = SYMBOLS.iter().zip(self.counters()?);
        Ok(counts
            .filter(|(symbol, _)| wanted(symbol))
            .map(|(_, count)| count)
            .sum())
    }
}

fn replace(path: &Path, contents: &[u8], permissions: u32) -> Result<()> {
    let draft = path.with_extension(gettid().to_string());
    fs::write(&draft, contents)?;
    fs::set_permissions(&draft, Permissions::from_mode(permissions))?;
    Ok(fs::rename(draft, path)?)
}
