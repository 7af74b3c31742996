use std::io;
use std::path::{Path, PathBuf};

use crate::Label;
use crate::format::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another runner or command is using {}; stop it, or choose another --data-dir", .0.display())]
    Locked(PathBuf),
    #[error("another reader has taken over the channel")]
    Superseded,
    #[error("the data directory is closed")]
    Closed,
    #[error("channel {0} still holds events")]
    NotEmpty(Label),
    #[error(
        "{} is in format version {version}, and this flowctl reads version {VERSION}; \
         use the newer flowctl that wrote it",
        path.display()
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "channel {channel} keeps its events in {}, which is missing; \
         mount it, or create it empty to give them up",
        path.display()
    )]
    MissingFolder { channel: Label, path: PathBuf },
    #[error("{events} events of channel {channel} could not be stored: {cause}")]
    Unstored { channel: Label, events: u64, cause: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

pub(crate) trait IoResult<T> {
    /// Names what was being done, and to which file.
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;

    /// `None` if the file does not exist.
    fn if_found(self) -> io::Result<Option<T>>;
}

impl<T> IoResult<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }

    fn if_found(self) -> io::Result<Option<T>> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}
