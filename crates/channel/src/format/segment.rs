//! A file of adjacent records, named by the place where it starts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use flowctl_disk::{File, parent_of};

use super::record::{get_place, put_place};
use super::{VERSION, seal, unseal};
use crate::error::IoResult;
use crate::place::Place;
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"flowctlS";
const HEADER_LEN: usize = 32;

#[derive(Clone, Debug)]
pub struct Segment {
    pub start: Place,
    /// The end of what is synced.
    pub end: Place,
    /// Orders segments with one start: all but the last were given up before their first sync.
    pub serial: u64,
    pub path: Arc<Path>,
}

impl Segment {
    pub fn new(folder: &Path, start: Place, serial: u64) -> Self {
        let Place { run, bytes, events } = start;
        let name = format!("{run:08x}-{bytes:016x}-{events:08x}-{serial:x}.log");
        Self { start, end: start, serial, path: folder.join(name).into() }
    }

    /// `None` if `path` is not a segment's.
    pub fn at(path: PathBuf) -> Option<Self> {
        let mut fields = path.file_name()?.to_str()?.strip_suffix(".log")?.split('-');
        let mut field = || u64::from_str_radix(fields.next()?, 16).ok();
        let start = Place { run: field()? as u32, bytes: field()?, events: field()? as u32 };
        let segment = Self::new(parent_of(&path), start, field()?);
        (*segment.path == path).then_some(segment)
    }

    pub fn folder(&self) -> &Path {
        parent_of(&self.path)
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Where `place` is in the file.
    pub fn offset(&self, place: Place) -> u64 {
        HEADER_LEN as u64 + (place.bytes - self.start.bytes)
    }

    /// The header, which says how far the file is known to be synced. A bad record before that
    /// place is damage; one after it is a write that a crash cut short.
    pub fn header(synced: Place) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_LEN);
        out.put_slice(&MAGIC);
        out.put_u32_le(VERSION);
        put_place(synced, &mut out);
        seal(&mut out, 0);
        out
    }

    /// The place in the header, or the segment's start if the header is unreadable.
    pub fn read_synced(&self, file: &dyn File) -> Result<Place> {
        let header = file.read_at(0, HEADER_LEN).doing("read", &self.path)?;
        let fields = unseal(&header, HEADER_LEN).and_then(|header| header.strip_prefix(&MAGIC));
        let Some(mut fields) = fields else { return Ok(self.start) };
        match fields.get_u32_le() {
            version if version > VERSION => {
                Err(Error::NewerFormat { path: self.path.to_path_buf(), version })
            }
            _ => Ok(Some(get_place(&mut fields))
                .filter(|synced| synced.run == self.start.run)
                .map_or(self.start, |synced| synced.max(self.start))),
        }
    }
}
