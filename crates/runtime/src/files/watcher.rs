//! Notices edits, and waits until they are complete. File events are only hints to look: what
//! counts is the content.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flowctl_config::is_pipeline_file;
use flowctl_disk::parent_of;
use flowctl_plugin::unblock;
use notify::event::{AccessKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{Files, Snapshot};

/// How long content must stay the same before it is applied.
const QUIET_PERIOD: Duration = Duration::from_millis(100);
/// The same when a file has only disappeared, since some tools delete and then write.
const ABSENCE_PERIOD: Duration = Duration::from_secs(1);
/// How long to wait for a program that has written to a file and not closed it.
const OPEN_WRITER_PERIOD: Duration = Duration::from_secs(10);
/// For file systems that send no events, such as NFS.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between looks, for a folder in which other files are busy.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Watcher {
    files: Files,
    hints: Arc<Hints>,
    /// `None` if the system has no watches to spare, which leaves polling.
    events: Option<RecommendedWatcher>,
    folders: BTreeSet<Folder>,
    /// Whether `folders` is known to be right.
    surveyed: bool,
    /// What was last applied.
    applied: Snapshot,
}

/// A real path, and the inode there: a watch does not pass to a folder that takes its name.
type Folder = (PathBuf, u64);

#[derive(Default)]
struct Hints {
    look: Notify,
    state: Mutex<HintState>,
}

#[derive(Default)]
struct HintState {
    /// The files that make up the configuration, with links resolved and not.
    known: BTreeSet<PathBuf>,
    /// Those that a program has written to and not yet closed.
    being_written: BTreeSet<PathBuf>,
}

impl Watcher {
    pub fn new(files: Files, applied: Snapshot) -> Self {
        let hints = Arc::new(Hints::default());
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let events = RecommendedWatcher::new(
            {
                let hints = hints.clone();
                move |event| hints.take(event)
            },
            config,
        );
        let events = events.inspect_err(|error| {
            tracing::warn!(
                "looking for edits once a second, since files cannot be watched: {error}"
            );
        });
        // An edit may have come before the watches.
        hints.look.notify_one();
        Self {
            files,
            hints,
            events: events.ok(),
            folders: BTreeSet::new(),
            surveyed: false,
            applied,
        }
    }

    /// Waits for a hint or the next poll, and returns the content if it has changed, once it is
    /// stable. With `retry`, a poll returns unchanged content too.
    pub async fn next(&mut self, referred: BTreeSet<PathBuf>, retry: bool) -> Option<Snapshot> {
        if !std::mem::replace(&mut self.surveyed, true) {
            self.watch_folders(&referred).await;
        }
        let polled = timeout(POLL_INTERVAL, self.hints.look.notified()).await.is_err();
        // A hint may be of a link that moved, or a folder that came or went.
        self.surveyed = polled;
        let mut seen = self.read(&referred).await;
        if seen.has_content_of(&self.applied) {
            sleep(LOOK_INTERVAL).await;
            return (polled && retry).then_some(seen);
        }
        self.surveyed = false;
        let mut since = Instant::now();
        loop {
            sleep(QUIET_PERIOD).await;
            let now = self.read(&referred).await;
            if !now.has_content_of(&seen) {
                (seen, since) = (now, Instant::now());
            } else if since.elapsed() >= self.patience(&seen) {
                self.hints.state.lock().being_written.clear();
                self.applied = now.clone();
                return Some(now);
            }
        }
    }

    fn patience(&self, seen: &Snapshot) -> Duration {
        let (before, now) = (&self.applied.listing.files, &seen.listing.files);
        let lost = before.keys().any(|name| !now.contains_key(name));
        let gained = now.keys().any(|name| !before.contains_key(name));
        if !self.hints.state.lock().being_written.is_empty() {
            OPEN_WRITER_PERIOD
        } else if lost && !gained {
            ABSENCE_PERIOD
        } else {
            QUIET_PERIOD
        }
    }

    async fn read(&self, referred: &BTreeSet<PathBuf>) -> Snapshot {
        let (files, referred) = (self.files.clone(), referred.clone());
        unblock(move || files.read(referred)).await
    }

    /// Watches folders, since a watch on a file dies when it is saved by rename. Links are
    /// resolved afresh, since they move.
    async fn watch_folders(&mut self, referred: &BTreeSet<PathBuf>) {
        let pipelines = self.applied.listing.files.values().flatten().map(|file| &file.path);
        let named = self.files.paths.iter().chain(&self.files.env_file);
        let paths: BTreeSet<PathBuf> = pipelines.chain(named).chain(referred).cloned().collect();
        let (known, folders) = unblock(move || survey(paths)).await;
        self.hints.state.lock().known = known;
        let Some(events) = &mut self.events else { return };
        // A folder that cannot be watched is still polled.
        for (stale, _) in self.folders.extract_if(.., |folder| !folders.contains(folder)) {
            let _ = events.unwatch(&stale);
        }
        for folder in folders {
            if !self.folders.contains(&folder)
                && events.watch(&folder.0, RecursiveMode::NonRecursive).is_ok()
            {
                self.folders.insert(folder);
                self.hints.look.notify_one();
            }
        }
    }
}

/// The real files behind `paths`, and the real folders to watch for them.
fn survey(paths: BTreeSet<PathBuf>) -> (BTreeSet<PathBuf>, BTreeSet<Folder>) {
    let mut folders: BTreeSet<&Path> = BTreeSet::new();
    let mut known = BTreeSet::new();
    let mut real = BTreeSet::new();
    for path in &paths {
        match path.canonicalize() {
            Ok(target) if target.is_dir() => {
                folders.extend(path.is_symlink().then(|| parent_of(path)));
                real.insert(target);
                continue;
            }
            Ok(target) => {
                real.insert(parent_of(&target).to_owned());
                known.insert(target);
            }
            Err(_) => {}
        }
        folders.insert(parent_of(path));
    }
    real.extend(folders.into_iter().filter_map(|folder| folder.canonicalize().ok()));
    let identify = |path: PathBuf| path.metadata().ok().map(|found| (path, found.ino()));
    (known, real.into_iter().filter_map(identify).collect())
}

impl Hints {
    fn take(&self, event: notify::Result<Event>) {
        if let Ok(Event { kind, paths, .. }) = event {
            let mut state = self.state.lock();
            let is_ours = |path: &PathBuf| state.known.contains(path) || is_pipeline_file(path);
            match kind {
                EventKind::Modify(ModifyKind::Data(_)) if !paths.iter().any(is_ours) => return,
                EventKind::Modify(ModifyKind::Data(_)) => state.being_written.extend(paths),
                EventKind::Access(AccessKind::Close(notify::event::AccessMode::Write))
                | EventKind::Remove(_)
                | EventKind::Modify(ModifyKind::Name(_)) => {
                    state.being_written.retain(|path| !paths.contains(path))
                }
                // Our own reading ends in a close too.
                EventKind::Access(_) => return,
                _ => {}
            }
        }
        self.look.notify_one();
    }
}
