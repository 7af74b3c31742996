//! Finds the batches that follow a place, in memory or on disk.

use flowctl_plugin::Parcel;

use super::entries::{self, Entry};
use super::{Core, Queue};
use crate::Result;
use crate::format::scanner::Scanner;
use crate::format::segment::Segment;
use crate::place::{Place, Stretch};

/// How much one read returns, by the memory that it keeps alive.
const READ_WEIGHT: usize = 2 << 20;

pub enum Location {
    /// Perhaps none.
    Memory(Vec<Parcel>),
    /// The segment is `None` if its file was gone at start.
    Disk(Option<Segment>, Stretch),
}

pub enum Fetched {
    Parcels(Vec<Parcel>),
    Damage(Stretch),
}

impl Queue {
    /// Where the first queued batches between `from` and `to` are. Records before `memory_start`
    /// are looked for on disk.
    pub fn locate(&self, from: Place, to: Place, memory_start: Place) -> Location {
        let Some(Stretch { start, end }) = self.stored.within(from, to).next() else {
            return Location::Memory(gather(entries::after(&self.volatile.entries, from), to));
        };
        if start >= memory_start {
            return Location::Memory(gather(self.recent.after(start), end));
        }
        let next = self.segments.partition_point(|segment| segment.start <= start);
        let end = self.segments.get(next).map_or(end, |next| end.min(next.start));
        let segment = next.checked_sub(1).map(|index| &self.segments[index]);
        let segment = segment.filter(|segment| segment.start.run == start.run).cloned();
        Location::Disk(segment, start.to(end.min(memory_start)))
    }
}

fn gather<'a>(entries: impl Iterator<Item = &'a Entry>, end: Place) -> Vec<Parcel> {
    let mut weight = 0;
    let wanted = entries.take_while(|entry| {
        let has_space = weight < READ_WEIGHT;
        weight += entry.batch.weight();
        has_space && entry.stretch.end <= end
    });
    wanted
        .map(|entry| Parcel { batch: entry.batch.clone(), mark: entry.stretch.end.into() })
        .collect()
}

impl Core {
    /// Reads the first records of `stretch`, or finds how far the damage at its start goes.
    pub(super) fn fetch(&self, segment: Option<&Segment>, stretch: Stretch) -> Result<Fetched> {
        let Some(segment) = segment else { return Ok(Fetched::Damage(stretch)) };
        let mut scanner = Scanner::open(&self.context.disk, segment, stretch.start)?;
        let (mut parcels, mut weight) = (Vec::new(), 0);
        while weight < READ_WEIGHT && scanner.place() < stretch.end {
            let record = scanner.record(stretch.end)?;
            match record.as_ref().and_then(|record| record.batch()) {
                Some(batch) => {
                    weight += batch.weight();
                    parcels.push(Parcel { batch, mark: scanner.place().into() });
                }
                None if !parcels.is_empty() => break,
                None => {
                    let damage = match record {
                        Some(record) => record.header.stretch,
                        None => scanner.skip_damage(stretch.end)?,
                    };
                    return Ok(Fetched::Damage(damage));
                }
            }
        }
        Ok(Fetched::Parcels(parcels))
    }
}

/// Names a damaged stretch for the operator.
pub fn describe_damage(segment: Option<&Segment>, damage: Stretch) -> String {
    let size = format!("{} events in {} bytes", damage.events(), damage.bytes());
    match segment {
        Some(segment) => {
            let offset = segment.offset(damage.start);
            format!("{size} at offset {offset} of {}", segment.path.display())
        }
        None => format!("{size} of a segment file that is missing"),
    }
}
