//! `flock` with a bounded wait.

use crate::store;
use std::{
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, Instant},
};

/// Held until dropped, or until its process ends in any way.
pub struct Lock(#[expect(dead_code, reason = "closing it is what unlocks")] File);

impl Lock {
    pub(super) fn acquire(path: &Path, patience: Duration) -> io::Result<Option<Self>> {
        store::create_dirs(path.parent().unwrap_or(path))?;
        // 0600, because anyone who can open a file can lock it. It is never unlinked, because two
        // callers could then lock different files of one name.
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;
        let deadline = Instant::now() + patience;
        let mut pause = Duration::from_micros(200);
        loop {
            match fs2::FileExt::try_lock_exclusive(&file) {
                Ok(()) => return Ok(Some(Self(file))),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if Instant::now() >= deadline => return Ok(None),
                Err(_) => std::thread::sleep(pause),
            }
            pause = (pause * 2).min(Duration::from_millis(25));
        }
    }
}
