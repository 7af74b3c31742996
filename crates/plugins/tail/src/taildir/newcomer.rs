//! A file that no log has claimed, and what it has in common with those that are known.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use super::descriptors::Handle;
use super::log::{Form, Identity, Log, LogId, Place};
use super::names;
use super::survey::SEARCH_TIME;
use crate::CHUNK;
use crate::content::{Compression, HEAD, Peek};
use crate::file::{self, Stat};
use crate::fingerprint::{self, Fingerprint, Likeness, TAIL};

/// A file's time is set just before its bytes arrive, and only as finely as the kernel's tick.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

pub struct Newcomer {
    pub place: Place,
    pub stat: Stat,
    pub handle: Option<Handle>,
    pub truncations: u64,
    /// If not, it is of interest only as the new home of a missing log.
    pub is_wanted: bool,
}

impl Newcomer {
    pub fn new(place: Place, stat: Stat) -> Self {
        Self { place, stat, handle: None, truncations: 0, is_wanted: true }
    }

    fn open(&mut self) -> io::Result<Arc<File>> {
        if let Some(Handle(file)) = &self.handle {
            return Ok(file.clone());
        }
        let file;
        (file, self.stat) = file::open(&self.place.path, self.stat.inode)?;
        Ok(self.handle.insert(Handle::new(file)).0.clone())
    }

    /// Whether the name is one that rotation makes from the log's.
    pub fn is_rotated_from(&self, log: &Log) -> bool {
        let family = names::family(&log.place.path);
        if self.is_wanted {
            return names::original(&self.place.path).is_some_and(|original| original == family);
        }
        // A neighbour such as `app-audit.log` must not be read for having the same banner.
        let extends =
            self.place.path.as_os_str().as_bytes().starts_with(family.as_os_str().as_bytes());
        extends || log.identity.print.end() > HEAD as u64
    }

    /// Whether names and times allow that this file took the place of the log's own. Equal content
    /// is not enough: another file may well start with the same lines.
    pub fn may_succeed(&self, log: &Log, is_archive: bool) -> bool {
        let (Identity { inode, stamp, form, missing, print, .. }, stat) = (log.identity, self.stat);
        let was_moved = stamp == stat.stamp;
        if form == Form::OldArchive {
            return was_moved;
        }
        let was_remounted = (inode.number, inode.born) == (stat.inode.number, stat.inode.born)
            && inode.device != stat.inode.device;
        let was_saved_anew = log.place.path == self.place.path
            && print.end() > HEAD as u64
            && missing.is_none_or(|missing| missing.since.age() < SEARCH_TIME);
        let has_cause = is_archive || was_moved || was_remounted || was_saved_anew;
        (self.is_wanted && has_cause) || self.is_rotated_from(log)
    }

    /// Whether this may be a copy that lacks what was written after it was made. A later file with
    /// the same banner is newer than all of the log.
    fn may_be_early_copy_of(&self, log: &Log) -> bool {
        self.stat.stamp.modified.since(log.identity.stamp.modified) <= CLOCK_SLACK
            && log.identity.missing.is_none_or(|missing| !missing.is_written_off)
            && (self.is_rotated_from(log) || self.place.path == log.place.path)
    }

    /// Opens the file, and reads the start of its content.
    pub fn peek(&mut self) -> io::Result<Peek> {
        let mut peek = Peek::new(self.open()?)?;
        if peek.compression.is_none() && Compression::is_undecided(&peek.head) {
            peek.head.clear();
        }
        Ok(peek)
    }

    /// `logs` are those that may start as this file does.
    pub fn compare(&self, peek: &Peek, logs: &[&Log]) -> io::Result<Comparison> {
        let (print, len, likenesses) = if peek.compression.is_some() {
            compare_archive(peek, logs)?
        } else {
            let (Peek { file, head, .. }, len) = (peek, self.stat.stamp.len);
            let likenesses = logs.iter().map(|log| log.identity.print.compare(file, head));
            (fingerprint::sample(file, head, len)?, len, likenesses.collect::<Result<_, _>>()?)
        };
        let fits = logs.iter().zip(likenesses).filter(|(log, likeness)| match likeness {
            Likeness::Whole => true,
            Likeness::Prefix => self.may_be_early_copy_of(log),
            Likeness::Different => false,
        });
        Ok(Comparison {
            print,
            len,
            fits: fits.map(|(log, likeness)| (log.id, likeness)).collect(),
        })
    }
}

/// All of a file's content, held against some logs.
pub struct Comparison {
    pub print: Fingerprint,
    pub len: u64,
    pub fits: Vec<(LogId, Likeness)>,
}

/// Decompresses the file once, however many logs there are.
fn compare_archive(peek: &Peek, logs: &[&Log]) -> io::Result<(Fingerprint, u64, Vec<Likeness>)> {
    let mut content = peek.content(0)?;
    let (mut print, mut has_tail) = (Fingerprint::default(), vec![false; logs.len()]);
    let (mut start, mut window) = (0, Vec::new());
    let len = loop {
        let has_ended = content.append(&mut window, CHUNK)?;
        print.observe(start, &window);
        for (log, found) in logs.iter().zip(&mut has_tail) {
            *found |= log.identity.print.has_tail(start, &window);
        }
        if has_ended {
            break start + window.len() as u64;
        }
        // A sample may lie across two chunks.
        start += window.drain(..window.len() - TAIL).len() as u64;
    };
    let likenesses = logs.iter().zip(has_tail).map(|(log, has_tail)| match log.identity.print {
        known if known.end() > len => Likeness::Prefix,
        known if has_tail && known.has_head(&peek.head) => Likeness::Whole,
        _ => Likeness::Different,
    });
    Ok((print, len, likenesses.collect()))
}
