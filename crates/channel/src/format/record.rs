//! One batch in a segment: a header, a note for recovery, and the batch's [layout](super::layout).

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use flowctl_event::Batch;
use flowctl_plugin::Position;
use serde::{Deserialize, Serialize};

use super::{layout, seal, unseal};
use crate::Label;
use crate::place::{Place, Stretch};

pub const MAGIC: [u8; 4] = *b"\xF1rec";
pub const HEADER_LEN: usize = 52;

/// The new value of each position that changed. `None` forgets it.
pub type Changes = BTreeMap<String, Option<Position>>;

/// What recovery must know of a record. Most records of most pipelines need none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Note {
    /// For each channel, where the source's latest uncommitted record began, this batch's own
    /// included. The batch is whole, and so are all before it, if each log goes beyond its place.
    pub needs: Vec<(u64, Place)>,
    pub moved: Option<Moved>,
}

/// How a batch moved its source's positions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Moved {
    pub intake: u64,
    pub ticket: u64,
    /// The intake may have no file yet.
    pub label: Label,
    pub kind: String,
    pub changes: Changes,
}

impl Note {
    pub fn encode(&self) -> Bytes {
        if self.needs.is_empty() && self.moved.is_none() {
            return Bytes::new();
        }
        postcard::to_stdvec(self).expect("a note holds only text and numbers").into()
    }
}

pub fn len(note: &[u8], batch: &Batch) -> u64 {
    (HEADER_LEN + note.len() + layout::len(batch)) as u64
}

/// Adds a record's pieces to `out`. The batch's buffers are shared, not copied.
pub fn encode(stretch: Stretch, note: &[u8], batch: &Batch, out: &mut Vec<Bytes>) {
    let buffers_len: usize = layout::buffers(batch).map(Bytes::len).sum();
    let mut head = Vec::with_capacity(stretch.bytes() as usize - buffers_len);
    head.resize(HEADER_LEN, 0);
    head.put_slice(note);
    layout::put_table(batch, &mut head);
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&head[HEADER_LEN..]);
    layout::buffers(batch).for_each(|buffer| checksum.update(buffer));

    let header = Header {
        stretch,
        note_len: note.len() as u32,
        received_millis: batch.received_millis(),
        checksum: checksum.finalize(),
    };
    head[..HEADER_LEN].copy_from_slice(&header.encode());
    out.push(head.into());
    out.extend(layout::buffers(batch).cloned());
}

/// It has a checksum of its own, so that a damaged length is never believed.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub stretch: Stretch,
    pub received_millis: i64,
    note_len: u32,
    checksum: u32,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_LEN);
        out.put_slice(&MAGIC);
        put_place(self.stretch.start, &mut out);
        out.put_u64_le(self.stretch.bytes());
        out.put_u32_le(self.stretch.events() as u32);
        out.put_u32_le(self.note_len);
        out.put_i64_le(self.received_millis);
        out.put_u32_le(self.checksum);
        seal(&mut out, 0);
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = unseal(bytes, HEADER_LEN)?.strip_prefix(&MAGIC)?;
        let header = Self {
            stretch: get_place(&mut fields).record(fields.get_u64_le(), fields.get_u32_le()),
            note_len: fields.get_u32_le(),
            received_millis: fields.get_i64_le(),
            checksum: fields.get_u32_le(),
        };
        (header.stretch.bytes() > HEADER_LEN as u64 + u64::from(header.note_len)).then_some(header)
    }
}

/// A record whose checksums match.
pub struct Record {
    pub header: Header,
    body: Bytes,
}

impl Record {
    /// `bytes` begin with the header.
    pub fn check(header: Header, bytes: &Bytes) -> Option<Self> {
        let body = bytes.get(HEADER_LEN..header.stretch.bytes() as usize)?;
        (crc32fast::hash(body) == header.checksum)
            .then(|| Self { header, body: bytes.slice_ref(body) })
    }

    pub fn note(&self) -> Note {
        postcard::from_bytes(&self.body[..self.header.note_len as usize]).unwrap_or_default()
    }

    pub fn batch(&self) -> Option<Batch> {
        let bytes = self.body.slice(self.header.note_len as usize..);
        let batch = layout::decode(bytes, self.header.stretch.events() as usize)?;
        Some(batch.with_received_millis(self.header.received_millis))
    }
}

pub(super) fn put_place(place: Place, out: &mut Vec<u8>) {
    out.put_u32_le(place.run);
    out.put_u64_le(place.bytes);
    out.put_u32_le(place.events);
}

pub(super) fn get_place(fields: &mut &[u8]) -> Place {
    Place { run: fields.get_u32_le(), bytes: fields.get_u64_le(), events: fields.get_u32_le() }
}
