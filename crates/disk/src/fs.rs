use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Read,
    /// Read and write at offsets, creating the file if it is missing.
    Write,
    /// Like `Write`, but the file must not exist.
    CreateNew,
    /// Write at the end only, creating the file if it is missing.
    Append,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub len: u64,
    pub device: u64,
    pub inode: u64,
    pub is_dir: bool,
    /// A regular file, as opposed to a folder, pipe or device.
    pub is_file: bool,
}

/// An exclusive lock, held until this is dropped or the process dies.
pub type Lock = Box<dyn Send + Sync>;

/// Names and folders. A change to a folder's entries is durable only after `sync_dir`.
pub trait FileSystem: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>>;
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Like `create_dir`, for a folder that only its owner may enter.
    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        self.create_dir(path)
    }
    #[track_caller]
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Renames a file, replacing any at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Locks `path`, creating it. `None` means that a live process holds the lock.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>>;

    /// A simulation answers with how long the next piece of work takes on the async clock. That
    /// work then runs on the caller's thread, which makes a seeded run repeatable.
    fn simulated_delay(&self) -> Option<Duration> {
        None
    }
}

/// An open file. Its content and length are durable only after `sync`.
pub trait File: Send + Sync {
    /// Reads `len` bytes, or fewer if the file ends first.
    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;
    /// Writes all of `parts`, end to end. After an error any prefix may have been written.
    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Like `write_at`, at the end of a file opened with [`Open::Append`].
    fn append(&self, parts: &[&[u8]]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn metadata(&self) -> io::Result<Metadata>;
    /// After a failure, what was written since the last success may be lost even though it can
    /// still be read and a later sync succeeds.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Forgets cached pages, so that reads show what the disk really holds.
    fn drop_cache(&self) -> io::Result<()>;
    /// Gives back the space of a range that will never be read again, where that is possible.
    fn punch_hole(&self, _offset: u64, _len: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
