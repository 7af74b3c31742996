//! What the channels and intakes of one store share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use flowctl_disk::{Disk, Open};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

use crate::format::slots::SlotFile;
use crate::{Error, Result};

/// Space kept back for the small files, since no segment can be deleted until they are saved.
const SPARE_LEN: usize = 1 << 20;
/// Each sync takes a thread, and hundreds of busy channels must not take one each.
const PARALLEL_SYNCS: usize = 16;

/// The names in a data directory.
#[derive(Clone)]
pub struct Paths(pub Arc<Path>);

impl Paths {
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    pub fn identity(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn spare(&self) -> PathBuf {
        self.0.join("spare")
    }

    pub fn damaged(&self) -> PathBuf {
        self.0.join("damaged")
    }

    pub fn channels(&self) -> PathBuf {
        self.0.join("channels")
    }

    pub fn channel(&self, id: u64) -> PathBuf {
        self.channels().join(format!("{id:016x}"))
    }

    pub fn intakes(&self) -> PathBuf {
        self.0.join("positions")
    }

    pub fn intake(&self, id: u64) -> PathBuf {
        self.intakes().join(format!("{id:016x}"))
    }
}

/// The memory that batches on their way to disk, or fresh from it, keep alive in all channels.
#[derive(Default)]
pub struct Weights {
    pub pending: AtomicUsize,
    pub cached: AtomicUsize,
}

pub struct Context {
    pub disk: Disk,
    pub paths: Paths,
    pub id: u128,
    /// Counts the times that the directory was opened. Ids and places begin with it, so new ones
    /// cost no I/O.
    pub run: u32,
    pub runtime: Handle,
    pub weights: Arc<Weights>,
    /// Turns at writing and syncing segments in the data directory.
    pub sync_turns: Semaphore,
    /// Tells the janitor that there is something to save soon.
    pub chores: Notify,
    /// Tells the janitor that some channel should not wait.
    pub urgent_chores: Notify,
    /// A write failed since the janitor last looked, so all space that can be freed should be.
    pub starved: AtomicBool,
    serial: AtomicU64,
    closing: AtomicBool,
    closed: RwLock<bool>,
}

impl Context {
    pub fn new(disk: Disk, paths: Paths, id: u128, run: u32) -> Self {
        Self {
            disk,
            paths,
            id,
            run,
            runtime: Handle::current(),
            weights: Arc::default(),
            sync_turns: Semaphore::new(PARALLEL_SYNCS),
            chores: Notify::new(),
            urgent_chores: Notify::new(),
            starved: AtomicBool::new(false),
            serial: AtomicU64::new(1),
            closing: AtomicBool::new(false),
            closed: RwLock::new(false),
        }
    }

    /// A number greater than all before it in this run.
    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub fn hurry(&self) {
        self.chores.notify_one();
        self.urgent_chores.notify_one();
    }

    pub fn begin_closing(&self) {
        self.closing.store(true, SeqCst);
        self.hurry();
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    /// Waits for the changes under way, and refuses all later ones.
    pub fn close(&self) {
        *self.closed.write() = true;
    }

    /// Held around each change on disk, so that none happens once the lock is given up.
    pub fn permit(&self) -> Result<RwLockReadGuard<'_, bool>> {
        Some(self.closed.read_recursive()).filter(|closed| !**closed).ok_or(Error::Closed)
    }

    /// Saves a small file, giving up the spare space if it needs that.
    pub fn save(&self, file: &mut SlotFile, value: &[u8]) -> Result<()> {
        let _permit = self.permit()?;
        match file.save(&self.disk, value) {
            Err(error)
                if error.is_disk_full() && self.disk.remove_file(&self.paths.spare()).is_ok() =>
            {
                file.save(&self.disk, value)
            }
            other => other,
        }
    }

    /// Sets the spare space aside, if there is that much and a channel holds more than that.
    pub fn keep_spare(&self, largest_backlog: u64) {
        let path = self.paths.spare();
        if largest_backlog < SPARE_LEN as u64
            || self.disk.metadata(&path).is_ok_and(|spare| spare.len == SPARE_LEN as u64)
        {
            return;
        }
        let Ok(_permit) = self.permit() else { return };
        let file = self.disk.open(&path, Open::Write);
        if file.and_then(|file| file.write_at(0, &[&vec![0; SPARE_LEN]])).is_err() {
            let _ = self.disk.remove_file(&path);
        }
    }
}
