//! What both sinks need of local files.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_disk::{Disk, File, Metadata, Open, parent_of};
use flowctl_event::template::Template;
use flowctl_plugin::{BuildContext, Feed, SettingError};
use parking_lot::{Condvar, Mutex};

pub(crate) fn max_open_files() -> NonZeroU32 {
    flowctl_rolling::MAX_OPEN_FILES
}

pub(crate) fn max_new_files_per_hour() -> NonZeroU32 {
    flowctl_rolling::MAX_NEW_FILES_PER_HOUR
}

/// Compiles the setting `key` into an absolute path.
pub(crate) fn path_template(
    key: &str,
    text: &str,
    context: &BuildContext,
) -> Result<Template, SettingError> {
    if text.trim().is_empty() {
        return Err(SettingError::new(key, "the path is empty"));
    }
    if text.starts_with("~/") || text.contains("://") {
        return Err(SettingError::new(key, "expected a local path, with no `~` or scheme")
            .help("write it like `/srv/logs`, `../logs` or `${HOME}/logs`"));
    }
    let template: Template = text.parse().map_err(|error| SettingError::in_template(key, error))?;
    Ok(template.under(context.folder()))
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub(crate) struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait Context<T> {
    /// Says what was being done to which file.
    fn during(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> Context<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { action, path: path.to_owned(), cause })
    }
}

/// Turns "there is no such file" into `None`.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Opens a file, creating its folders if they are missing.
pub(crate) fn open_in_folders(disk: &Disk, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
    match disk.open(path, how) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            disk.create_dirs(parent_of(path))?;
            disk.open(path, how)
        }
        outcome => outcome,
    }
}

/// Makes the names in a folder durable, and the folder's own.
pub(crate) fn sync_folder(disk: &Disk, folder: &Path) -> Result<(), FileError> {
    let outcome = match disk.sync_dir(folder) {
        // A folder that we may not list cannot be synced, nor need one that was removed since.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome.and_then(|()| disk.adopt_dir(folder)),
    };
    if_present(outcome).map(drop).during("sync", folder)
}

/// Whether `path` is a folder or lies under a file, although `base` is in order.
pub(crate) async fn is_obstructed(disk: &Disk, base: &Path, path: PathBuf) -> bool {
    let base = base.to_owned();
    disk.run(move |disk| {
        let is_blocked = match disk.metadata(&path) {
            Ok(found) => found.is_dir,
            Err(error) => error.kind() == ErrorKind::NotADirectory,
        };
        is_blocked && disk.metadata(&base).is_ok_and(|found| found.is_dir)
    })
    .await
}

/// A file's device and inode.
pub(crate) type FileId = (u64, u64);

pub(crate) fn id_of(found: &Metadata) -> FileId {
    (found.device, found.inode)
}

static FILES_IN_USE: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());
static TURN_ENDED: Condvar = Condvar::new();

/// The sole right in this process to change a file. It keeps two sinks from tearing each other's
/// lines, and a cancelled sink's last write from landing behind its successor's back.
pub(crate) struct Turn(FileId);

impl Turn {
    /// Blocks until the file is free, and fails if the sink was cancelled meanwhile.
    pub fn take(file: &dyn File, feed: Option<&dyn Feed>) -> io::Result<Self> {
        let id = id_of(&file.metadata()?);
        let mut in_use = FILES_IN_USE.lock();
        while !in_use.insert(id) {
            TURN_ENDED.wait(&mut in_use);
        }
        drop(in_use);
        let turn = Self(id);
        match feed {
            Some(feed) if feed.is_cancelled() => Err(io::Error::other("the sink was cancelled")),
            _ => Ok(turn),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        FILES_IN_USE.lock().remove(&self.0);
        TURN_ENDED.notify_all();
    }
}
