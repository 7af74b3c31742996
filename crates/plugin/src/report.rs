use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_event::now_millis;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

/// How often a lasting problem is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// How many warnings that senders can provoke are logged in one such interval.
const SPARING_WARNINGS: u32 = 10;

/// Rewrites a message so that it shows references in place of their values.
pub type Redactor = Arc<dyn Fn(&str) -> String + Send + Sync>;

/// Why a component is not working.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    pub since_millis: i64,
}

/// The state of one of a source's inputs, such as a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputStatus {
    pub name: String,
    pub offset: u64,
    /// How much is left to read, in the unit of `offset`.
    pub behind: u64,
    /// Why the input is not being read, or what else the operator should know.
    pub note: Option<String>,
}

type InputLister = Arc<dyn Fn() -> Vec<InputStatus> + Send + Sync>;

/// A component's voice in the log and in `status`. Secrets are removed from all that it says.
#[derive(Clone)]
pub struct Reporter(Arc<Shared>);

struct Shared {
    /// The name, the redactor of this version, and that of the one before.
    identity: RwLock<(String, Redactor, Redactor)>,
    counters: Mutex<BTreeMap<&'static str, u64>>,
    /// The present problem, and when it was last logged.
    problem: Mutex<Option<(Problem, Instant)>>,
    inputs: Mutex<Option<InputLister>>,
    /// When the present interval of sparing warnings began, and how many came in it.
    warnings: Mutex<(Instant, u32)>,
}

impl Reporter {
    /// The counter of events that may have reached their destination twice.
    pub const POSSIBLY_REPEATED: &str = "possibly_repeated";

    /// `name` is `pipeline/component`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Arc::new(Shared {
            identity: RwLock::new((name.into(), Arc::new(str::to_owned), Arc::new(str::to_owned))),
            counters: Mutex::default(),
            problem: Mutex::default(),
            inputs: Mutex::default(),
            warnings: Mutex::new((Instant::now(), 0)),
        }))
    }

    /// Follows an edit of the pipeline. Counters carry on.
    pub fn identify(&self, name: String, redactor: Redactor) {
        let mut identity = self.0.identity.write();
        // The version that this replaces may yet fail, and name its own secrets.
        *identity = (name, redactor, identity.1.clone());
    }

    /// Adds to a counter. This takes a lock: call it for a batch, not for an event.
    pub fn count(&self, counter: &'static str, amount: u64) {
        if amount > 0 {
            *self.0.counters.lock().entry(counter).or_default() += amount;
        }
    }

    pub fn info(&self, message: impl Display) {
        tracing::info!("{}", self.line(message));
    }

    pub fn warn(&self, message: impl Display) {
        tracing::warn!("{}", self.line(message));
    }

    /// Warns of something that a sender can make happen at will. Only a few a minute are logged.
    pub fn warn_sparingly(&self, message: impl Display) {
        let (since, seen) = &mut *self.0.warnings.lock();
        if since.elapsed() >= REMINDER_INTERVAL {
            (*since, *seen) = (Instant::now(), 0);
        }
        *seen = seen.saturating_add(1);
        if *seen < SPARING_WARNINGS {
            self.warn(message);
        } else if *seen == SPARING_WARNINGS {
            self.warn(format_args!("{message} (for up to a minute, more are only counted)"));
        }
    }

    /// Counts one thing that went wrong, and warns of it sparingly.
    pub fn incident(&self, counter: &'static str, message: impl Display) {
        self.count(counter, 1);
        self.warn_sparingly(message);
    }

    /// Says that the component is not working. The log gets a line now and a reminder now and then.
    pub fn failing(&self, cause: impl Display) {
        let message = self.redact(&cause.to_string());
        let mut slot = self.0.problem.lock();
        let now = Instant::now();
        let (since_millis, logged) = match slot.take() {
            Some((old, logged)) if now - logged < REMINDER_INTERVAL => (old.since_millis, logged),
            old => {
                self.warn(cause);
                (old.map_or_else(now_millis, |(old, _)| old.since_millis), now)
            }
        };
        *slot = Some((Problem { message, since_millis }, logged));
    }

    /// Ends the problem, if there is one.
    pub fn working(&self) {
        if self.0.problem.lock().take().is_some() {
            self.info("working again");
        }
    }

    /// Ends the problem in silence, because the component was replaced.
    pub fn forget_problem(&self) {
        *self.0.problem.lock() = None;
    }

    /// Gives `status` a way to list the inputs. It is called on demand and must not block on I/O.
    pub fn list_inputs_with(&self, list: impl Fn() -> Vec<InputStatus> + Send + Sync + 'static) {
        *self.0.inputs.lock() = Some(Arc::new(list));
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        self.0.counters.lock().iter().map(|(&name, &count)| (name.to_owned(), count)).collect()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.0.problem.lock().as_ref().map(|(problem, _)| problem.clone())
    }

    pub fn inputs(&self) -> Vec<InputStatus> {
        let list = self.0.inputs.lock().clone();
        let mut inputs = list.map(|list| list()).unwrap_or_default();
        for input in &mut inputs {
            input.name = self.redact(&input.name);
            input.note = input.note.as_deref().map(|note| self.redact(note));
        }
        inputs
    }

    pub fn redact(&self, text: &str) -> String {
        let (_, current, previous) = &*self.0.identity.read();
        previous(&current(text))
    }

    fn line(&self, message: impl Display) -> String {
        let message = self.redact(&message.to_string());
        format!("{}: {message}", self.0.identity.read().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_version_cannot_give_its_secret_away() {
        let reporter = Reporter::new("");
        for secret in ["old-secret", "new-secret"] {
            reporter.identify("p/out".into(), Arc::new(move |text| text.replace(secret, "${KEY}")));
        }
        reporter.failing("old-secret and new-secret were refused");
        assert_eq!(reporter.problem().unwrap().message, "${KEY} and ${KEY} were refused");
    }
}
