//! A seeded disk in memory that does the worst that a real one may.
//!
//! A kill keeps the page cache. A power loss forgets, tears and reorders whatever was not synced,
//! folder entries too. Writes and syncs fail on request, and any one sync in the source code can
//! be turned off, to show that a test would miss it.

mod content;
mod process;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use self::process::Process;
use self::tree::{Inode, Tree};
use crate::Disk;

/// A call in the source code that syncs a file or a folder. For the helpers of [`Disk`], it is
/// the call of the helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    pub location: &'static Location<'static>,
    pub of_folder: bool,
}

impl fmt::Display for SyncSite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = if self.of_folder { "folder" } else { "file" };
        write!(out, "the {what} sync at {}", self.location)
    }
}

/// One call of a [`SyncSite`].
#[derive(Clone, Copy, Debug)]
pub struct SyncCall {
    pub site: SyncSite,
    /// The value of [`SimDisk::steps`] before it.
    pub step: u64,
    /// Whether anything was waiting to be made durable.
    pub had_work: bool,
}

/// What goes wrong while a process lives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The chance that a change fails. A write leaves some prefix behind.
    pub write: f64,
    /// The chance that a sync fails.
    pub sync: f64,
    /// How many bytes all files together may hold.
    pub capacity: Option<u64>,
}

/// A machine with one disk, on which one process runs at a time. Cheap to clone.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

struct Machine {
    rng: Rng,
    tree: Tree,
    faults: Faults,
    boots: u64,
    /// The number of the boot whose process is alive.
    alive: Option<u64>,
    locked: BTreeSet<Inode>,
    steps: u64,
    fatal_step: Option<u64>,
    syncs: Vec<SyncCall>,
    skipped_sync: Option<SyncSite>,
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            tree: Tree::new(),
            faults: Faults::default(),
            boots: 0,
            alive: None,
            locked: BTreeSet::new(),
            steps: 0,
            fatal_step: None,
            syncs: Vec::new(),
            skipped_sync: None,
        })))
    }

    /// Kills any process, and returns the disk as a new one sees it.
    pub fn boot(&self) -> Disk {
        let mut machine = self.0.lock();
        machine.kill();
        machine.boots += 1;
        machine.alive = Some(machine.boots);
        Disk::new(Arc::new(Process { machine: self.0.clone(), boot: machine.alive }))
    }

    /// The disk as the test sees it: its calls take no step, meet no fault and never die.
    pub fn observer(&self) -> Disk {
        Disk::new(Arc::new(Process { machine: self.0.clone(), boot: None }))
    }

    /// Makes every later call of the process fail, and releases its locks.
    pub fn kill(&self) {
        self.0.lock().kill();
    }

    /// Kills the process, and keeps an arbitrary part of what was not synced.
    pub fn lose_power(&self) {
        let machine = &mut *self.0.lock();
        machine.kill();
        machine.tree.lose_power(&mut machine.rng);
    }

    /// Lets the process take this many more steps, and kills it in the next.
    pub fn kill_after(&self, steps: u64) {
        let mut machine = self.0.lock();
        machine.fatal_step = Some(machine.steps + steps + 1);
    }

    pub fn is_alive(&self) -> bool {
        self.0.lock().alive.is_some()
    }

    /// How many calls so far changed or synced something.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.lock().faults = faults;
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().tree.used_bytes()
    }

    /// The syncs since this was last called.
    pub fn take_syncs(&self) -> Vec<SyncCall> {
        std::mem::take(&mut self.0.lock().syncs)
    }

    /// Makes the syncs of one site succeed without doing anything.
    pub fn skip_sync(&self, site: SyncSite) {
        self.0.lock().skipped_sync = Some(site);
    }
}

impl Machine {
    fn kill(&mut self) {
        self.alive = None;
        self.fatal_step = None;
        self.locked.clear();
    }
}
