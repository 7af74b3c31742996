//! Turns a stream of bytes into events: lines, decoded to UTF-8 and joined into records.
//!
//! Files, pipes and sockets share this. A [`Framer`] takes complete events from the front of a
//! buffer and leaves every unfinished byte there, undecoded. So a position counts raw bytes, it
//! never lies beyond an event that was not handed out, and a stream can change hands at any time.

mod decode;
mod framer;
mod lines;
mod settings;
mod start;
#[cfg(test)]
mod tests;

pub use framer::{Flush, Framed, Framer, detach};
pub use settings::{Encoding, Framing, MaxLineSize, Multiline};

/// Counts the cuts made in lines that were too long.
pub const LINES_SPLIT: &str = "lines_split";
/// Counts the cuts made in multiline records that had too many lines or bytes.
pub const RECORDS_SPLIT: &str = "records_split";
/// Counts the bytes that were not valid in the source's encoding.
pub const UNDECODABLE_BYTES: &str = "undecodable_bytes";
