//! One channel as it is found on disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flowctl_disk::{Disk, Open};

use crate::channel::{Barrier, CommitRecord, Description, Files, Queue};
use crate::context::Context;
use crate::error::IoResult;
use crate::format::record::{Moved, Note};
use crate::format::scanner::Scanner;
use crate::format::segment::Segment;
use crate::format::slots::Loaded;
use crate::place::{Place, Stretch};
use crate::{Channel, ChannelOptions, Error, Label, Result};

pub struct Log {
    id: u64,
    files: Files,
    record: CommitRecord,
    /// The commit record was destroyed, so every segment is read and all in it delivered.
    is_rebuilt: bool,
    segments: Vec<Segment>,
    /// What lies beyond the settled place. Damage has an empty note: it was synced, so it most
    /// likely was committed, and the reader will count it and set it aside.
    tail: Vec<(Stretch, Note)>,
    end: Place,
}

impl Log {
    /// `None` if the folder is only what an interrupted creation or removal left behind.
    pub fn load(disk: &Disk, id: u64, folder: &Path) -> Result<Option<Self>> {
        let mut files = Files::new(folder);
        let found = files.commit.load::<CommitRecord>(disk)?;
        if let Loaded::Value(description) = files.backup.load(disk)? {
            files.backed_up = Some(description);
        }
        let mut segments = segments_in(disk, folder)?.unwrap_or_default();
        let is_rebuilt = !matches!(found, Loaded::Value(_));
        let record = match found {
            Loaded::Value(record) => record,
            Loaded::Missing if segments.is_empty() && files.backed_up.is_none() => {
                let _ = files.commit.remove(disk).map(|()| disk.remove_dir(folder));
                return Ok(None);
            }
            Loaded::Missing | Loaded::Damaged => rebuild(id, &files),
        };
        for path in &record.description.folders {
            match segments_in(disk, path)? {
                Some(found) => segments.extend(found),
                None if is_rebuilt => {}
                None => {
                    let channel = record.description.label;
                    return Err(Error::MissingFolder { channel, path: path.clone() });
                }
            }
        }
        segments.sort_by_key(|segment| (segment.start, segment.serial));

        let (tail, end) = (Vec::new(), record.settled);
        let mut log = Self { id, files, record, is_rebuilt, segments: Vec::new(), tail, end };
        let mut segments = segments.into_iter().peekable();
        while let Some(mut segment) = segments.next() {
            let limit = segments.peek().map_or(Place::MAX, |next| next.start);
            if limit > log.record.settled && segment.start.run >= log.record.settled.run {
                log.scan(disk, &segment, limit)?;
            }
            segment.end = limit.min(log.end).max(segment.start);
            log.segments.push(segment);
        }
        Ok(Some(log))
    }

    /// Reads the unsettled records of a segment, up to `limit` or the first torn one.
    fn scan(&mut self, disk: &Disk, segment: &Segment, limit: Place) -> Result<()> {
        let file = disk.open(&segment.path, Open::Read).doing("open", &segment.path)?;
        let mut synced = segment.read_synced(&*file)?;
        let from = segment.start.max(self.record.settled);
        if file.metadata().doing("read", &segment.path)?.len > segment.offset(synced.max(from)) {
            // Decide by what the disk holds, and will go on holding. The segment's name was synced
            // before its first record was written.
            file.sync().and_then(|()| file.drop_cache()).doing("sync", &segment.path)?;
            synced = synced.max(segment.read_synced(&*file)?);
        }
        let synced = synced.min(limit);
        let mut scanner = Scanner::open(disk, segment, from)?;
        loop {
            let found = match scanner.record(limit)? {
                Some(record) => (record.header.stretch, record.note()),
                None if scanner.place() < synced => (scanner.skip_damage(synced)?, Note::default()),
                None => return Ok(()),
            };
            self.end = scanner.place();
            self.tail.push(found);
        }
    }

    pub fn last_run(&self) -> u32 {
        let started = self.segments.last().map_or(0, |segment| segment.start.run);
        started.max(self.record.cursor.run).max(self.end.run)
    }

    /// A record of another channel may count on all that starts before this.
    pub fn proven_end(&self) -> Place {
        if self.is_rebuilt { Place::MAX } else { self.end }
    }

    /// Keeps the records whose batches are whole, and adds their position changes to `moves`.
    pub fn decide(
        self,
        context: &Arc<Context>,
        ends: &BTreeMap<u64, Place>,
        moves: &mut Vec<(u32, Moved)>,
    ) -> Channel {
        let mut queue = Queue::new(context, self.record.description.clone());
        queue.restore(self.record);
        for (stretch, note) in self.tail {
            let is_met = |(id, start): &(u64, Place)| ends.get(id).is_some_and(|end| end > start);
            if !self.is_rebuilt && !note.needs.iter().all(is_met) {
                continue;
            }
            if let Some(unread) = stretch.within(queue.cursor, Place::MAX) {
                queue.stored.push(unread);
            }
            moves.extend(note.moved.map(|moved| (stretch.start.run, moved)));
        }
        queue.synced = self.end;
        queue.segments = self.segments.into();
        queue.saved.is_stale = self.is_rebuilt;
        queue.ledger.recovered = queue.queued_events();
        queue.description.is_removed &= queue.queued_events() == 0;
        queue.barrier = queue.description.is_removed.then(Barrier::default);
        Channel::new(context.clone(), self.id, queue, self.files)
    }
}

fn rebuild(id: u64, files: &Files) -> CommitRecord {
    let description = files.backed_up.clone().unwrap_or_else(|| {
        let label = Label { pipeline: "recovered".into(), name: format!("{id:x}") };
        let options =
            ChannelOptions { durable: true, max_bytes: 0, directory: None, consumer: None };
        Description::new(label, options)
    });
    tracing::error!(
        "{} is damaged: channel {} starts again at its oldest segment, and may repeat events",
        files.commit.path().display(),
        description.label
    );
    let start = Place::default();
    CommitRecord { description, cursor: start, settled: start, queued: Vec::new(), state: None }
}

fn segments_in(disk: &Disk, folder: &Path) -> Result<Option<Vec<Segment>>> {
    let names = disk.list(folder).if_found().doing("list", folder)?;
    Ok(names.map(|names| names.iter().filter_map(|name| Segment::at(folder.join(name))).collect()))
}
