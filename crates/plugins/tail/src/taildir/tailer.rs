//! The state of a running source, and its blocking work.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_event::Batch;
use flowctl_plugin::{PositionChange, Positions, Reporter, Result, SourceContext};

use super::log::{Log, LogId};
use super::logs::Logs;
use super::start::{self, FirstLook, FlumePositions, PATTERNS_KEY, StartAt};
use super::{Settings, descriptors};
use crate::board::{Board, Note};
use crate::content::Events;
use crate::file::{Inode, Stamp, Stat};
use crate::watch::{Change, Hints, Watch};
use crate::{FILES_PER_ROUND, Parcel, ROUND};

/// How soon to look again at a file that is expected to change.
pub const RECHECK: Duration = Duration::from_millis(250);

pub struct Tailer {
    pub settings: Arc<Settings>,
    pub reporter: Reporter,
    pub data_dir_id: u128,
    pub once: bool,
    pub logs: Logs,
    pub watch: Watch,
    /// The targets of the links that match, and those links.
    pub links: HashMap<PathBuf, Arc<Path>>,
    /// Archives that failed to decompress, which is not tried again until they change and settle.
    pub broken: HashMap<Inode, (Stamp, Note)>,
    /// One archive is read at a time, since each takes memory. The others wait in line.
    pub unpacking: Option<(LogId, Events)>,
    pub archives: VecDeque<LogId>,
    /// Logs whose files were written.
    written: HashSet<LogId>,
    survey_due: Option<Instant>,
    /// Surveys get a bounded share of the time, however many files there are.
    survey_allowed: Instant,
    survey_cost: Duration,
    poll: Poll,
}

/// A pass over all files, for the changes that no event told of.
struct Poll {
    due: Instant,
    remaining: Vec<LogId>,
    cost: Duration,
}

impl Tailer {
    /// Finds the files. What that changes is to be saved before anything is read, together with
    /// the patterns, which are returned if they differ from the last run's.
    pub fn start(
        settings: Arc<Settings>,
        context: SourceContext,
    ) -> Result<(Box<Self>, Option<PositionChange>)> {
        let SourceContext { positions, is_new, adoptable, once, data_dir_id, reporter } = context;
        let flume = settings.flume_positions.as_deref().filter(|_| is_new);
        let first_look = FirstLook {
            followed: adoptable
                .iter()
                .chain([&positions])
                .filter_map(start::saved_patterns)
                .collect(),
            start_at: if is_new { settings.start_at } else { StartAt::Beginning },
            flume: flume.map(FlumePositions::read).transpose()?,
        };
        let now = Instant::now();
        let mut tailer = Box::new(Self {
            logs: Logs::new(Board::new(&reporter), once),
            watch: if once { Watch::off() } else { Watch::new(&reporter) },
            settings,
            reporter,
            data_dir_id,
            once,
            links: HashMap::new(),
            broken: HashMap::new(),
            unpacking: None,
            archives: VecDeque::new(),
            written: HashSet::new(),
            survey_due: None,
            survey_allowed: now,
            survey_cost: Duration::ZERO,
            poll: Poll { due: now, remaining: Vec::new(), cost: Duration::ZERO },
        });
        let patterns = start::save_patterns(&tailer.settings.globs)?;
        let patterns_changed = positions.get(PATTERNS_KEY) != patterns.position.as_ref();
        tailer.restore(positions)?;
        let mut adopted = Vec::new();
        for positions in adoptable {
            adopted.extend(tailer.restore(positions)?);
        }
        tailer.survey(Some(&first_look));
        for id in adopted {
            let is_foreign = |log: &Log| !tailer.settings.globs.matches(&log.place.name);
            if tailer.logs.get(id).is_some_and(is_foreign) {
                tailer.logs.remove(id);
            }
            tailer.logs.mark_unsaved(id);
        }
        tailer.poll.due = Instant::now() + tailer.watch.poll_interval(Duration::ZERO);
        Ok((tailer, patterns_changed.then_some(patterns)))
    }

    /// Takes in the positions of logs that are not known yet, and returns those logs.
    fn restore(&mut self, positions: Positions) -> Result<Vec<LogId>> {
        let mut restored = Vec::new();
        for (key, position) in positions {
            let Some(id) = LogId::from_key(&key).filter(|&id| self.logs.get(id).is_none()) else {
                continue;
            };
            let mut log = Log::load(id, &position).map_err(|error| {
                format!("cannot read the position of {}: {error}", position.name)
            })?;
            let nearest = log.place.path.ancestors().find_map(|path| path.metadata().ok());
            log.identity.inode.device = nearest.map_or(0, |found| found.dev());
            if !log.is_missing() && log.behind() > 0 {
                self.written.insert(id);
            }
            self.logs.restore(log);
            restored.push(id);
        }
        Ok(restored)
    }

    /// Whether there is something to read or to save, given room.
    pub fn has_output(&self) -> bool {
        self.logs.turns.has_ready() || self.logs.unsaved() > 0
    }

