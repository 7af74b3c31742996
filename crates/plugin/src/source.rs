use std::sync::Arc;

use async_trait::async_trait;
use flowctl_event::Batch;

use crate::net::Listener;
use crate::{PositionChange, Positions, Reporter, Result};

/// What a source plugin builds.
#[derive(Clone)]
pub enum Input {
    /// The source does its own reading.
    Reader(Arc<dyn Source>),
    /// The runtime owns the socket. [`listener_settings!`](crate::listener_settings) builds this.
    Listener(Arc<Listener>),
}

impl Input {
    pub fn reader(source: impl Source) -> Self {
        Self::Reader(Arc::new(source))
    }
}

#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Reads until the input ends or [`Outlet::stopping`] completes, and then returns promptly:
    /// a few seconds later the future is dropped.
    ///
    /// After an error the runtime backs off and calls this again, with the positions as they
    /// then stand. No two calls overlap, across reloads too.
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()>;

    /// Whether input that was not committed can be read again from the saved positions.
    ///
    /// If so, [`Outlet::send`] gives up when the source is stopped. If not, it takes the batch
    /// even into a full channel, so that what was already read is kept.
    fn can_read_again(&self) -> bool {
        false
    }
}

pub struct SourceContext {
    /// The positions after every batch that was taken so far.
    pub positions: Positions,
    /// True until the source first calls [`Outlet::checkpoint`], ever. Settings such as
    /// `start_at` apply only then.
    pub is_new: bool,
    /// For a new source, the positions of removed sources of the same type, newest first. It
    /// should take over those for the inputs that it reads, so that a rename rereads nothing.
    pub adoptable: Vec<Positions>,
    /// `run --once`: read to the present end and return. A source without an end returns at once.
    pub once: bool,
    /// Tells this data directory from every other, for use in an `Origin`.
    pub data_dir_id: u128,
    pub reporter: Reporter,
}

/// The batch was not taken, because the source is being stopped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the source is stopping")]
pub struct Stopped;

/// Where a source puts what it reads. Passing [`Stopped`] on with `?` is a clean stop.
#[async_trait]
pub trait Outlet: Send + Sync {
    /// Hands over a batch, which may be empty, and how it moves the positions. Waits while a
    /// channel is full, but not for the commit. Returns a ticket, greater than all before it.
    ///
    /// Dropping the future before it completes sends nothing.
    async fn send(&self, batch: Batch, changes: Vec<PositionChange>) -> Result<u64, Stopped>;

    /// Applies `changes`, and waits until the positions are on disk.
    async fn checkpoint(&self, changes: Vec<PositionChange>) -> Result<(), Stopped>;

    /// Waits until the batch with this ticket, and all before it, can no longer be lost: it is
    /// synced in every file channel and delivered from every memory channel. Returns the newest
    /// ticket of which that is true. Cancel-safe.
    async fn safe(&self, ticket: u64) -> u64;

    /// Completes once the source should stop. Cancel-safe.
    async fn stopping(&self);
}
