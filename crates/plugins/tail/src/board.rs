//! What `status` shows. It has a lock of its own, so that asking never waits for a disk.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_plugin::{InputStatus, Reporter};
use parking_lot::Mutex;

/// Why a file is not being read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// It should pass by itself.
    Waiting(Cow<'static, str>),
    /// The operator has to act, so the log tells of it too.
    Refused(Cow<'static, str>),
    /// It is being read, but is deleted and keeps this many bytes of disk in use.
    Pinned(u64),
}

impl Note {
    pub const fn waiting(reason: &'static str) -> Self {
        Self::Waiting(Cow::Borrowed(reason))
    }

    pub const fn refused(reason: &'static str) -> Self {
        Self::Refused(Cow::Borrowed(reason))
    }

    pub fn for_folder(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::waiting("the folder does not exist"),
            _ => error.into(),
        }
    }

    pub fn for_link(error: &io::Error) -> Self {
        Self::Refused(format!("the link leads nowhere: {error}").into())
    }
}

impl From<&io::Error> for Note {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::waiting("the archive is incomplete"),
            _ => Self::Refused(error.to_string().into()),
        }
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Waiting(reason) => write!(out, "waiting: {reason}"),
            Self::Refused(reason) => write!(out, "not read: {reason}"),
            Self::Pinned(len) => write!(out, "deleted: keeps {len} bytes of disk until it is read"),
        }
    }
}

/// Paths that are not read at all, and why.
pub type Obstacles = BTreeMap<PathBuf, Note>;

pub struct Row {
    pub path: Arc<Path>,
    pub offset: u64,
    pub behind: u64,
    pub note: Option<Note>,
}

struct Shown<Key> {
    rows: HashMap<Key, Row>,
    obstacles: Obstacles,
}

pub struct Board<Key> {
    shown: Arc<Mutex<Shown<Key>>>,
    reporter: Reporter,
}

impl<Key: Eq + Hash + Send + 'static> Board<Key> {
    pub fn new(reporter: &Reporter) -> Self {
        let shown = Shown { rows: HashMap::new(), obstacles: Obstacles::new() };
        let shown = Arc::new(Mutex::new(shown));
        let listed = shown.clone();
        reporter.list_inputs_with(move || listed.lock().list());
        Self { shown, reporter: reporter.clone() }
    }

    pub fn show(&self, key: Key, row: Row) {
        let mut shown = self.shown.lock();
        if let Some(note) = &row.note {
            self.announce(&row.path, note, shown.rows.get(&key).and_then(|old| old.note.as_ref()));
        }
        shown.rows.insert(key, row);
    }

    pub fn note(&self, key: Key) -> Option<Note> {
        self.shown.lock().rows.get(&key)?.note.clone()
    }

    pub fn hide(&self, key: Key) {
        self.shown.lock().rows.remove(&key);
    }

    pub fn set_obstacles(&self, obstacles: Obstacles) {
        let mut shown = self.shown.lock();
        for (path, note) in &obstacles {
            self.announce(path, note, shown.obstacles.get(path));
        }
        shown.obstacles = obstacles;
    }

    pub fn add_obstacle(&self, path: PathBuf, note: Note) {
        let mut shown = self.shown.lock();
        self.announce(&path, &note, shown.obstacles.get(&path));
        shown.obstacles.insert(path, note);
    }

    pub fn has_obstacles(&self) -> bool {
        !self.shown.lock().obstacles.is_empty()
    }

    pub fn is_obstacle(&self, path: &Path) -> bool {
        self.shown.lock().obstacles.contains_key(path)
    }

    /// Ends a `--once` run, in which nobody asks `status` what is still being waited for.
    pub fn log_what_is_left(&self) {
        let shown = self.shown.lock();
        let rows = shown.rows.values().filter_map(|row| Some((&*row.path, row.note.as_ref()?)));
        for (path, note) in rows.chain(shown.obstacles.iter().map(|(path, note)| (&**path, note))) {
            if let Note::Waiting(reason) = note {
                self.reporter.warn(format_args!("{path:?}: left for the next run: {reason}"));
            }
        }
    }

    fn announce(&self, path: &Path, note: &Note, before: Option<&Note>) {
        if matches!(note, Note::Refused(_)) && before != Some(note) {
            self.reporter.warn(format_args!("{path:?}: {note}"));
        }
    }
}

impl<Key> Shown<Key> {
    fn list(&self) -> Vec<InputStatus> {
        let input = |path: &Path, offset, behind, note: Option<&Note>| InputStatus {
            name: path.to_string_lossy().into_owned(),
            offset,
            behind,
            note: note.map(Note::to_string),
        };
        let rows = self.rows.values();
        let rows = rows.map(|row| input(&row.path, row.offset, row.behind, row.note.as_ref()));
        let obstacles = self.obstacles.iter().map(|(path, note)| input(path, 0, 0, Some(note)));
        let mut inputs: Vec<_> = rows.chain(obstacles).collect();
        inputs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        inputs
    }
}
