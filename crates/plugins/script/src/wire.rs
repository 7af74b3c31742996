//! Events as they cross into and out of the interpreter.
//!
//! A text is its length and its bytes; lengths and counts are little-endian `u32`s. An event is
//! its body, a name and a value for each header, and an empty name. The input is a series of
//! events. The output has, for each input event, a count and that many events.

use flowctl_event::Batch;

/// How much input goes in at once, unless a single event is larger.
const CHUNK_BYTES: usize = 64 * 1024;

/// Packs events from `first` on.
pub fn pack(batch: &Batch, first: usize, out: &mut Vec<u8>) {
    fn write(out: &mut Vec<u8>, text: &[u8]) {
        out.extend_from_slice(&(text.len() as u32).to_le_bytes());
        out.extend_from_slice(text);
    }

    out.clear();
    for row in first..batch.len() {
        let start = out.len();
        write(out, batch.body(row));
        for (name, value) in batch.headers_of(row).filter(|(name, _)| !name.is_empty()) {
            write(out, name.as_bytes());
            write(out, value);
        }
        write(out, b"");
        // A large event goes in alone, so that it is the one to blame if it does not fit.
        if out.len() > CHUNK_BYTES {
            return out.truncate(if row == first { out.len() } else { start });
        }
    }
}

/// Reads the driver's output, in which the script has no way to break the format.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn count(&mut self) -> usize {
        let (count, rest) = self.0.split_first_chunk().unwrap_or((&[0; 4], &[]));
        self.0 = rest;
        u32::from_le_bytes(*count) as usize
    }

    #[inline]
    pub fn text(&mut self) -> &'a [u8] {
        let length = self.count();
        self.0.split_off(..length).unwrap_or_default()
    }

    /// The name and value of the event's next header.
    #[inline]
    pub fn header(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let name = self.text();
        (!name.is_empty()).then(|| (name, self.text()))
    }
}
