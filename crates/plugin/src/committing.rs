//! Sinks that deliver exactly once, by committing their own state with the channel's cursor.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use flowctl_disk::Disk;
use flowctl_event::Batch;
use serde::{Deserialize, Serialize};

use crate::{Rejection, Reporter, Result};

/// The place just after one batch in a channel. Later batches have greater marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mark(pub u128);

/// A batch, never empty, and its place in the channel.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub batch: Batch,
    pub mark: Mark,
}

#[derive(Clone)]
pub struct SinkContext {
    pub disk: Disk,
    /// Tells this data directory from every other, for use in file names.
    pub data_dir_id: u128,
    pub reporter: Reporter,
}

/// A channel as a committing sink sees it. It starts at the committed cursor.
///
/// Once a sink has been cancelled, every call on its feed fails and changes nothing.
#[async_trait]
pub trait Feed: Send + Sync {
    /// Waits for batches and returns what is waiting, up to a few megabytes. `None` means: commit
    /// what is written, with no state left, and return. Cancel-safe.
    async fn next(&self) -> Result<Option<Vec<Parcel>>>;

    /// Like `next`, but returns nothing if nothing is queued, and never asks to stop.
    async fn queued(&self) -> Result<Vec<Parcel>>;

    /// Makes dead letters of some rows, in order. If the batch is ever given again, those rows
    /// are left out of it.
    async fn reject(&self, parcel: &Parcel, rejections: Vec<Rejection>) -> Result<()>;

    /// Says that all up to `mark` is written and will not be cut back, though not yet synced. A
    /// memory channel frees those batches and cannot give them again.
    fn written(&self, mark: Mark);

    /// Durably replaces the commit record: moves the cursor to `mark`, if given, and stores
    /// `state`, which is what [`Recovery::finish`] gets after a crash. Calls must not overlap.
    async fn commit(&self, mark: Option<Mark>, state: Option<Bytes>) -> Result<()>;

    /// Whether the channel is over half full, so that a commit should not be put off.
    fn is_crowded(&self) -> bool;

    /// Whether the sink has been cancelled, for blocking work that outlives its future.
    fn is_cancelled(&self) -> bool;
}

#[async_trait]
pub trait CommittingSink: Send + Sync + 'static {
    /// Delivers until the feed ends. The commit record holds no state when this is called.
    ///
    /// After an error the runtime backs off, rewinds the feed, runs the [`Recovery`] and calls
    /// this again: the same steps as after a crash.
    async fn run(&self, context: SinkContext, feed: Arc<dyn Feed>) -> Result<()>;
}

/// Finishes a committing sink's interrupted work, whatever the pipeline now says.
#[async_trait]
pub trait Recovery: Send + Sync + 'static {
    /// Completes what `state` describes and commits with no state left. It may be interrupted
    /// and repeated.
    ///
    /// `feed` is `None` when the destination was out of reach and delivery has moved on without
    /// it: what was confirmed must still be published, and nothing else written.
    async fn finish(
        &self,
        state: Bytes,
        context: SinkContext,
        feed: Option<Arc<dyn Feed>>,
    ) -> Result<()>;
}
