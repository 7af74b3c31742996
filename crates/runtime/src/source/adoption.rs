//! Which stored positions belong to which source, and how they pass from one to another.

use std::sync::Arc;

use flowctl_channel::{Intake, Label, Store};
use flowctl_plugin::Positions;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Ends the name of an intake whose inputs another source has read further. A source that
/// comes back under the old name must adopt the newer positions, not resume from these.
const OUTDATED: &str = " (outdated)";

/// The intakes of sources that do not run, most recently used first.
#[derive(Clone)]
pub struct Intakes {
    store: Store,
    idle: Arc<Mutex<Vec<Idle>>>,
}

#[derive(Clone)]
struct Idle {
    intake: Intake,
    /// Cancelled once the last source has let go of the intake.
    released: CancellationToken,
}

impl Intakes {
    pub fn new(store: Store) -> Self {
        let released = CancellationToken::new();
        released.cancel();
        let idle = |intake| Idle { intake, released: released.clone() };
        Self { idle: Arc::new(Mutex::new(store.intakes().into_iter().map(idle).collect())), store }
    }

    /// The idle intake that the first possible of `labels` names.
    pub fn find(&self, labels: &[Label], kind: &str) -> Option<Intake> {
        let idle = self.idle.lock();
        let named = |label| {
            idle.iter().find(|idle| idle.intake.label() == label && idle.intake.kind() == kind)
        };
        labels.iter().cloned().find_map(named).map(|idle| idle.intake.clone())
    }

    /// Takes the intake that [`find`](Self::find) gives, or a new one. The token says when the
    /// source that had it before has let go.
    pub fn claim(
        &self,
        labels: &[Label],
        label: Label,
        kind: &str,
    ) -> (Intake, Option<CancellationToken>) {
        match self.find(labels, kind).and_then(|intake| self.take(&intake)) {
            Some(Idle { intake, released }) => (intake, Some(released)),
            None => (self.store.create_intake(label, kind), None),
        }
    }

    /// Keeps a removed source's positions. An intake that has none is deleted once it is released.
    pub fn release(&self, intake: Intake, released: CancellationToken) {
        self.idle.lock().insert(0, Idle { intake: intake.clone(), released: released.clone() });
        let intakes = self.clone();
        tokio::spawn(async move {
            released.cancelled().await;
            intake.committed(intake.append(Vec::new(), Vec::new())).await;
            let still_released =
                |idle: &Idle| idle.intake == intake && idle.released.is_cancelled();
            if intake.positions().is_empty() && intakes.idle.lock().iter().any(still_released) {
                intakes.delete(&intake).await;
            }
        });
    }

    /// The positions that removed sources of this type left, once they have stopped moving.
    pub async fn adoptable(&self, kind: &str) -> Vec<(Intake, Positions)> {
        let idle: Vec<_> =
            self.idle.lock().iter().filter(|idle| idle.intake.kind() == kind).cloned().collect();
        let mut left = Vec::new();
        for Idle { intake, released } in idle {
            released.cancelled().await;
            let positions = intake.positions();
            left.push((intake, positions));
        }
        left
    }

    /// Retires those of the `offered` intakes that a new source, now at `taken`, has adopted from.
    pub async fn note_adoption(&self, offered: Vec<(Intake, Positions)>, taken: &Positions) {
        let taken: std::collections::BTreeSet<_> =
            taken.values().map(|at| (&at.name, at.offset)).collect();
        for (intake, positions) in offered {
            let adopted =
                positions.values().filter(|at| taken.contains(&(&at.name, at.offset))).count();
            let mut label = intake.label();
            if adopted == positions.len() {
                self.delete(&intake).await;
            } else if adopted > 0 && !label.name.ends_with(OUTDATED) && self.is_idle(&intake) {
                label.name.push_str(OUTDATED);
                log_failure(intake.relabel(label).await);
            }
        }
    }

    async fn delete(&self, intake: &Intake) {
        if self.take(intake).is_some() {
            log_failure(self.store.remove_intake(intake).await);
        }
    }

    fn is_idle(&self, intake: &Intake) -> bool {
        self.idle.lock().iter().any(|idle| idle.intake == *intake)
    }

    fn take(&self, intake: &Intake) -> Option<Idle> {
        let mut idle = self.idle.lock();
        idle.iter().position(|idle| idle.intake == *intake).map(|index| idle.remove(index))
    }
}

fn log_failure(result: flowctl_channel::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot tidy the positions of a removed source: {error}");
    }
}
