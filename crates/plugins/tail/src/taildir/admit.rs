//! Decides what a newcomer is: the next home of a missing log, a copy to wait with, or a new log.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::descriptors;
use super::log::{Form, Identity, Log, LogId};
use super::names;
use super::newcomer::{Comparison, Newcomer};
use super::start::{self, FirstLook, Start};
use super::tailer::{RECHECK, Tailer};
use crate::board::{Note, Obstacles};
use crate::content::{HEAD, Peek};
use crate::file::{self, FileTime, Stat};
use crate::fingerprint::{self, Fingerprint, Likeness};

/// How long after a file was copied its truncation is waited for.
const COPY_TIME: Duration = Duration::from_secs(10);

const IS_COPY: Note = Note::waiting("it is a copy of a file that is being read");
const IS_GROWING: Note = Note::waiting("the archive is still being written");

enum Verdict {
    New,
    /// It goes on with one of these logs, unless another newcomer fits that better.
    Heir(Comparison),
    Wait(Note),
}

/// The logs that newcomers are held against.
#[derive(Default)]
struct Known {
    /// Missing and deleted logs, by the hash of their first line.
    displaced: HashMap<Option<u64>, Vec<LogId>>,
    /// The plain files that may be in the course of being compressed.
    families: HashMap<PathBuf, Vec<LogId>>,
}

impl Tailer {
    pub fn admit(
        &mut self,
        mut newcomers: Vec<Newcomer>,
        first_look: Option<&FirstLook>,
        obstacles: &mut Obstacles,
    ) {
        if !self.broken.is_empty() {
            let present: HashSet<_> = newcomers.iter().map(|new| new.stat.inode).collect();
            self.broken.retain(|inode, _| present.contains(inode));
        }
        // An archive is held against the file that it is made from, so that is admitted first.
        let is_archive = |new: &mut Newcomer| names::uncompressed(&new.place.path).is_some();
        newcomers.sort_unstable_by_key(|newcomer| newcomer.stat.stamp.modified);
        let archives = newcomers.extract_if(.., is_archive).collect();
        for (group, are_archives) in [(newcomers, false), (archives, true)] {
            if !group.is_empty() {
                self.admit_group(group, &self.known(are_archives), first_look, obstacles);
            }
        }
    }

    fn known(&self, with_families: bool) -> Known {
        let mut known = Known::default();
        for log in self.logs.iter().filter(|log| !log.identity.print.is_blank()) {
            if log.is_missing() || log.is_deleted {
                known.displaced.entry(log.identity.print.opening).or_default().push(log.id);
            } else if with_families && log.identity.form == Form::Plain {
                known.families.entry(names::family(&log.place.path)).or_default().push(log.id);
            }
        }
        known
    }

    fn admit_group(
        &mut self,
        group: Vec<Newcomer>,
        known: &Known,
        first_look: Option<&FirstLook>,
        obstacles: &mut Obstacles,
    ) {
        let mut heirs = Vec::new();
        for mut newcomer in group {
            let (path, is_wanted) = (newcomer.place.path.clone(), newcomer.is_wanted);
            let outcome = newcomer.peek().and_then(|peek| {
                match self.examine(&newcomer, &peek, known)? {
                    Verdict::New => self.begin_log(newcomer, &peek, first_look)?,
                    Verdict::Heir(comparison) => {
                        let may_keep = newcomer.stat.is_deleted || descriptors::may_keep(true);
                        newcomer.handle.take_if(|_| !may_keep);
                        heirs.push((newcomer, peek.compression.is_some(), comparison));
                    }
                    Verdict::Wait(note) if is_wanted => {
                        obstacles.insert(path.to_path_buf(), note);
                    }
                    Verdict::Wait(_) => {}
                }
                Ok(())
            });
            if let (Err(error), true) = (outcome, is_wanted) {
                self.note_failure(&path, &error, obstacles);
            }
        }
        for mut newcomer in self.bequeath(heirs) {
            let path = newcomer.place.path.clone();
            let begun =
                newcomer.peek().and_then(|peek| self.begin_log(newcomer, &peek, first_look));
            begun.unwrap_or_else(|error| self.note_failure(&path, &error, obstacles));
        }
    }

