//! The framing of Avro's Netty transport: a serial number, a count of buffers, and each buffer
//! behind its length. The message is the buffers joined.

use bytes::{Buf, Bytes, BytesMut};

const WORD: usize = 4;
/// The serial number and the count of buffers.
const HEAD: usize = 2 * WORD;

/// A frame that has come this far is given all the room that it asks for, to spare copies.
const EARNEST_BYTES: usize = 64 << 10;

/// Why nothing more can be read from a connection.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("what arrived is not Avro RPC; do both ends agree on `compression` and `tls`?")]
    NotAvro,
    #[error("a message of at least {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("what arrived is not a deflate stream; do both ends agree on `compression` and `tls`?")]
    NotDeflate,
}

pub struct Frame {
    pub serial: u32,
    pub message: Bytes,
}

/// What precedes a message of `len` bytes.
pub fn prefix(serial: u32, len: usize) -> Vec<u8> {
    [serial, 1, len as u32].map(u32::to_be_bytes).concat()
}

/// How much of the next frame has been checked, so that no length is read twice.
#[derive(Default)]
pub struct Scan {
    buffers: usize,
    /// Their size, with their lengths.
    bytes: usize,
}

impl Scan {
    /// Takes the first frame if it is whole. One over `limit` is refused as soon as it says so.
    pub fn take(&mut self, input: &mut BytesMut, limit: usize) -> Result<Option<Frame>, Error> {
        let Some(count) = word(input, WORD) else { return Ok(None) };
        if count == 0 || count > limit / WORD {
            return Err(Error::NotAvro);
        }
        while self.buffers < count {
            let Some(len) = word(input, HEAD + self.bytes) else { return Ok(None) };
            let size = (HEAD + WORD + self.bytes).saturating_add(len);
            if size > limit {
                return Err(Error::TooLarge { size, limit });
            }
            if size > input.len() {
                if input.len() >= EARNEST_BYTES {
                    input.reserve(size - input.len());
                }
                return Ok(None);
            }
            (self.buffers, self.bytes) = (self.buffers + 1, size - HEAD);
        }
        Ok(Some(join(input.split_to(HEAD + std::mem::take(self).bytes))))
    }
}

/// Closes the gaps between the buffers of a whole frame, in place.
fn join(mut frame: BytesMut) -> Frame {
    let serial = frame.get_u32();
    frame.advance(WORD);
    let mut end = WORD + word(&frame, 0).unwrap_or(0);
    let mut next = end;
    while let Some(len) = word(&frame, next) {
        frame.copy_within(next + WORD..next + WORD + len, end);
        (end, next) = (end + len, next + WORD + len);
    }
    // A batch is charged by its length, so it must not keep much more alive.
    let is_sparse = end < frame.len() / 2;
    let message = frame.freeze().slice(WORD..end);
    Frame { serial, message: if is_sparse { Bytes::copy_from_slice(&message) } else { message } }
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