    /// When there is next something to do that needs no room.
    pub fn deadline(&self) -> Option<Instant> {
        let written = (!self.written.is_empty()).then(Instant::now);
        let poll = (!self.once).then_some(self.poll.due);
        [written, poll, self.survey_due, self.logs.turns.next_alarm()].into_iter().flatten().min()
    }

    pub fn has_work(&self) -> bool {
        self.has_output() || self.deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    pub fn is_finished(&self) -> bool {
        !self.has_output() && self.deadline().is_none()
    }

    pub fn survey_in(&mut self, delay: Duration) {
        let time = self.survey_allowed.max(Instant::now() + delay);
        self.survey_due = Some(self.survey_due.map_or(time, |due| due.min(time)));
    }

    /// Does no I/O, so that writes to unrelated files cost little.
    pub fn take_hints(&mut self, hints: Hints) {
        if hints.incomplete {
            self.survey_in(Duration::ZERO);
        }
        for (path, hint) in hints.paths {
            match (self.logs.at_path(&path), hint.change) {
                (Some(log), Change::Written) => drop(self.written.insert(log.id)),
                (Some(log), Change::Entry) => {
                    self.written.insert(log.id);
                    self.survey_in(Duration::ZERO);
                }
                (None, Change::Written) if self.logs.board.is_obstacle(&path) => {
                    self.survey_in(RECHECK);
                }
                (None, _) if self.place_of(&path).is_some() => self.survey_in(Duration::ZERO),
                (None, Change::Entry) if self.settings.globs.leads_on(&path) => {
                    self.survey_in(Duration::ZERO);
                }
                (None, _) => {}
            }
        }
    }

    /// Catches up with the file system and, if there is room, reads a round.
    pub fn step(&mut self, has_room: bool) -> Vec<Parcel> {
        let now = Instant::now();
        if !self.once && self.poll.due <= now {
            self.poll_some();
        }
        if self.survey_due.take_if(|due| *due <= Instant::now()).is_some() {
            self.survey(None);
            self.survey_cost = now.elapsed();
            self.survey_allowed = Instant::now() + (self.survey_cost * 4).max(RECHECK / 50);
            self.survey_due = self.survey_due.map(|due| due.max(self.survey_allowed));
        }
        self.logs.turns.ring_alarms(now);
        let mut written: Vec<_> = self.written.drain().collect();
        written.sort_by_cached_key(|&id| self.logs.get(id).map(|log| log.identity.stamp.modified));
        for id in written {
            self.logs.turns.queue(id);
            // Its turn may be long in coming, and until then the file could be deleted.
            let is_exposed = |log: &Log| log.handle.is_none() && descriptors::may_keep(true);
            if self
                .logs
                .get(id)
                .is_some_and(|log| !log.is_missing() && (!has_room || is_exposed(log)))
            {
                self.refresh(id);
            }
        }
        if has_room { self.read_round() } else { Vec::new() }
    }

    fn read_round(&mut self) -> Vec<Parcel> {
        let (mut round, mut weight) = (Vec::new(), 0);
        for _ in 0..FILES_PER_ROUND {
            let Some(id) = self.logs.turns.next() else { break };
            if let Some(batch) = self.take_turn(id) {
                weight += batch.weight();
                round.push((batch, self.logs.changes()));
            }
            if weight >= ROUND {
                break;
            }
        }
        if self.logs.unsaved() > 0 {
            round.push((Batch::empty(), self.logs.changes()));
        }
        round
    }

    /// Opens a log's file and takes note of its size. Returns false if it holds another log now.
    pub fn refresh(&mut self, id: LogId) -> bool {
        let Some(log) = self.logs.get_mut(id) else { return false };
        let outcome = log.refresh();
        log.rest();
        match outcome {
            Ok(true) => self.logs.get(id).into_iter().for_each(|log| self.logs.update(log)),
            Ok(false) => {
                self.lose(id);
                return false;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.survey_in(Duration::ZERO),
            // The log's turn will meet the error again, and report it.
            Err(_) => {}
        }
        true
    }

    fn poll_some(&mut self) {
        let began = Instant::now();
        if self.poll.remaining.is_empty() {
            let present = self.logs.iter().filter(|log| !log.is_missing() && !log.is_deleted);
            self.poll.remaining = present.map(|log| log.id).collect();
            self.poll.cost = Duration::ZERO;
            if self.logs.board.has_obstacles() || self.watch.folders_changed() {
                self.poll.cost = self.survey_cost;
                self.survey_in(Duration::ZERO);
            }
            self.settle_missing();
        }
        let from = self.poll.remaining.len().saturating_sub(FILES_PER_ROUND);
        for id in self.poll.remaining.split_off(from) {
            let Some(log) = self.logs.get_mut(id).filter(|log| !log.is_missing()) else { continue };
            match Stat::at(&log.place.path).ok().filter(|stat| stat.inode == log.identity.inode) {
                Some(stat) if stat.stamp == log.identity.stamp => log.rest(),
                Some(_) => drop(self.written.insert(id)),
                None => self.survey_in(Duration::ZERO),
            }
        }
        self.poll.cost += began.elapsed();
        if self.poll.remaining.is_empty() {
            self.poll.due = Instant::now() + self.watch.poll_interval(self.poll.cost);
        }
    }
}
