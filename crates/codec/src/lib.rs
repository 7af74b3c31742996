//! Line framing, text decoding, file formats and compression.

pub mod framing;
mod terminal;

pub use terminal::Printable;
