//! All that a kind of file system adds to a rolling sink.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use flowctl_plugin::{Feed, Result, SinkContext, async_trait};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Obstacles;

/// The settings that lead to a [`FileStore`]. They are kept in the commit record, so that files
/// in progress are published whatever the pipeline says after a crash.
pub trait Destination: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Work that outlives its future must change nothing once `feed` is cancelled.
    fn store(&self, context: &SinkContext, feed: Option<Arc<dyn Feed>>) -> Arc<dyn FileStore>;
}

/// Files that have one writer and grow at their end. Errors name the path and the cause.
///
/// After any error the sink drops its writers, and calls `recover` and `publish` for each file.
#[async_trait]
pub trait FileStore: Obstacles {
    /// Creates a file, and its folders.
    async fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>>;

    /// Opens a file again that was synced and closed at `len` bytes.
    async fn reopen(&self, path: &Path, len: u64) -> Result<Box<dyn FileWriter>>;

    /// Takes a file back from a writer that died, and leaves it durable with exactly its first
    /// `len` bytes, which were synced. With none, it is removed. A missing file is no error, and
    /// this may be interrupted and repeated.
    async fn recover(&self, path: &Path, len: u64) -> Result<()>;

    /// Durably renames a closed file. It may have been renamed before, perhaps not durably.
    /// Returns `false` if the file is under neither name.
    async fn publish(&self, from: &Path, to: &Path) -> Result<bool>;
}

#[async_trait]
pub trait FileWriter: Send + Sync {
    async fn append(&mut self, parts: Vec<Bytes>) -> Result<()>;

    /// Makes the file, its name and all that was appended durable.
    async fn sync(&mut self) -> Result<()>;

    /// Ends the writing of a file that is synced.
    async fn close(self: Box<Self>) -> Result<()>;
}
