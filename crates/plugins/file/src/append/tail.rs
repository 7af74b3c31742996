//! The bytes that an interrupted run left beyond the cursor.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{iter, mem};

use flowctl_disk::{Disk, File, Metadata, Open, parent_of};
use flowctl_plugin::Feed;
use flowctl_rolling::Chunks;

use super::committer::Recorded;
use crate::local::{Turn, if_present};

pub(super) struct Tail {
    /// Where the file is now. It may have been rotated since.
    pub location: PathBuf,
}

impl Tail {
    /// Drops from `chunks` the bytes that the file holds from `at` to `end`, and moves `at` past
    /// them. Returns `false` at a line that is not ours, which then is the first in `chunks`.
    pub fn skip(
        &self,
        disk: &Disk,
        at: &mut u64,
        end: u64,
        chunks: &mut Chunks,
    ) -> io::Result<bool> {
        let file = disk.open(&self.location, Open::Read)?;
        while *at < end
            && let Some(chunk) = chunks.next()
        {
            let found = file.read_at(*at, chunk.len().min((end - *at) as usize))?;
            let wanted = &chunk[..found.len()];
            let is_ours = found == wanted || self.fill_holes(disk, *at, &found, wanted)?;
            let skipped = if is_ours { found.len() } else { equal_lines(&found, wanted) };
            *at += skipped as u64;
            if skipped < chunk.len() {
                let rest = mem::replace(chunks, Box::new(iter::empty()));
                *chunks = Box::new(iter::once(chunk.slice(skipped..)).chain(rest));
                return Ok(is_ours && *at == end);
            }
        }
        Ok(*at <= end)
    }

    /// A power loss or failed sync can leave zeros where pages never reached the disk. If that is
    /// the only difference, they are written again in place.
    fn fill_holes(&self, disk: &Disk, at: u64, found: &[u8], wanted: &[u8]) -> io::Result<bool> {
        if !iter::zip(found, wanted).all(|(found, wanted)| found == wanted || *found == 0) {
            return Ok(false);
        }
        match disk.open(&self.location, Open::Write) {
            // The file is marked append-only.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
            file => file?.write_at(at, &[wanted]).map(|()| true),
        }
    }
}

/// The length of the whole lines that both begin with.
fn equal_lines(found: &[u8], wanted: &[u8]) -> usize {
    let equal = iter::zip(found, wanted).take_while(|(found, wanted)| found == wanted).count();
    wanted[..equal].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)
}

/// Adds a newline to a file of `len` bytes if it ends inside a line, and returns what it added.
pub(super) fn end_torn_line(
    disk: &Disk,
    path: &Path,
    file: &dyn File,
    len: u64,
) -> io::Result<u64> {
    let Some(last) = len.checked_sub(1) else { return Ok(0) };
    // A file that we may only write to, or that was just rotated, is taken to be whole.
    let Ok(reader) = disk.open(path, Open::Read) else { return Ok(0) };
    match reader.read_at(last, 1)?[..] {
        [] | [b'\n'] => Ok(0),
        _ => file.append(&[b"\n"]).map(|()| 1),
    }
}

/// Finds recorded files, under their own name or any other in their folder.
pub(super) struct Finder<'a> {
    disk: &'a Disk,
    feed: &'a dyn Feed,
    /// The files of the folders searched so far, by inode.
    folders: BTreeMap<PathBuf, BTreeMap<u64, PathBuf>>,
}

impl<'a> Finder<'a> {
    pub fn new(disk: &'a Disk, feed: &'a dyn Feed) -> Self {
        Self { disk, feed, folders: BTreeMap::new() }
    }

    /// `None` if the file is gone or may not be read.
    pub fn find(&mut self, recorded: &Recorded) -> io::Result<Option<(Tail, Metadata)>> {
        match if_present(self.examine(recorded)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
            outcome => outcome,
        }
    }

    fn examine(&mut self, recorded: &Recorded) -> io::Result<(Tail, Metadata)> {
        let location = self.locate(recorded)?;
        let file = self.disk.open(&location, Open::Read)?;
        let _turn = Turn::take(&*file, Some(self.feed))?;
        let found = file.metadata()?;
        if found.len > recorded.len {
            // After a failed sync, the cache shows bytes that the disk will never get.
            file.drop_cache()?;
        }
        Ok((Tail { location }, found))
    }

    fn locate(&mut self, Recorded { path, inode, .. }: &Recorded) -> io::Result<PathBuf> {
        let inode_at = |path: &Path| {
            self.disk.metadata(path).ok().filter(|found| found.is_file).map(|found| found.inode)
        };
        if inode_at(path) == Some(*inode) {
            return Ok(path.clone());
        }
        let folder = parent_of(path);
        if !self.folders.contains_key(folder) {
            let paths = self.disk.list(folder)?.into_iter().map(|name| folder.join(name));
            let by_inode = paths.filter_map(|path| Some((inode_at(&path)?, path))).collect();
            self.folders.insert(folder.to_owned(), by_inode);
        }
        Ok(self.folders[folder].get(inode).ok_or(ErrorKind::NotFound)?.clone())
    }
}
