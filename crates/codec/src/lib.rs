//! Line framing, text decoding, file formats and compression.

pub mod framing;
