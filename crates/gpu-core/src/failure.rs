//! Why something was not done, in terms that every caller can map to an exit code.

use serde::{Deserialize, Serialize};
use std::{fmt, io, path::Path};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    BadUsage,
    /// This node can never meet the request.
    Never,
    /// The driver is absent, hung or crashing.
    NoDriver,
    /// Asking again later may work.
    NotNow,
    NotPermitted,
    /// The configuration, or a file or directory that it names, cannot be used.
    BadSetup,
    /// A file size limit of this process stopped a write.
    OverLimit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    /// One line, naming the cause and, where there is one, the remedy.
    pub message: String,
}

impl Kind {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure {
            kind: self,
            message: crate::printable(&message.to_string()).into_owned(),
        }
    }
}

impl Failure {
    /// `action` completes "cannot ...".
    pub fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        use io::ErrorKind::*;
        let (kind, remedy) = match error.kind() {
            StorageFull | QuotaExceeded => (Kind::BadSetup, "; free some space there"),
            ReadOnlyFilesystem => (
                Kind::BadSetup,
                "; make it writable, or configure another directory",
            ),
            PermissionDenied => (Kind::BadSetup, "; check its owner and mode"),
            FileTooLarge => (Kind::OverLimit, "; raise the file size limit"),
            _ => (Kind::BadSetup, ""),
        };
        kind.because(format!(
            "cannot {action} {}: {error}{remedy}",
            path.display()
        ))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
