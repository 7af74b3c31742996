//! Which files are ready to be read, oldest first.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_plugin::Reporter;

use super::progress::FileId;
use super::{Settings, writers};
use crate::board::{Board, Note, Obstacles};
use crate::file::{FileTime, Stamp, Stat};
use crate::globs::Entry;
use crate::watch::{Hints, Watch, Writer};

/// A file that seems to be open for writing is read all the same after this much silence.
const LONGEST_STALL: Duration = Duration::from_secs(600);
/// How soon a file that could not be read or marked is tried again, even if it has not changed.
const RETRY: Duration = Duration::from_secs(30);
/// The least time between two listings.
const PACE: Duration = Duration::from_millis(20);

/// The rows that `status` shows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shown {
    /// All the files but the one being read.
    Folder,
    Current,
}

/// A file that gave trouble, as it was then.
struct Trouble {
    note: Note,
    stamp: Stamp,
    changed: FileTime,
    since: Instant,
}

pub struct Queue {
    settings: Arc<Settings>,
    /// With `--once`, files that change after this time are left alone.
    cutoff: Option<FileTime>,
    pub watch: Watch,
    pub board: Board<Shown>,
    ready: VecDeque<(PathBuf, Stat)>,
    /// The size of the files in `ready`.
    pub bytes: u64,
    /// Files that were handed out, and are not marked yet.
    pub taken: HashSet<FileId>,
    troubled: HashMap<FileId, Trouble>,
    /// `None` if events were missed.
    writers: Option<HashMap<PathBuf, Writer>>,
    /// When to list the folder, unless it is only a poll that is due.
    due: Option<Instant>,
    allowed: Instant,
    poll: Option<Instant>,
}

impl Queue {
    pub fn new(settings: Arc<Settings>, once: bool, reporter: &Reporter) -> Self {
        Self {
            settings,
            cutoff: once.then(FileTime::now),
            watch: if once { Watch::off() } else { Watch::new(reporter) },
            board: Board::new(reporter),
            ready: VecDeque::new(),
            bytes: 0,
            taken: HashSet::new(),
            troubled: HashMap::new(),
            writers: None,
            due: Some(Instant::now()),
            allowed: Instant::now(),
            poll: None,
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due.into_iter().chain(self.poll).min()
    }

    pub fn list_in(&mut self, delay: Duration) {
        let time = self.allowed.max(Instant::now() + delay);
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn take_hints(&mut self, hints: Hints) {
        if hints.incomplete {
            self.writers = None;
            self.list_in(Duration::ZERO);
        }
        for (path, hint) in hints.paths {
            if !self.settings.wants(&path) && !self.settings.globs.leads_on(&path) {
                continue;
            }
            self.list_in(Duration::ZERO);
            match (&mut self.writers, hint.writer) {
                (Some(writers), Some(Writer::Gone)) => drop(writers.remove(&path)),
                (Some(writers), Some(writer)) => drop(writers.insert(path, writer)),
                _ => {}
            }
        }
    }

    pub fn next(&mut self) -> Option<(PathBuf, Stat)> {
        let (path, stat) = self.ready.pop_front()?;
        self.bytes -= stat.stamp.len;
        Some((path, stat))
    }

    /// Reports a file, and leaves it alone for a while.
    pub fn set_aside(&mut self, path: PathBuf, stat: Stat, note: Note) {
        self.board.add_obstacle(path, note.clone());
        let trouble =
            Trouble { note, stamp: stat.stamp, changed: stat.changed, since: Instant::now() };
        self.troubled.insert(FileId::of(stat.inode), trouble);
    }

    /// Lists the folder if that is due, and then returns the files in it, unless some are hidden
    /// by a failure.
    pub fn refill(&mut self) -> Option<HashSet<FileId>> {
        let began = Instant::now();
        let is_due = self.due.take_if(|due| *due <= began).is_some();
        if !is_due {
            self.poll.filter(|&poll| poll <= began)?;
        }
        let must_list = is_due || self.board.has_obstacles() || self.watch.folders_changed();
        let present = must_list.then(|| self.list()).flatten();
        let (now, cost) = (Instant::now(), began.elapsed());
        self.allowed = now + PACE.max(cost * 4);
        self.poll = self.cutoff.is_none().then(|| now + self.watch.poll_interval(cost));
        present
    }

    fn list(&mut self) -> Option<HashSet<FileId>> {
        let settings = self.settings.clone();
        let listing = self.watch.renew(|watch| settings.globs.walk(watch));
        if self.writers.is_none() || self.cutoff.is_some() {
            let open = writers::under(&settings.directory);
            self.writers = Some(open.into_iter().map(|path| (path, Writer::Writing)).collect());
        }
        let is_complete = listing.failures.is_empty();
        let failures = listing.failures.into_iter();
        let mut obstacles: Obstacles =
            failures.map(|(path, error)| (path, Note::for_folder(&error))).collect();
        let (mut present, mut ready) = (HashSet::new(), Vec::new());
        for Entry { path, is_link, .. } in listing.entries {
            if !settings.wants(&path) {
                continue;
            }
            let stat = match Stat::at(&path) {
                Ok(stat) => stat,
                Err(error) => {
                    if error.kind() != std::io::ErrorKind::NotFound {
                        obstacles.insert(path, Note::from(&error));
                    } else if is_link {
                        obstacles.insert(path, Note::for_link(&error));
                    }
                    continue;
                }
            };
            let id = FileId::of(stat.inode);
            if !present.insert(id) || self.taken.contains(&id) {
                continue;
            }
            match self.hindrance(&path, &stat) {
                Some(note) => drop(obstacles.insert(path, note)),
                None => ready.push((path, stat)),
            }
        }
        ready.sort_unstable_by(|(a_path, a), (b_path, b)| {
            (a.stamp.modified, a_path.as_os_str()).cmp(&(b.stamp.modified, b_path.as_os_str()))
        });
        self.bytes = ready.iter().map(|(_, stat)| stat.stamp.len).sum();
        self.ready = ready.into();
        self.troubled.retain(|id, _| present.contains(id));
        self.board.set_obstacles(obstacles);
        is_complete.then_some(present)
    }

    /// Why a file cannot be read now.
    fn hindrance(&mut self, path: &Path, stat: &Stat) -> Option<Note> {
        if let Some(trouble) = self.troubled.get(&FileId::of(stat.inode))
            && (trouble.stamp, trouble.changed) == (stat.stamp, stat.changed)
            && (trouble.since.elapsed() < RETRY || self.cutoff.is_some())
        {
            return Some(trouble.note.clone());
        }
        let quiet = stat.stamp.modified.age();
        let is_open = match self.writers.as_ref().and_then(|writers| writers.get(path)) {
            Some(Writer::Creating) => stat.stamp.len == 0,
            writer => writer.is_some(),
        };
        if is_open && quiet < LONGEST_STALL {
            return Some(Note::waiting("it is open for writing"));
        }
        if self.cutoff.is_some_and(|cutoff| stat.changed > cutoff) {
            return Some(Note::waiting("it has changed since the run began"));
        }
        let left = self.settings.settle.checked_sub(quiet)?;
        self.list_in(left + PACE);
        Some(Note::waiting("it was written a moment ago"))
    }
}
