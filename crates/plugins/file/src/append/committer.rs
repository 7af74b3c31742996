//! Syncing and committing, beside the writes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flowctl_disk::{Disk, File, parent_of};
use flowctl_plugin::{Error, Feed, Mark, Result};
use flowctl_rolling::state;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::FileSink;
use crate::local::{self, Context, FileError, FileId};

/// How long a write waits for others to share its sync.
const COMMIT_DELAY: Duration = Duration::from_millis(200);

/// What the commit record says of a file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Recorded {
    #[serde(with = "state::path")]
    pub path: PathBuf,
    /// Finds the file again if it was renamed. Device numbers do not survive a reboot.
    pub inode: u64,
    /// Where the bytes of the events after the cursor begin.
    pub len: u64,
}

/// What the next commit will say, and what it must sync first.
#[derive(Default)]
pub(super) struct Progress {
    mark: Option<Mark>,
    files: BTreeMap<PathBuf, Recorded>,
    unsynced: Unsynced,
    /// Whether the commit record names any file.
    has_state: bool,
}

#[derive(Default)]
struct Unsynced {
    files: BTreeMap<FileId, (PathBuf, Arc<dyn File>)>,
    folders: BTreeSet<PathBuf>,
}

impl Progress {
    pub fn record(&mut self, file: Recorded) {
        self.files.insert(file.path.clone(), file);
    }

    pub fn forget(&mut self, path: &Path) {
        self.files.remove(path);
    }

    /// Keeps `file` open until it is synced.
    pub fn sync_file(&mut self, id: FileId, path: &Path, file: &Arc<dyn File>) {
        self.unsynced.files.entry(id).or_insert_with(|| (path.to_owned(), file.clone()));
    }

    pub fn sync_name(&mut self, path: &Path) {
        self.unsynced.folders.insert(parent_of(path).to_owned());
    }
}

pub(super) struct Committer {
    sink: FileSink,
    disk: Disk,
    feed: Arc<dyn Feed>,
    pub progress: Mutex<Progress>,
    /// Held for the whole of a commit.
    turn: tokio::sync::Mutex<()>,
    /// A sync that failed proves nothing by succeeding later, so the first failure is final.
    failure: OnceLock<String>,
    failed: Notify,
    advanced: Notify,
    crowded: Notify,
}

impl Committer {
    pub fn new(sink: FileSink, disk: Disk, feed: Arc<dyn Feed>) -> Self {
        let (progress, turn, failure, failed, advanced, crowded) = Default::default();
        Self { sink, disk, feed, progress, turn, failure, failed, advanced, crowded }
    }

    /// Takes over the record of an interrupted run.
    pub fn inherit(&self, files: &[Recorded]) {
        let mut progress = self.progress.lock();
        progress.has_state = true;
        files.iter().for_each(|file| progress.record(file.clone()));
    }

    /// Has all up to `mark` committed soon. The files' lengths at that point go with it.
    pub fn advance(&self, mark: Mark, lengths: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        lengths(&mut progress);
        progress.mark = Some(mark);
        drop(progress);
        self.advanced.notify_one();
        if self.feed.is_crowded() {
            self.crowded.notify_one();
        }
    }

    /// Commits now and then while `writing` runs, and once more when it ends. After an error
    /// too: a memory channel cannot give again what was written.
    pub async fn beside(&self, writing: impl Future<Output = Result<()>>) -> Result<()> {
        let to_the_end = async {
            let outcome = writing.await;
            let committed = self.commit_then(outcome.is_ok()).await;
            outcome.and(committed)
        };
        tokio::select! {
            biased;
            outcome = to_the_end => outcome,
            never = self.keep_up() => match never {},
        }
    }

    /// Completes once a commit beside the writes has failed.
    pub async fn failure(&self) -> Error {
        loop {
            if let Some(message) = self.failure.get() {
                return message.as_str().into();
            }
            self.failed.notified().await;
        }
    }

    /// Syncs and closes the files, and commits the last whole round.
    pub async fn commit(&self) -> Result<()> {
        self.commit_then(false).await
    }

    async fn keep_up(&self) -> std::convert::Infallible {
        loop {
            self.advanced.notified().await;
            let _ = tokio::time::timeout(COMMIT_DELAY, self.crowded.notified()).await;
            let has_advanced = self.progress.lock().mark.is_some();
            if has_advanced && self.commit().await.is_err() {
                self.failed.notify_one();
            }
        }
    }

    async fn commit_then(&self, is_finished: bool) -> Result<()> {
        let _turn = self.turn.lock().await;
        if self.failure.get().is_none()
            && let Err(error) = self.try_commit(is_finished).await
        {
            self.failure.get_or_init(|| error.to_string());
        }
        self.failure.get().map_or(Ok(()), |message| Err(message.as_str().into()))
    }

    async fn try_commit(&self, is_finished: bool) -> Result<()> {
        let (mark, state, had_state, unsynced) = {
            let progress = &mut *self.progress.lock();
            let files: Vec<_> = progress.files.values().filter(|_| !is_finished).collect();
            let state = (!files.is_empty()).then(|| state::encode(&(&self.sink, files)));
            let had_state = mem::replace(&mut progress.has_state, state.is_some());
            (progress.mark.take(), state.transpose()?, had_state, mem::take(&mut progress.unsynced))
        };
        if !(unsynced.files.is_empty() && unsynced.folders.is_empty()) {
            self.disk.run(|disk| unsynced.sync(disk)).await?;
        }
        if mark.is_some() || state.is_some() || had_state {
            self.feed.commit(mark, state).await?;
        }
        Ok(())
    }
}

impl Unsynced {
    fn sync(self, disk: &Disk) -> Result<(), FileError> {
        for (path, file) in self.files.into_values() {
            file.sync().during("sync", &path)?;
        }
        self.folders.iter().try_for_each(|folder| local::sync_folder(disk, folder))
    }
}
