use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use flowctl_event::Batch;

use crate::{CommittingSink, Rejection, Reporter, Result};

/// What a sink plugin builds.
#[derive(Clone)]
pub enum Output {
    /// At least once. Makes a fresh sink at start, and after one failed or was cancelled.
    Plain(Arc<dyn Fn(Reporter) -> Box<dyn Sink> + Send + Sync>),
    /// Exactly once, through the channel's commit record.
    Committing(Arc<dyn CommittingSink>),
}

impl Output {
    pub fn plain<S: Sink>(make: impl Fn(Reporter) -> S + Send + Sync + 'static) -> Self {
        Self::Plain(Arc::new(move |reporter| Box::new(make(reporter))))
    }
}

/// Some adjacent events of a batch.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    pub batch: &'a Batch,
    pub range: Range<usize>,
}

impl<'a> Rows<'a> {
    pub fn all(batch: &'a Batch) -> Self {
        Self { batch, range: 0..batch.len() }
    }

    /// These events alone. They share the batch's buffers.
    pub fn to_batch(&self) -> Batch {
        match self.range.len() == self.batch.len() {
            true => self.batch.clone(),
            false => self.batch.select(&Vec::from_iter(self.range.clone().map(|row| row as u32))),
        }
    }
}

#[async_trait]
pub trait Sink: Send + 'static {
    /// Delivers a batch that is never empty. `Ok` confirms every row but those it lists, in
    /// order, which become dead letters. An error means "try all of it again".
    ///
    /// The future may be dropped at any point; the sink is then dropped too.
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>>;

    /// For a destination that decides how large a request may be. Delivers one request's worth
    /// from the front of the events that wait, at least one, and returns how many. They are not
    /// offered again, even if they end in the middle of a batch and the next request fails.
    ///
    /// With `None`, [`write`](Self::write) is called in its place, which can also reject events.
    async fn write_some(&mut self, _waiting: &[Rows<'_>]) -> Result<Option<usize>> {
        Ok(None)
    }

    /// For `validate --connect`: tries the destination, and delivers and changes nothing.
    async fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called before a clean stop or replacement, under a deadline.
    async fn close(&mut self) {}
}
