//! The taildir and spooldir sources.

mod board;
mod content;
mod file;
mod fingerprint;
mod globs;
mod headers;
mod spooldir;
mod taildir;
mod watch;

use flowctl_event::Batch;
use flowctl_plugin::{PositionChange, Registry};

/// How much is read at a time. It becomes one batch, and stays in the processor's cache.
const CHUNK: usize = 256 << 10;

/// How much one trip to a blocking thread reads. One round is sent while the next is read.
const ROUND: usize = 4 * CHUNK;

/// How many files one such trip reads or polls, so that fresh lines never wait long.
const FILES_PER_ROUND: usize = 512;

/// A batch, and how it moves the positions.
type Parcel = (Batch, Vec<PositionChange>);

pub fn register(registry: &mut Registry) {
    registry.source::<taildir::Taildir>().source::<spooldir::Spooldir>();
}
