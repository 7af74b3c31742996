//! Lists the folders, and finds each log's file by its inode.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::log::{Log, LogId, Missing, Place};
use super::names;
use super::newcomer::Newcomer;
use super::start::FirstLook;
use super::tailer::Tailer;
use crate::board::{Note, Obstacles};

use crate::file::{Inode, Stat};
use crate::globs::{Entry, Listing};

/// Counts the bytes that were seen in a file, but vanished before they were read.
const BYTES_LOST: &str = "bytes_lost";

/// How long a missing log's copy or archive is looked for, before unread bytes count as lost.
pub const SEARCH_TIME: Duration = Duration::from_secs(3);

/// What one survey has found so far.
#[derive(Default)]
struct Findings {
    seen: HashSet<Inode>,
    newcomers: Vec<Newcomer>,
    obstacles: Obstacles,
}

impl Tailer {
    pub fn survey(&mut self, first_look: Option<&FirstLook>) {
        let mut findings = Findings::default();
        let (mut moved, mut others) = (Vec::new(), Vec::new());
        for entry in self.list(&mut findings.obstacles) {
            let Some(place) = self.place_of(&entry.path).filter(|_| !entry.is_link) else {
                others.push(entry);
                continue;
            };
            match Stat::at(&entry.path) {
                // A file with several names keeps the one that it had, so the others come last.
                Ok(stat) => match self.logs.with_inode(stat.inode) {
                    Some(log) if log.place.path != place.path => moved.push((place, stat)),
                    _ => self.claim(place, stat, &mut findings),
                },
                Err(error) => self.note_failure(&place.name, &error, &mut findings.obstacles),
            }
        }
        moved.into_iter().for_each(|(place, stat)| self.claim(place, stat, &mut findings));
        self.trace_unseen(&others, &mut findings);
        self.add_possible_copies(others, &mut findings);
        self.admit(findings.newcomers, first_look, &mut findings.obstacles);
        self.logs.board.set_obstacles(findings.obstacles);
        self.cap_deleted();
        self.settle_missing();
        self.logs.order_families(self.unpacking.as_ref().map(|&(id, _)| id));
    }

    /// What a file is read as, if it matches or is a rotated form of a file that does.
    pub fn place_of(&self, path: &Path) -> Option<Place> {
        let globs = &self.settings.globs;
        let name_of = |path: &Path| match globs.matches(path) {
            true => Some(Arc::from(path)),
            false => self.links.get(path).cloned(),
        };
        if let Some(name) = name_of(path) {
            let path = if *name == *path { name.clone() } else { path.into() };
            return Some(Place { path, name, is_rotated: false });
        }
        let name = name_of(&names::original(path)?).filter(|_| !globs.excludes(path))?;
        Some(Place { path: path.into(), name, is_rotated: true })
    }

    pub fn note_failure(&mut self, path: &Path, error: &io::Error, obstacles: &mut Obstacles) {
        if error.kind() == io::ErrorKind::NotFound {
            // It was renamed a moment ago.
            self.survey_in(Duration::ZERO);
        } else {
            obstacles.insert(path.to_owned(), error.into());
        }
    }

    /// A link's file is written and rotated in the folder of its target, so that is listed too.
    fn list(&mut self, obstacles: &mut Obstacles) -> Vec<Entry> {
        let (globs, links) = (&self.settings.globs, &mut self.links);
        let Listing { entries, failures, .. } = self.watch.renew(|watch| {
            let mut listing = globs.walk(watch);
            links.clear();
            for Entry { path: link, .. } in listing.entries.iter().filter(|entry| entry.is_link) {
                if !globs.matches(link) {
                    continue;
                }
                let target = link.canonicalize().or_else(|error| {
                    obstacles.insert(link.clone(), Note::for_link(&error));
                    link.read_link().map(|target| link.with_file_name("").join(target))
                });
                links.extend(target.map(|target| (target, link.as_path().into())));
            }
            let folders = links.keys().filter_map(|target| target.parent());
            folders.for_each(|folder| listing.add_folder(folder, watch));
            listing
        });
        obstacles
            .extend(failures.into_iter().map(|(path, error)| (path, Note::for_folder(&error))));
        for folder in globs.named_folders() {
            let note = "it is a folder; end the pattern with `/*` to follow its files";
            obstacles.insert(folder.to_owned(), Note::refused(note));
        }
        entries
    }

