//! Events as they cross into and out of the interpreter.
//!
//! Numbers are little-endian `u32`s, and a text is its length and its bytes. An event is its
//! body, a number and a text for each header, and a zero. A header's number is its place, from 1,
//! in a list of names that begins with the batch's and that the script adds to.
//!
//! The input is a series of events. The output has a count, and that many events, for each.

use flowctl_event::Batch;

/// How much input goes in at once, unless a single event is larger.
const CHUNK_BYTES: usize = 64 * 1024;

/// In place of a body's length, says that the body is the input event's.
const SAME_BODY: usize = u32::MAX as usize;

/// Packs events from `first` on.
pub fn pack(batch: &Batch, first: usize) -> Vec<u8> {
    fn write(out: &mut Vec<u8>, number: usize, bytes: &[u8]) {
        out.extend_from_slice(&(number as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    }

    let mut packed = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
    let out = &mut packed;
    for row in first..batch.len() {
        let (start, body) = (out.len(), batch.body(row));
        write(out, body.len(), body);
        for (number, (_, column)) in (1..).zip(batch.headers()) {
            if let Some(value) = column.get(row) {
                write(out, number, b"");
                write(out, value.len(), value);
            }
        }
        write(out, 0, b"");
        // A large event goes in alone, so that it is the one to blame if it does not fit.
        if out.len() > CHUNK_BYTES {
            out.truncate(if row == first { out.len() } else { start });
            break;
        }
    }
    packed
}

#[derive(Default)]
pub struct Output {
    pub events: Vec<u8>,
    /// `None` for a name that is not UTF-8.
    pub names: Vec<Option<String>>,
}

/// Reads the driver's output, in which the script has no way to break the format.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn number(&mut self) -> usize {
        let (number, rest) = self.0.split_first_chunk().unwrap_or((&[0; 4], &[]));
        self.0 = rest;
        u32::from_le_bytes(*number) as usize
    }

    /// `None` if it is the input event's.
    #[inline]
    pub fn body(&mut self) -> Option<&'a [u8]> {
        let length = Some(self.number()).filter(|&length| length != SAME_BODY)?;
        self.0.split_off(..length)
    }

    /// The event's next header: the index of its name, and its value.
    #[inline]
    pub fn header(&mut self) -> Option<(usize, &'a [u8])> {
        let (index, length) = (self.number().checked_sub(1)?, self.number());
        Some((index, self.0.split_off(..length)?))
    }
}
