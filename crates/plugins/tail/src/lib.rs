//! The taildir and spooldir sources.

mod content;
mod file;
mod globs;
mod headers;
mod taildir;
mod watch;

use flowctl_plugin::Registry;

/// How much is read at a time. It becomes one batch, and stays in the processor's cache.
const CHUNK: usize = 256 << 10;

/// How much one trip to a blocking thread reads. One round is sent while the next is read.
const ROUND: usize = 4 * CHUNK;

pub fn register(registry: &mut Registry) {
    registry.source::<taildir::Taildir>();
}
