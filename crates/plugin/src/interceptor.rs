use std::sync::Arc;

use flowctl_event::Batch;

/// A synchronous function over a batch, run between a source and its selector.
///
/// One interceptor serves all of a source's connections at once. It may see a batch twice, when
/// the pipeline is edited while that batch waits for room.
pub trait Interceptor: Send + Sync {
    fn intercept(&self, input: &Batch) -> Intercepted;

    /// Whether a call can take long enough that it needs a thread of its own.
    fn may_block(&self) -> bool {
        false
    }
}

/// What became of a batch. Input rows that are neither passed on nor rejected count as filtered.
#[derive(Debug)]
pub struct Intercepted {
    pub batch: Batch,
    /// Rows of the *input* that become dead letters, in order.
    pub rejected: Vec<Rejection>,
    /// How many more events there are because some were split.
    pub added: u64,
}

impl From<Batch> for Intercepted {
    fn from(batch: Batch) -> Self {
        Self { batch, rejected: Vec::new(), added: 0 }
    }
}

/// An event that will never be accepted, however often it is tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub row: u32,
    pub reason: Arc<str>,
}

impl Rejection {
    pub fn new(row: usize, reason: impl Into<Arc<str>>) -> Self {
        Self { row: row as u32, reason: reason.into() }
    }
}