    /// Gives a file to the log that it held before, if it still does, or makes it a newcomer.
    fn claim(&mut self, mut place: Place, stat: Stat, findings: &mut Findings) {
        if !findings.seen.insert(stat.inode) {
            return;
        }
        let mut newcomer = Newcomer::new(place.clone(), stat);
        let Some(log) = self.logs.with_inode(stat.inode) else {
            return findings.newcomers.push(newcomer);
        };
        let (id, identity) = (log.id, log.identity);
        newcomer.truncations = identity.truncations;
        if log.is_blank() && stat.stamp.len > 0 {
            newcomer.handle = self.logs.remove(id).and_then(|blank| blank.handle);
            return findings.newcomers.push(newcomer);
        }
        let has_moved = log.place.path != place.path;
        let looks_rotated = || place.is_rotated || names::original(&place.path).is_some();
        if (log.place.is_rotated && !has_moved || has_moved && looks_rotated())
            && self.settings.globs.matches(&log.place.name)
        {
            (place.name, place.is_rotated) = (log.place.name.clone(), true);
        }
        let is_as_before = log.place == place && log.is_deleted == stat.is_deleted;
        if !is_as_before || log.is_missing() {
            self.logs.relocate(id, place, stat.is_deleted);
        }
        if stat.stamp == identity.stamp {
            return;
        }
        if self.refresh(id) {
            return self.logs.turns.queue(id);
        }
        // A log that was missing already has been for as long as before.
        if let (Some(log), Some(missing)) = (self.logs.get_mut(id), identity.missing) {
            log.identity.missing = Some(missing);
        }
        newcomer.truncations += 1;
        findings.newcomers.push(newcomer);
    }

    /// Follows the logs whose files no longer have a name that the patterns lead to.
    fn trace_unseen(&mut self, others: &[Entry], findings: &mut Findings) {
        let is_unseen = |log: &&Log| !findings.seen.contains(&log.identity.inode);
        let is_sought =
            |log: &&Log| log.identity.missing.is_none_or(|missing| !missing.is_written_off);
        let unseen: Vec<_> =
            self.logs.iter().filter(is_unseen).filter(is_sought).map(|log| log.id).collect();
        let by_number: HashMap<_, _> = (others.iter().filter(|_| !unseen.is_empty()))
            .map(|entry| (entry.inode_number, entry.path.as_path()))
            .collect();
        for id in unseen {
            let Some(log) = self.logs.get(id) else { continue };
            let is_wanted = self.settings.globs.matches(&log.place.name);
            let holds_inode =
                self.logs.with_inode(log.identity.inode).is_some_and(|held| held.id == id);
            match trace(log, &by_number).filter(|_| is_wanted && holds_inode) {
                Some((path, stat)) => {
                    // A file that is still in its place was only missed by the listing.
                    let has_left = *path != *log.place.path || self.place_of(&path).is_none();
                    let is_rotated = log.place.is_rotated || has_left;
                    let place =
                        Place { path: path.into(), name: log.place.name.clone(), is_rotated };
                    self.claim(place, stat, findings);
                }
                None if log.is_missing() => {}
                None => self.logs.lose(id),
            }
        }
    }

