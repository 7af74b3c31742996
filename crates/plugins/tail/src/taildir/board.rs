//! What `status` shows. It has a lock of its own, so that asking never waits for a disk.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_plugin::{InputStatus, Reporter};
use parking_lot::Mutex;

use super::log::{Log, LogId};

pub type Note = Cow<'static, str>;

/// Paths that are not read yet, and why.
pub type Obstacles = BTreeMap<PathBuf, Note>;

struct Row {
    path: Arc<Path>,
    offset: u64,
    behind: u64,
    note: Option<Note>,
}

#[derive(Default)]
struct Shown {
    rows: HashMap<LogId, Row>,
    obstacles: Obstacles,
}

pub struct Board {
    shown: Arc<Mutex<Shown>>,
    reporter: Reporter,
    /// With `--once`, nobody will ask `status` what the source is waiting for.
    logs_every_note: bool,
}

impl Board {
    pub fn new(reporter: &Reporter, logs_every_note: bool) -> Self {
        let shown = Arc::<Mutex<Shown>>::default();
        let listed = shown.clone();
        reporter.list_inputs_with(move || listed.lock().list());
        Self { shown, reporter: reporter.clone(), logs_every_note }
    }

    pub fn show(&self, log: &Log, behind: u64, note: Option<Note>) {
        let Log { id, offset, .. } = *log;
        let pinned = log.is_deleted.then(|| {
            format!("deleted; keeps {} bytes of disk until it is read", log.identity.stamp.len)
                .into()
        });
        let mut shown = self.shown.lock();
        let old = shown.rows.remove(&id);
        if let Some(note) = note.as_ref().filter(|note| note.starts_with("not read")) {
            self.announce(&log.place.path, note, old.as_ref().and_then(|row| row.note.as_ref()));
        }
        // Rotated files that were read to their end would crowd out those that matter.
        if behind > 0 || log.is_deleted || !log.place.is_rotated || self.logs_every_note {
            let (path, note) = (log.place.path.clone(), pinned.or(note));
            shown.rows.insert(id, Row { path, offset, behind, note });
        }
    }

    /// Shows a log's new place or size, with the note that it had.
    pub fn update(&self, log: &Log) {
        let note = self.shown.lock().rows.get(&log.id).and_then(|row| row.note.clone());
        self.show(log, log.behind(), note);
    }

    pub fn hide(&self, id: LogId) {
        self.shown.lock().rows.remove(&id);
    }

    pub fn set_obstacles(&self, obstacles: Obstacles) {
        let mut shown = self.shown.lock();
        for (path, note) in &obstacles {
            if self.logs_every_note || note.starts_with("not read") {
                self.announce(path, note, shown.obstacles.get(path));
            }
        }
        shown.obstacles = obstacles;
    }

    pub fn has_obstacles(&self) -> bool {
        !self.shown.lock().obstacles.is_empty()
    }

    pub fn is_obstacle(&self, path: &Path) -> bool {
        self.shown.lock().obstacles.contains_key(path)
    }

    fn announce(&self, path: &Path, note: &Note, before: Option<&Note>) {
        if before != Some(note) {
            self.reporter.warn(format_args!("{path:?}: {note}"));
        }
    }
}

impl Shown {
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
