//! Reads the spooled files, one at a time.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use flowctl_codec::framing::Framed;
use flowctl_event::{Batch, Span};
use flowctl_plugin::{PositionChange, Reporter, Result, SourceContext};

use super::finish::{Finished, Marked, Outcome};
use super::progress::{FileId, Progress};
use super::queue::{Queue, Shown};
use super::{ReadAs, Settings};
use crate::board::{Note, Row};
use crate::content::{self, Events, Peek};
use crate::file::{self, Stat};
use crate::fingerprint::Fingerprint;
use crate::{CHUNK, FILES_PER_ROUND, Parcel, ROUND};

/// Counts the files that were read and marked.
const FILES_DONE: &str = "files_done";

#[derive(Default)]
pub struct Round {
    pub parcels: Vec<Parcel>,
    /// Files that may be marked once these parcels are safe.
    pub finished: Vec<Finished>,
}

/// The file that is being read.
struct Reading {
    path: PathBuf,
    stat: Stat,
    progress: Progress,
    body: Body,
}

enum Body {
    Lines(Events),
    Whole(Peek),
    /// It was read before, and only needs its mark.
    Nothing,
}

pub struct Spool {
    settings: Arc<Settings>,
    reporter: Reporter,
    data_dir_id: u128,
    pub queue: Queue,
    /// The files that have a position, and where they were.
    known: HashMap<FileId, (PathBuf, Progress)>,
    forgotten: Vec<PositionChange>,
    current: Option<Reading>,
    bytes_read: u64,
}

impl Spool {
    /// Also returns the positions that were adopted.
    pub fn new(
        settings: Arc<Settings>,
        context: SourceContext,
    ) -> Result<(Self, Vec<PositionChange>)> {
        let SourceContext { positions, adoptable, once, data_dir_id, reporter, .. } = context;
        let (mut known, mut adopted) = (HashMap::new(), Vec::new());
        let inherited = adoptable.into_iter().rev().flatten();
        for (key, position) in
            inherited.filter(|(_, position)| settings.wants(position.name.as_ref()))
        {
            let progress = Progress::load(&position)?;
            known.insert(progress.id, (position.name.as_str().into(), progress));
            adopted.push(PositionChange::set(key, position));
        }
        for position in positions.into_values() {
            let progress = Progress::load(&position)?;
            known.insert(progress.id, (position.name.into(), progress));
        }
        let queue = Queue::new(settings.clone(), once, &reporter);
        let (forgotten, current) = (Vec::new(), None);
        let spool = Self {
            settings,
            reporter,
            data_dir_id,
            queue,
            known,
            forgotten,
            current,
            bytes_read: 0,
        };
        Ok((spool, adopted))
    }

    pub fn has_work(&self) -> bool {
        let is_due = self.queue.deadline().is_some_and(|deadline| deadline <= Instant::now());
        is_due || self.current.is_some() || self.queue.has_ready() || !self.forgotten.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        !self.has_work() && self.queue.deadline().is_none() && self.queue.taken.is_empty()
    }