    /// Adds the files beside a log that just went missing whose names start like its own, such as
    /// `app.log.bak` or `app-1.log.gz`. They are read only if they prove to hold that log.
    fn add_possible_copies(&self, mut others: Vec<Entry>, findings: &mut Findings) {
        let is_sought =
            |log: &&Log| log.identity.missing.is_some_and(|missing| !missing.is_written_off);
        let sought: Vec<_> = self.logs.iter().filter(is_sought).collect();
        if !sought.is_empty() {
            others.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        }
        for log in sought.into_iter().filter(|log| self.settings.globs.matches(&log.place.name)) {
            let stem = names::family(&log.place.path).with_extension("").into_os_string();
            let first = others.partition_point(|entry| entry.path.as_os_str() < stem);
            let is_alike =
                |entry: &&Entry| entry.path.as_os_str().as_bytes().starts_with(stem.as_bytes());
            for Entry { path, .. } in others[first..].iter().take_while(is_alike) {
                if let Ok(stat) = Stat::at(path)
                    && findings.seen.insert(stat.inode)
                {
                    let name = log.place.name.clone();
                    let place = Place { path: path.as_path().into(), name, is_rotated: true };
                    findings
                        .newcomers
                        .push(Newcomer { is_wanted: false, ..Newcomer::new(place, stat) });
                }
            }
        }
    }

    /// Gives up the oldest deleted files while they keep more disk in use than is allowed.
    fn cap_deleted(&mut self) {
        let Some(cap) = self.settings.max_deleted_size else { return };
        let deleted = self.logs.iter().filter(|log| log.is_deleted);
        let mut deleted: Vec<_> =
            deleted.map(|log| (log.identity.found, log.identity.stamp.len, log.id)).collect();
        deleted.sort_unstable();
        let mut pinned = 0;
        for (_, len, id) in deleted.into_iter().rev() {
            pinned += len;
            if pinned > cap.0 {
                self.logs.lose(id);
            }
        }
    }

    /// Counts what missing logs still had unread, and in time forgets them.
    pub fn settle_missing(&mut self) {
        let missing = self.logs.iter().filter_map(|log| Some((log.id, log.identity.missing?)));
        for (id, missing) in missing.collect::<Vec<(LogId, _)>>() {
            let Some(log) = self.logs.get_mut(id) else { continue };
            let age = missing.since.age();
            let is_wanted = || self.settings.globs.matches(&log.place.name);
            let lost = if !missing.is_written_off && is_wanted() { log.behind() } else { 0 };
            if missing.is_written_off {
                // A file that an edit took out of the patterns may be put back by another.
                if age >= self.settings.forget_after && (is_wanted() || !log.is_at_its_path()) {
                    self.logs.remove(id);
                }
            } else if age >= SEARCH_TIME {
                if lost > 0 {
                    self.reporter.count(BYTES_LOST, lost);
                    self.reporter.warn(format_args!(
                        "{:?} was deleted or truncated with {lost} bytes unread, and no copy of \
                         it was found",
                        log.place.path
                    ));
                }
                log.identity.missing = Some(Missing { is_written_off: true, ..missing });
                self.logs.mark_unsaved(id);
            } else if lost > 0 {
                self.survey_in(SEARCH_TIME - age);
            }
        }
    }
}

/// Where a log's file is now: where it was, where its descriptor leads, or under another name.
fn trace(log: &Log, by_number: &HashMap<u64, &Path>) -> Option<(PathBuf, Stat)> {
    let check = |path: &Path| {
        let stat = Stat::at(path).ok().filter(|stat| stat.inode == log.identity.inode)?;
        Some((path.to_owned(), stat))
    };
    let file = log.handle.as_ref().map(|handle| &handle.0);
    check(&log.place.path)
        .or_else(|| check(by_number.get(&log.identity.inode.number)?))
        .or_else(|| {
            check(&std::fs::read_link(format!("/proc/self/fd/{}", file?.as_raw_fd())).ok()?)
        })
        .or_else(|| Some((log.place.path.to_path_buf(), Stat::of(file?).ok()?)))
}
