//! Names and folders: what a process sees, and what the disk holds.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::{Component, Path};

use fastrand::Rng;

use super::content::Content;
use crate::Metadata;

pub(super) type Inode = usize;

/// A folder, and a name in it.
type Place = (Inode, OsString);

const ROOT: Inode = 0;

/// A creation, rename or removal. It reaches the disk whole or not at all.
struct Move {
    inode: Inode,
    from: Option<Place>,
    to: Option<Place>,
}

impl Move {
    fn touches(&self, folder: Inode) -> bool {
        self.from.iter().chain(&self.to).any(|(parent, _)| *parent == folder)
    }
}

pub(super) struct Tree {
    /// By inode; `None` is a folder.
    nodes: Vec<Option<Content>>,
    visible: BTreeMap<Place, Inode>,
    durable: BTreeMap<Place, Inode>,
    unsynced: Vec<Move>,
}

impl Tree {
    pub fn new() -> Self {
        Self { nodes: vec![None], visible: [].into(), durable: [].into(), unsynced: Vec::new() }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        let mut trail = Vec::new();
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    let folder = self.folder(trail.last().copied().unwrap_or(ROOT))?;
                    let found = self.visible.get(&(folder, name.to_owned()));
                    trail.push(*found.ok_or(ErrorKind::NotFound)?);
                }
                Component::ParentDir => drop(trail.pop()),
                _ => {}
            }
        }
        Ok(trail.pop().unwrap_or(ROOT))
    }

    pub fn content(&mut self, inode: Inode) -> io::Result<&mut Content> {
        Ok(self.nodes[inode].as_mut().ok_or(ErrorKind::IsADirectory)?)
    }

    pub fn contents(&mut self) -> impl Iterator<Item = &mut Content> {
        self.nodes.iter_mut().flatten()
    }

    pub fn metadata(&self, inode: Inode) -> Metadata {
        let content = self.nodes[inode].as_ref();
        Metadata {
            len: content.map_or(0, |content| content.cached.len() as u64),
            device: 1,
            inode: inode as u64,
            is_dir: content.is_none(),
            is_file: content.is_some(),
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.visible.values().map(|&inode| self.metadata(inode).len).sum()
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<OsString>> {
        let folder = self.folder(self.find(path)?)?;
        let entries = self.visible.range((folder, OsString::new())..(folder + 1, OsString::new()));
        Ok(entries.map(|((_, name), _)| name.clone()).collect())
    }

    pub fn create(&mut self, path: &Path, node: Option<Content>) -> io::Result<Inode> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = self.nodes.len();
        self.make(Move { inode, from: None, to: Some(self.place(path)?) });
        self.nodes.push(node);
        Ok(inode)
    }

    /// Renames what is at `from`, or with no `to` removes it.
    pub fn relink(&mut self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let to = to.map(|to| self.place(to)).transpose()?;
        self.make(Move { inode: self.find(from)?, from: Some(self.place(from)?), to });
        Ok(())
    }

    pub fn has_unsynced(&self, inode: Inode) -> bool {
        match &self.nodes[inode] {
            Some(content) => content.cached != content.durable,
            None => self.unsynced.iter().any(|change| change.touches(inode)),
        }
    }

    pub fn sync_folder(&mut self, folder: Inode) {
        for change in mem::take(&mut self.unsynced) {
            if change.touches(folder) {
                self.unsynced.retain(|earlier| earlier.inode != change.inode);
                self.store(change);
            } else {
                self.unsynced.push(change);
            }
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        let share_kept = [0.0, 0.5, 0.5, 1.0][rng.usize(..4)];
        for change in mem::take(&mut self.unsynced) {
            if rng.f64() < share_kept {
                self.store(change);
            }
        }
        self.visible = self.durable.clone();
        self.contents().for_each(|content| content.lose_power(rng));
    }

    fn make(&mut self, change: Move) {
        if let Some(from) = &change.from {
            self.visible.remove(from);
        }
        self.visible.extend(change.to.clone().map(|to| (to, change.inode)));
        self.unsynced.push(change);
    }

    fn store(&mut self, change: Move) {
        self.durable.retain(|_, inode| *inode != change.inode);
        self.durable.extend(change.to.map(|to| (to, change.inode)));
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        Ok((self.folder(self.find(crate::parent_of(path))?)?, name.to_owned()))
    }

    fn folder(&self, inode: Inode) -> io::Result<Inode> {
        if self.nodes[inode].is_some() { Err(ErrorKind::NotADirectory.into()) } else { Ok(inode) }
    }
}