    pub fn take_marked(&mut self, files: Vec<Marked>) {
        let done = files.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Done));
        self.reporter.count(FILES_DONE, done.count() as u64);
        for (Finished { path, stat }, outcome) in files {
            let id = FileId::of(stat.inode);
            self.queue.taken.remove(&id);
            match outcome {
                Outcome::Done => self.forget(id),
                Outcome::Changed => self.queue.list_in(Duration::ZERO),
                Outcome::Failed(error) => {
                    let reason =
                        format!("it was read before, but cannot be marked as done: {error}");
                    self.queue.set_aside(path, stat, Note::Refused(reason.into()));
                }
            }
        }
    }

    fn forget(&mut self, id: FileId) {
        self.known.remove(&id);
        self.forgotten.push(PositionChange::forget(id.key()));
    }

    pub fn step(&mut self) -> Round {
        if self.current.is_none()
            && !self.queue.has_ready()
            && let Some(present) = self.queue.refill()
        {
            // A file that an edit has excluded keeps its position.
            let is_there =
                |id, path: &Path| Stat::at(path).is_ok_and(|stat| FileId::of(stat.inode) == id);
            let gone = self.known.iter().filter(|&(id, (path, _))| {
                !present.contains(id) && !self.queue.taken.contains(id) && !is_there(*id, path)
            });
            gone.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.forget(id));
        }
        let (mut round, mut weight) = (Round::default(), 0);
        if !self.forgotten.is_empty() {
            round.parcels.push((Batch::empty(), std::mem::take(&mut self.forgotten)));
        }
        for _ in 0..FILES_PER_ROUND {
            let Some(reading) = self.current.take().or_else(|| self.open_next()) else { break };
            weight += self.read(reading, &mut round);
            if weight >= ROUND {
                break;
            }
        }
        self.show();
        round
    }

    fn open_next(&mut self) -> Option<Reading> {
        loop {
            let (path, stat) = self.queue.next()?;
            match self.open(&path, stat) {
                Ok(Ok((progress, body))) => {
                    self.queue.taken.insert(progress.id);
                    return Some(Reading { path, stat, progress, body });
                }
                Ok(Err(note)) => self.queue.set_aside(path, stat, note),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.queue.list_in(Duration::ZERO)
                }
                Err(error) => self.queue.set_aside(path, stat, Note::from(&error)),
            }
        }
    }

    fn open(&self, path: &Path, listed: Stat) -> io::Result<Result<(Progress, Body), Note>> {
        let (file, stat) = file::open(path, listed.inode)?;
        if stat.stamp != listed.stamp {
            // As it was listed, it is no more.
            return Err(io::ErrorKind::NotFound.into());
        }
        let peek = Peek::new(Arc::new(file))?;
        let is_whole = self.settings.read_as == ReadAs::File;
        let progress = match self.known.get(&FileId::of(stat.inode)) {
            Some(&(_, known)) if known.stamp == stat.stamp && known.print.has_head(&peek.head) => {
                known
            }
            Some(&(_, mut known)) if !is_whole && goes_on(&known.print, &peek)? => {
                (known.stamp, known.end) = (stat.stamp, None);
                known
            }
            _ => Progress::new(stat),
        };
        let framing = &self.settings.framing;
        let body = if progress.is_complete() {
            Body::Nothing
        } else if is_whole {
            Body::Whole(peek)
        } else if let Some(note) = content::refusal(framing, &peek.head) {
            return Ok(Err(note));
        } else {
            Body::Lines(Events::new(&peek, stat.stamp.len, progress.offset, framing)?)
        };
        Ok(Ok((progress, body)))
    }

    /// Adds a chunk of the file to the round, and returns its weight.
    fn read(&mut self, mut reading: Reading, round: &mut Round) -> usize {
        let Reading { path, stat, progress, body } = &mut reading;
        let framed = match body {
            Body::Nothing => Ok(None),
            Body::Whole(peek) => self.read_whole(peek, progress).map(Some),
            Body::Lines(events) => events.next(&mut progress.print, &self.reporter).inspect(|_| {
                progress.offset = events.framer.offset();
                progress.end = events.has_ended.then_some(progress.offset);
            }),
        };
        let batch = match framed {
            Ok(None) => Batch::empty(),
            Ok(Some(framed)) => {
                self.settings.headers.label(framed, path, progress.origin(self.data_dir_id))
            }
            Err(error) => {
                self.queue.taken.remove(&progress.id);
                self.queue.set_aside(reading.path, reading.stat, Note::from(&error));
                return 0;
            }
        };
        let weight = batch.weight();
        round.parcels.push((batch, vec![progress.save(path)]));
        self.known.insert(progress.id, (path.clone(), *progress));
        if progress.is_complete() {
            self.bytes_read += stat.stamp.len;
            round.finished.push(Finished { path: reading.path, stat: reading.stat });
        } else {
            self.current = Some(reading);
        }
        weight
    }

    fn read_whole(&self, peek: &Peek, progress: &mut Progress) -> io::Result<Framed> {
        let limit = self.settings.max_file_size;
        let (mut content, mut body) = (peek.content(0)?, Vec::new());
        let mut step = (progress.stamp.len as usize + 1).min(limit.0 as usize + 1);
        while !content.append(&mut body, step)? && body.len() as u64 <= limit.0 {
            step = CHUNK;
        }
        if body.len() as u64 > limit.0 {
            return Err(io::Error::other(format!("it is larger than `max_file_size`, {limit}")));
        }
        progress.print = Fingerprint::of_head(&peek.head);
        (progress.offset, progress.end) = (body.len() as u64, Some(body.len() as u64));
        let spans = vec![Span::new(0, body.len())];
        let batch = Batch::new(Bytes::from(body.into_boxed_slice()), spans);
        Ok(Framed { batch, offsets: vec![0], lines: 0 })
    }

    fn show(&self) {
        let (board, path) = (&self.queue.board, self.settings.directory.clone());
        board.show(
            Shown::Folder,
            Row { path, offset: self.bytes_read, behind: self.queue.bytes, note: None },
        );
        let Some(Reading { path, stat, body: Body::Lines(events), .. }) = &self.current else {
            return board.hide(Shown::Current);
        };
        let offset = events.content.raw_offset();
        let behind = stat.stamp.len.saturating_sub(offset);
        board.show(Shown::Current, Row { path: path.as_path().into(), offset, behind, note: None });
    }
}

/// Whether a file that has changed still starts with what was read of it.
fn goes_on(print: &Fingerprint, peek: &Peek) -> io::Result<bool> {
    if !print.has_head(&peek.head) {
        return Ok(false);
    }
    let (start, len) = print.tail_range();
    let mut tail = Vec::new();
    peek.content(start)?.append(&mut tail, len)?;
    Ok(print.has_tail(start, &tail))
}