    fn examine(&mut self, newcomer: &Newcomer, peek: &Peek, known: &Known) -> io::Result<Verdict> {
        if peek.head.is_empty() {
            return Ok(Verdict::New);
        }
        let is_archive = peek.compression.is_some();
        let mut openings = vec![Fingerprint::of_head(&peek.head).opening, None];
        openings.dedup();
        let displaced =
            openings.iter().filter_map(|opening| known.displaced.get(opening)).flatten();
        let (missing, deleted): (Vec<_>, Vec<_>) = displaced
            .filter_map(|&id| self.logs.get(id))
            .filter(|log| log.identity.print.may_start_with(&peek.head))
            .filter(|log| newcomer.may_succeed(log, is_archive))
            .partition(|log| log.is_missing());

        // A deleted file is read to its end first: it may have had writes that its copy lacks.
        let has_deleted_twin = !deleted.is_empty()
            && (is_archive || !newcomer.compare(peek, &deleted)?.fits.is_empty());
        if has_deleted_twin {
            return Ok(Verdict::Wait(IS_COPY));
        }
        if let Some(recheck) = self.copy_under_way(newcomer, peek, known)? {
            recheck.into_iter().for_each(|delay| self.survey_in(delay));
            return Ok(Verdict::Wait(IS_COPY));
        }
        if missing.is_empty() {
            return Ok(Verdict::New);
        }
        let Stat { inode, stamp, .. } = newcomer.stat;
        let broken = self.broken.get(&inode);
        if let Some((_, note)) = broken.filter(|(tried, _)| *tried == stamp) {
            return Ok(Verdict::Wait(note.clone()));
        }
        if broken.is_some() && stamp.modified.age() < RECHECK {
            for id in missing.iter().map(|log| log.id).collect::<Vec<_>>() {
                let missing = self.logs.get_mut(id).and_then(|log| log.identity.missing.as_mut());
                missing.into_iter().for_each(|missing| missing.since = FileTime::now());
            }
            self.survey_in(RECHECK);
            return Ok(Verdict::Wait(IS_GROWING));
        }
        match newcomer.compare(peek, &missing) {
            Ok(comparison) if comparison.fits.is_empty() => Ok(Verdict::New),
            Ok(comparison) => Ok(Verdict::Heir(comparison)),
            Err(error) if error.raw_os_error().is_none() => {
                self.broken.insert(inode, (stamp, Note::from(&error)));
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// If rotation is making this file from one that is still there: when to look again, where
    /// no event will say so.
    fn copy_under_way(
        &self,
        newcomer: &Newcomer,
        Peek { file, head, compression }: &Peek,
        known: &Known,
    ) -> io::Result<Option<Option<Duration>>> {
        let path = &newcomer.place.path;
        let Some(original) = names::original(path) else { return Ok(None) };
        if compression.is_some() {
            let (family, source) = (known.families.get(&original), names::uncompressed(path));
            let logs = family.into_iter().flatten().filter_map(|&id| self.logs.get(id));
            for log in logs.filter(|log| log.identity.print.may_start_with(head)) {
                if !log.is_at_its_path() {
                    return Ok(Some(Some(Duration::ZERO)));
                } else if source.as_deref() == Some(&log.place.path) {
                    return Ok(Some(None));
                }
            }
            return Ok(None);
        }
        let Some(left) = COPY_TIME.checked_sub(newcomer.stat.changed.age()) else {
            return Ok(None);
        };
        if self.place_of(&original).is_none() {
            return Ok(None);
        }
        // The original may have been truncated since it was last read, or never have been read.
        let as_last_read = match self.logs.at_path(&original).filter(|log| !log.is_blank()) {
            Some(log) => log.identity.print.compare(file, head)?,
            None => Likeness::Different,
        };
        let print = fingerprint::sample(file, head, newcomer.stat.stamp.len)?;
        let is_copy = as_last_read != Likeness::Different
            || holds(&original, newcomer, &print).unwrap_or(false);
        Ok(is_copy.then_some(Some(left.min(RECHECK))))
    }

    /// Moves missing logs into the files that fit them best, and returns the other files.
    fn bequeath(&mut self, heirs: Vec<(Newcomer, bool, Comparison)>) -> Vec<Newcomer> {
        let mut pairs = Vec::new();
        for (index, (_, _, comparison)) in heirs.iter().enumerate() {
            for &(id, likeness) in &comparison.fits {
                let evidence = self.logs.get(id).map(|log| log.identity.print.end());
                pairs.push((Reverse((likeness, evidence)), index, id));
            }
        }
        pairs.sort_unstable();
        let mut heirs: Vec<_> = heirs.into_iter().map(Some).collect();
        for (_, index, id) in pairs {
            if self.logs.get(id).is_some_and(Log::is_missing)
                && let Some((newcomer, is_archive, Comparison { print, len, .. })) =
                    heirs[index].take()
                && let Some(mut log) = self.logs.remove(id)
            {
                let Newcomer { mut place, stat, handle, truncations, .. } = newcomer;
                if place.path != log.place.path && names::original(&place.path).is_some() {
                    (place.name, place.is_rotated) = (log.place.name, true);
                }
                let form = match log.identity.form {
                    Form::OldArchive => Form::OldArchive,
                    _ if is_archive => Form::Archive { len: Some(len) },
                    _ => Form::Plain,
                };
                let (Stat { inode, stamp, .. }, found) = (stat, log.identity.found);
                log.identity =
                    Identity { inode, stamp, print, form, truncations, found, missing: None };
                (log.place, log.handle, log.is_deleted) = (place, handle, stat.is_deleted);
                (log.offset, log.searched, log.limit) = (log.offset.min(len), 0, None);
                log.quiet_since = Instant::now();
                self.unpacking.take_if(|(unpacked, _)| *unpacked == id);
                self.logs.insert(log);
            }
        }
        heirs.into_iter().flatten().map(|(newcomer, ..)| newcomer).collect()
    }

    fn begin_log(
        &mut self,
        Newcomer { place, stat, handle, mut truncations, is_wanted }: Newcomer,
        Peek { file, head, compression }: &Peek,
        first_look: Option<&FirstLook>,
    ) -> io::Result<()> {
        if !is_wanted {
            return Ok(());
        }
        let Stat { inode, stamp, .. } = stat;
        let start = first_look.map_or(Start::At(0), |rules| rules.start(&place, &stat, file));
        let (form, offset) = match (compression, start) {
            (Some(_), Start::At(_)) => (Form::Archive { len: None }, 0),
            (Some(_), _) => (Form::OldArchive, 0),
            // A writer that does not append leaves such a hole when its file is truncated.
            (None, Start::At(0)) if head.starts_with(&[0; 4]) => {
                (Form::Plain, file::skip_zeros(file, 0)?.unwrap_or(0))
            }
            (None, Start::At(offset)) => (Form::Plain, offset),
            (None, Start::PastEverything) => (Form::Plain, stamp.len),
            (None, Start::LastLine) => {
                (Form::Plain, start::last_line(file, head, stamp.len, &self.settings.framing)?)
            }
        };
        let print = fingerprint::sample(file, head, offset)?;
        while self.logs.get(LogId::new(inode, truncations)).is_some() {
            truncations += 1;
        }
        let found = stamp.modified;
        let identity = Identity { inode, stamp, print, form, truncations, found, missing: None };
        let log = Log::new(LogId::new(inode, truncations), place, identity, offset);
        self.logs.insert(Log { handle, is_deleted: stat.is_deleted, ..log });
        Ok(())
    }
}

/// Whether another file than the newcomer is at `path`, and starts with all that `print` covers.
fn holds(path: &Path, newcomer: &Newcomer, print: &Fingerprint) -> io::Result<bool> {
    let (file, stat) = file::open(path, Stat::at(path)?.inode)?;
    let likeness = print.compare(&file, &file::read_at(&file, 0, HEAD)?)?;
    Ok(stat.inode != newcomer.stat.inode && likeness == Likeness::Whole)
}
