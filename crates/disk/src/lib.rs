//! The file system that flowctl keeps its promises on, real or simulated.
//!
//! Everything whose durability matters goes through a [`Disk`], so that the crash tests can run
//! the same code over a disk that loses whatever was not synced.

mod fs;
mod os;
#[cfg(feature = "sim")]
pub mod sim;
mod unblock;

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

pub use fs::{File, FileSystem, Lock, Metadata, Open};
pub use unblock::unblock;

/// A shared handle to a [`FileSystem`]. Its calls block: make them inside [`Disk::run`].
#[derive(Clone)]
pub struct Disk(Arc<dyn FileSystem>);

impl Disk {
    pub fn new(file_system: Arc<dyn FileSystem>) -> Self {
        Self(file_system)
    }

    /// The operating system's files.
    pub fn os() -> Self {
        Self(Arc::new(os::Os))
    }

    /// Runs blocking work off the async threads. Dropping the future does not stop the work.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk) -> T + Send + 'static,
    ) -> T {
        if let Some(delay) = self.simulated_delay() {
            tokio::time::sleep(delay).await;
            return work(self);
        }
        let disk = self.clone();
        unblock(move || work(&disk)).await
    }

    /// Creates a folder and its missing parents, and makes its whole path durable.
    #[track_caller]
    pub fn create_dirs(&self, path: &Path) -> io::Result<()> {
        if self.metadata(path).is_ok_and(|found| found.is_dir) {
            return self.adopt_dir(path);
        }
        let parent = parent_of(path);
        if parent != path {
            self.create_dirs(parent)?;
        }
        match self.create_dir(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.sync_dir(parent),
        }
    }

    /// Makes the path of an existing folder durable, in case its creator was killed just after
    /// making it. Folders are made and synced one by one, so only the last can be in doubt.
    #[track_caller]
    pub fn adopt_dir(&self, path: &Path) -> io::Result<()> {
        match self.sync_dir(parent_of(path)) {
            // We cannot have made a folder there.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }

    /// Reads a whole file.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path, Open::Read)?;
        file.read_at(0, file.metadata()?.len as usize)
    }

    /// Replaces a file so that a crash leaves either the old content or the new.
    #[track_caller]
    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = path.with_added_extension("new");
        let file = self.open(&draft, Open::Write)?;
        file.set_len(0)?;
        file.write_at(0, &[content])?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_dir(parent_of(path))
    }
}

impl Deref for Disk {
    type Target = dyn FileSystem;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The folder that holds `path`.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
