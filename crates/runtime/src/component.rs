use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flowctl_config::Pipeline;
use flowctl_event::now_millis;
use flowctl_plugin::{Problem, Reporter};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::status::Activity;

/// How long a sink may hold a batch unconfirmed before `status` calls it stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);

/// The part of a source, sink or group that lasts from its first version to its last.
pub struct Component {
    pub reporter: Reporter,
    pub paused: watch::Sender<bool>,
    name: Mutex<String>,
    starts: AtomicU64,
    /// Since when the oldest unconfirmed batch has been with the sink, in Unix milliseconds.
    pub waiting_since: Mutex<Option<i64>>,
}

impl Component {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            reporter: Reporter::new(""),
            paused: watch::Sender::new(false),
            name: Mutex::default(),
            starts: AtomicU64::new(0),
            waiting_since: Mutex::default(),
        })
    }

    /// Follows an edit of the pipeline.
    pub fn identify(&self, pipeline: &Pipeline, name: &str) {
        name.clone_into(&mut self.name.lock());
        self.reporter.identify(format!("{}/{name}", pipeline.file.name), pipeline.redactor.clone());
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    /// Counts a new version, which owes nothing to the problems of the old.
    pub fn count_start(&self) {
        self.starts.fetch_add(1, Ordering::Relaxed);
        self.reporter.forget_problem();
    }

    pub fn activity(&self, kind: &str) -> Activity {
        let stuck_before = now_millis() - STUCK_AFTER.as_millis() as i64;
        let stuck = self.waiting_since.lock().filter(|&since| since < stuck_before);
        let stuck = stuck.map(|since_millis| Problem {
            message: "the destination does not answer".to_owned(),
            since_millis,
        });
        Activity {
            kind: kind.to_owned(),
            starts: self.starts.load(Ordering::Relaxed),
            paused: *self.paused.borrow(),
            problem: self.reporter.problem().or(stuck),
            counters: self.reporter.counters(),
        }
    }
}

/// Runs a plugin's code, so that a panic in it is one more failure to retry.
pub async fn contain<T>(
    work: impl Future<Output = flowctl_plugin::Result<T>>,
) -> flowctl_plugin::Result<T> {
    let result = AssertUnwindSafe(work).catch_unwind().await;
    result.unwrap_or_else(|_| Err("the plugin panicked; standard error has the details".into()))
}
