//! Opens and reads files in a spool directory, which belongs to the admin user rather than root.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

/// The shepherd reads `environment` in pieces of this many bytes.
pub(super) const MAX_LINE: usize = 9999;

/// Held open, so that a rename cannot swap it for another.
#[derive(Debug)]
pub(super) struct SpoolDir {
    handle: File,
    owner: (Uid, Gid),
}

impl SpoolDir {
    pub fn new(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY;
        let handle = File::options()
            .read(true)
            .custom_flags(flags.bits())
            .open(path)?;
        let metadata = handle.metadata()?;
        let owner = (metadata.uid().into(), metadata.gid().into());
        Ok(Self { handle, owner })
    }

    /// Opens a plain file with the rights of the directory's owner: no link that the owner plants
    /// can then borrow root's, and an NFS server that squashes root still allows the write.
    pub fn open(&self, name: &str, access: OFlag) -> io::Result<File> {
        // O_NONBLOCK: a FIFO must not hold up the hook.
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let (gid, uid) = (setfsgid(self.owner.1), setfsuid(self.owner.0));
        let opened = openat(&self.handle, name, flags, Mode::empty());
        setfsuid(uid);
        setfsgid(gid);

        let file = File::from(opened?);
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.nlink() > 1 {
            return Err(io::Error::other("it is not a plain file with one name"));
        }
        Ok(file)
    }

    /// The whole of a file that has at most `limit` bytes.
    pub fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let file = self.open(name, OFlag::O_RDONLY)?;
        let length = file.metadata()?.len();
        if length > limit {
            return Err(io::Error::other(format!("it is over {limit} bytes long")));
        }
        let mut bytes = Vec::new();
        // The job's h_vmem binds its hooks too, and must give an error rather than an abort.
        bytes.try_reserve_exact(length as usize)?;
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Shows `visit` each `key=value` line, cut at [`MAX_LINE`]. The rest of a longer line is
    /// skipped, so it cannot pass for a line of its own, and a file of any size takes little memory.
    pub fn scan(&self, name: &str, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let mut reader = BufReader::new(self.open(name, OFlag::O_RDONLY)?);
        let mut line = Vec::new();
        while (&mut reader)
            .take(MAX_LINE as u64)
            .read_until(b'\n', &mut line)?
            > 0
        {
            if line.pop_if(|byte| *byte == b'\n').is_none() {
                reader.skip_until(b'\n')?;
            }
            if let Some(equals) = line.iter().position(|&byte| byte == b'=') {
                visit(&line[..equals], &line[equals + 1..]);
            }
            line.clear();
        }
        Ok(())
    }
}
