//! Ties a [`Runner`] to the operator's files.

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use flowctl_plugin::unblock;

use crate::files::{Files, Snapshot, Watcher};
use crate::{Error, Runner};

#[derive(Clone)]
pub struct Service {
    pub runner: Runner,
    pub files: Files,
}

impl Service {
    pub async fn snapshot(&self) -> Snapshot {
        let (files, referred) = (self.files.clone(), self.runner.referred());
        unblock(move || files.read(referred)).await
    }

    /// Applies each edit made after `applied`, until the runner stops.
    pub async fn watch(self, applied: Snapshot, mut retry: bool) {
        let mut watcher = Watcher::new(self.files.clone(), applied);
        loop {
            // A port or directory that was out of reach may be back, with no edit to show it.
            if let Some(snapshot) = watcher.next(self.runner.referred(), retry).await {
                let Ok(reloaded) = self.runner.reload(snapshot, false).await else { return };
                retry = !reloaded.plan.is_clean();
            }
        }
    }
}

/// Creates the data directory if need be, and leaves it readable by its owner alone.
pub fn secure_data_dir(path: &Path) -> Result<(), Error> {
    let secure = || {
        DirBuilder::new().recursive(true).create(flowctl_disk::parent_of(path))?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        match path.metadata()?.permissions().mode() {
            // A folder such as /tmp is everyone's, and not ours to close.
            mode if mode & 0o1000 != 0 => {
                Err(std::io::Error::other("it is shared; name a folder inside it"))
            }
            mode if mode & 0o077 != 0 => {
                std::fs::set_permissions(path, Permissions::from_mode(mode & !0o077))
            }
            _ => Ok(()),
        }
    };
    secure().map_err(|source| Error::Io {
        action: "use the data directory",
        path: path.to_owned(),
        source,
    })
}
