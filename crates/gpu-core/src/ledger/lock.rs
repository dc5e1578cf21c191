//! `flock` with a bounded wait.

use super::alarm::Alarm;
use crate::store;
use fs2::FileExt;
use std::{
    fs::File,
    io::{self, ErrorKind},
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
        match FileExt::try_lock_exclusive(&file) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome.map(|()| Some(Self(file))),
        }
        // Waiters that polled would take the processor from the holder, and some would starve.
        let deadline = Instant::now() + patience;
        let _alarm = Alarm::after(patience)?;
        while Instant::now() < deadline {
            match FileExt::lock_exclusive(&file) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map(|()| Some(Self(file))),
            }
        }
        Ok(None)
    }
}
