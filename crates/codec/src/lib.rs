//! Line framing, text decoding, file formats, compression and Flume's event encoding.

pub mod avro;
mod compression;
mod format;
pub mod framing;
mod terminal;

pub use compression::Compression;
pub use format::Format;
pub use terminal::{Printable, is_hazard};
