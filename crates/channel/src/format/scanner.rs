//! Reads a segment's records in order, and finds its way past damage.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use flowctl_disk::{Disk, File, Open};

use super::record::{HEADER_LEN, Header, MAGIC, Record};
use super::segment::Segment;
use crate::Result;
use crate::error::IoResult;
use crate::place::{Place, Stretch};

/// Small records are read this many bytes at a time.
const CHUNK: usize = 64 << 10;

pub struct Scanner<'a> {
    segment: &'a Segment,
    /// A missing file reads as an empty one.
    file: Option<Arc<dyn File>>,
    place: Place,
    chunk: Bytes,
    chunk_offset: u64,
}

impl<'a> Scanner<'a> {
    pub fn open(disk: &Disk, segment: &'a Segment, place: Place) -> Result<Self> {
        let file = disk.open(&segment.path, Open::Read).if_found().doing("open", &segment.path)?;
        if file.is_none() {
            // A whole folder that is gone is more likely unmounted than lost.
            disk.metadata(segment.folder()).doing("open", segment.folder())?;
        }
        Ok(Self { segment, file, place, chunk: Bytes::new(), chunk_offset: 0 })
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// The next record's header, if it is intact.
    pub fn header(&mut self) -> Result<Option<Header>> {
        let bytes = self.read(self.segment.offset(self.place), HEADER_LEN)?;
        Ok(Header::decode(&bytes).filter(|header| header.stretch.start == self.place))
    }

    /// Moves past the next record, if it is intact and ends by `limit`.
    pub fn record(&mut self, limit: Place) -> Result<Option<Record>> {
        let Some(header) = self.header()?.filter(|header| header.stretch.end <= limit) else {
            return Ok(None);
        };
        let bytes = self.read(self.segment.offset(self.place), header.stretch.bytes() as usize)?;
        let record = Record::check(header, &bytes);
        if record.is_some() {
            self.place = header.stretch.end;
        }
        Ok(record)
    }

    /// Moves from a bad record to the next intact header, or to `limit`.
    pub fn skip_damage(&mut self, limit: Place) -> Result<Stretch> {
        let start = self.place;
        let mut offset = self.segment.offset(start) + 1;
        self.place = loop {
            let bytes = self.read(offset, HEADER_LEN)?;
            if bytes.len() < HEADER_LEN || offset >= self.segment.offset(limit) {
                break limit;
            }
            // A header must name the very place where it lies, so one inside an event is passed.
            let found = memchr::memmem::find_iter(&bytes, &MAGIC).find_map(|index| {
                let place = Header::decode(&bytes[index..])?.stretch.start;
                let is_ahead = start < place && place < limit;
                (is_ahead && self.segment.offset(place) == offset + index as u64).then_some(place)
            });
            match found {
                Some(place) => break place,
                None => offset += (bytes.len() - HEADER_LEN + 1) as u64,
            }
        };
        Ok(start.to(self.place))
    }

    /// At least `len` bytes from `offset`, unless the file ends first.
    pub fn read(&mut self, offset: u64, len: usize) -> Result<Bytes> {
        let held = self.chunk_offset..=self.chunk_offset + self.chunk.len() as u64;
        if !held.contains(&offset) || !held.contains(&(offset + len as u64)) {
            // The extra bytes are the header of the record that follows.
            let read = |file: &Arc<dyn File>| file.read_at(offset, CHUNK.max(len + HEADER_LEN));
            let chunk: io::Result<_> = self.file.as_ref().map(read).transpose();
            self.chunk = chunk.doing("read", &self.segment.path)?.unwrap_or_default().into();
            self.chunk_offset = offset;
        }
        Ok(self.chunk.slice((offset - self.chunk_offset) as usize..))
    }
}
