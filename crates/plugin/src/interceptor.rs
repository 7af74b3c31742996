use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flowctl_event::Batch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

    /// What the runner calls in place of `intercept` if that may block. Once `cancel` is set, it
    /// should return soon, rejecting the rows that it has not finished.
    fn intercept_until(&self, input: &Batch, _cancel: &CancelFlag) -> Intercepted {
        self.intercept(input)
    }
}

/// Tells a slow interceptor that the runner is stopping, or that an edit has replaced it.
#[derive(Clone, Debug, Default)]
pub struct CancelFlag(Arc<AtomicBool>);

impl CancelFlag {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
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

/// What becomes of an event that an interceptor cannot process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum OnInvalid {
    #[default]
    DeadLetter,
    Keep,
    Drop,
}

impl OnInvalid {
    /// Applies the rule to `batch`, which has a row for each input row, the `invalid` ones unchanged.
    pub fn settle(self, batch: Batch, invalid: Vec<Rejection>) -> Intercepted {
        if invalid.is_empty() || self == Self::Keep {
            return batch.into();
        }
        let mut rows = invalid.iter().map(|rejection| rejection.row as usize).peekable();
        let batch = batch.filter(|row| rows.next_if_eq(&row).is_none());
        let rejected = if self == Self::DeadLetter { invalid } else { Vec::new() };
        Intercepted { batch, rejected, added: 0 }
    }
}

/// The processor time that this thread has used. A limit on it holds on a busy machine too.
pub fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::try_from(time).unwrap_or_default()
}
