//! The calls of one simulated process, and the faults that they meet.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::content::Content;
use super::tree::Inode;
use super::{Machine, SyncCall, SyncSite};
use crate::{File, FileSystem, Lock, Metadata, Open};

#[derive(Clone)]
pub(super) struct Process {
    pub machine: Arc<Mutex<Machine>>,
    /// `None` for the observer.
    pub boot: Option<u64>,
}

impl Process {
    fn enter(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        if self.boot.is_some() && self.boot != machine.alive {
            return Err(killed());
        }
        Ok(machine)
    }

    /// Counts a step, which may be fatal, and otherwise fails with the given chance.
    fn step(&self, machine: &mut Machine, chance: f64) -> io::Result<()> {
        if self.boot.is_none() {
            return Ok(());
        }
        machine.steps += 1;
        if machine.fatal_step == Some(machine.steps) {
            machine.kill();
            return Err(killed());
        }
        if machine.rng.f64() < chance {
            return Err(io::Error::other("simulated I/O error"));
        }
        Ok(())
    }

    /// Takes a step that happens whole or not at all.
    fn change(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.enter()?;
        let chance = machine.faults.write;
        self.step(&mut machine, chance)?;
        Ok(machine)
    }

    #[track_caller]
    fn sync(&self, inode: Inode) -> io::Result<()> {
        let machine = &mut *self.enter()?;
        let of_folder = machine.tree.metadata(inode).is_dir;
        let site = SyncSite { location: Location::caller(), of_folder };
        let (step, had_work) = (machine.steps, machine.tree.has_unsynced(inode));
        machine.syncs.extend(self.boot.map(|_| SyncCall { site, step, had_work }));
        let outcome = self.step(machine, machine.faults.sync);
        match (&outcome, machine.tree.content(inode)) {
            _ if machine.skipped_sync == Some(site) => {}
            (Ok(()), Ok(content)) => content.sync(),
            (Ok(()), Err(_)) => machine.tree.sync_folder(inode),
            (Err(_), Ok(content)) if machine.alive.is_some() => content.fail_sync(&mut machine.rng),
            (Err(_), _) => {}
        }
        outcome
    }

    fn find_or_create(&self, path: &Path, how: Open) -> io::Result<Inode> {
        let found = self.enter()?.tree.find(path);
        match (found, how) {
            (found, Open::Read) | (found @ Ok(_), Open::Write | Open::Append) => found,
            _ => self.change()?.tree.create(path, Some(Content::default())),
        }
    }
}

fn killed() -> io::Error {
    io::Error::other("the simulated process was killed")
}

impl FileSystem for Process {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let inode = self.find_or_create(path, how)?;
        self.enter()?.tree.content(inode)?;
        Ok(Arc::new(OpenFile { process: self.clone(), inode, how }))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let tree = &self.enter()?.tree;
        Ok(tree.metadata(tree.find(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.enter()?.tree.list(dir)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.tree.create(path, None).map(drop)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let inode = self.enter()?.tree.find(path)?;
        self.sync(inode)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change()?.tree.relink(from, Some(to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.open(path, Open::Read)?;
        self.change()?.tree.relink(path, None)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change()?.tree.relink(path, None)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let inode = self.find_or_create(path, Open::Append)?;
        let is_free = self.enter()?.locked.insert(inode);
        Ok(is_free.then(|| Box::new(HeldLock { process: self.clone(), inode }) as Lock))
    }

    fn simulated_delay(&self) -> Option<Duration> {
        let rng = &mut self.machine.lock().rng;
        let longest = if rng.u8(..16) == 0 { 40 } else { 3 };
        Some(Duration::from_millis(rng.u64(1..=longest)))
    }
}

struct HeldLock {
    process: Process,
    inode: Inode,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.process.enter() {
            machine.locked.remove(&self.inode);
        }
    }
}

struct OpenFile {
    process: Process,
    inode: Inode,
    how: Open,
}

impl OpenFile {
    fn require(&self, allowed: bool) -> io::Result<()> {
        let refusal = || io::Error::other(format!("not allowed after `Open::{:?}`", self.how));
        allowed.then_some(()).ok_or_else(refusal)
    }

    /// The length to which the disk lets this file grow.
    fn longest(&self, machine: &Machine) -> usize {
        let capacity = self.process.boot.and(machine.faults.capacity);
        capacity.map_or(usize::MAX, |capacity| {
            let free = capacity.saturating_sub(machine.tree.used_bytes());
            (machine.tree.metadata(self.inode).len + free) as usize
        })
    }

    fn write(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        let machine = &mut *self.process.enter()?;
        let mut bytes = parts.concat();
        let mut outcome = self.process.step(machine, machine.faults.write);
        if outcome.is_err() {
            bytes.truncate(machine.rng.usize(..=bytes.len()));
        }
        let room = self.longest(machine).saturating_sub(offset as usize);
        if bytes.len() > room {
            bytes.truncate(room);
            outcome = outcome.and(Err(ErrorKind::StorageFull.into()));
        }
        machine.tree.content(self.inode)?.write(offset as usize, &bytes);
        outcome
    }
}

impl File for OpenFile {
    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.require(self.how != Open::Append)?;
        let mut machine = self.process.enter()?;
        let cached = &machine.tree.content(self.inode)?.cached;
        let rest = cached.get(offset as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }

    fn write_at(&self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.require(matches!(self.how, Open::Write | Open::CreateNew))?;
        self.write(offset, parts)
    }

    fn append(&self, parts: &[&[u8]]) -> io::Result<()> {
        self.require(self.how == Open::Append)?;
        self.write(self.metadata()?.len, parts)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.require(self.how != Open::Read)?;
        let mut machine = self.process.change()?;
        if len as usize > self.longest(&machine) {
            return Err(ErrorKind::StorageFull.into());
        }
        machine.tree.content(self.inode)?.set_len(len as usize);
        Ok(())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(self.process.enter()?.tree.metadata(self.inode))
    }

    fn sync(&self) -> io::Result<()> {
        self.process.sync(self.inode)
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.process.enter()?.tree.content(self.inode).map(Content::drop_cache)
    }
}
