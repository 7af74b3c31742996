//! Avro's binary encoding, and Flume's event in it: a map of strings, then the body as bytes.

mod binary;
mod decode;
mod encode;
#[cfg(test)]
mod tests;

pub use binary::{Reader, put_bytes, put_long};
pub use decode::{EventDecoder, MAX_HEADER_NAMES};
pub use encode::EventEncoder;

/// Why some bytes could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the data ends in the middle of a value")]
    Truncated,
    #[error("a length, count or index is out of range")]
    OutOfRange,
    #[error("the events have over {MAX_HEADER_NAMES} different header names; send fewer at once")]
    TooManyNames,
    #[error("there are too many events for their number of header names; send fewer at once")]
    TooManyEvents,
}
