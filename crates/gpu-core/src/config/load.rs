//! Finds and reads the configuration file, and keeps the last copy that loaded.

use super::Config;
use crate::{Failure, Kind, Result, audit, store, trust};
use serde::Deserialize;
use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path};

pub const SYSTEM_CONFIG: &str = "/etc/gpulatch/config.toml";
/// Not under `data_dir`: a broken file cannot say where that is.
const LAST_GOOD: &str = "/var/lib/gpulatch/last-good-config.toml";
const MAX_BYTES: u64 = 256 * 1024;

impl Config {
    /// Reads the named file, which must exist, or else the system's file if there is one.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let path = named.unwrap_or(Path::new(SYSTEM_CONFIG));
        if named.is_none() && matches!(path.try_exists(), Ok(false)) && !path.is_symlink() {
            return Ok(Self::default());
        }
        let text = read(path)?;
        let config = parse(&text, path)?;
        if named.is_none()
            && trust::is_root()
            && !read(Path::new(LAST_GOOD)).is_ok_and(|kept| kept == text)
        {
            // Only a later typo would miss the copy; this command does not need it.
            let _ = store::replace(
                Path::new(LAST_GOOD),
                text.as_bytes(),
                store::Survives::PowerCut,
            );
        }
        Ok(config)
    }

    /// For hooks and the sensor, so that one typo in the system's file does not stop a cluster.
    pub fn load_or_last_good(named: Option<&Path>) -> Result<Self> {
        Self::load(named).or_else(|broken| {
            let copy = Path::new(LAST_GOOD);
            match named.is_none().then(|| parse(&read(copy)?, copy)) {
                Some(Ok(config)) => {
                    audit::warn(&config, format!("{broken}; using {LAST_GOOD}"));
                    Ok(config)
                }
                _ => Err(broken),
            }
        })
    }
}

fn read(path: &Path) -> Result<String> {
    let unreadable = |error| Failure::io("read the configuration", path, &error);
    // Without O_NONBLOCK, opening a named pipe would wait for ever.
    let file = File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)
        .map_err(unreadable)?;
    trust::require_root_only(path)?;
    let mut bytes = Vec::new();
    if file
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)? as u64
        > MAX_BYTES
    {
        return Err(Kind::BadSetup.because(format!(
            "{} is over 256 KiB; is it the right file?",
            path.display()
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse(text: &str, path: &Path) -> Result<Config> {
    let mistake = |error: toml::de::Error, remedy: &str| {
        let offset = error.span().map_or(0, |span| span.start);
        let number = text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count();
        let line = text.lines().nth(number).unwrap_or("").trim();
        Kind::BadSetup.because(format!(
            "{}, line {} ({line:.60}): {}{remedy}",
            path.display(),
            number + 1,
            error.message()
        ))
    };
    let document = toml::Deserializer::parse(text)
        .map_err(|error| mistake(error, "; the file must be TOML, saved as UTF-8"))?;
    Config::deserialize(document).map_err(|error| mistake(error, ""))
}
