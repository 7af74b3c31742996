//! Turns the rows that a sink rejects into dead letters, exactly once.
//!
//! The dead letters and the list of their rows go into one commit, as a source's batch and its
//! position do. A batch that is delivered again, after a crash or an edit, leaves those rows out.

use std::collections::BTreeMap;

use flowctl_channel::{Channel, Intake, Label, Store};
use flowctl_event::Batch;
use flowctl_plugin::{Mark, Position, PositionChange};
use parking_lot::Mutex;

pub const INTAKE_KIND: &str = "sink rejections";

pub struct Rejections {
    store: Store,
    intake: Intake,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each batch that may be read again, the rows that are dead letters, in order.
    rows: BTreeMap<Mark, Vec<u32>>,
    last_ticket: Option<u64>,
}

impl Rejections {
    /// `intake` is the one that [`label`](Self::label) names.
    pub fn new(store: &Store, intake: Intake) -> Self {
        let decode = |(key, position): (String, Position)| {
            let rows = position.detail.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            Some((Mark(key.parse().ok()?), rows.collect()))
        };
        let rows = intake.positions().into_iter().filter_map(decode).collect();
        Self { store: store.clone(), intake, state: Mutex::new(State { rows, last_ticket: None }) }
    }

    pub fn label(channel: &Channel) -> Label {
        Label { pipeline: String::new(), name: channel.id().to_string() }
    }

    /// The rows of a batch that are dead letters already.
    pub fn rows_of(&self, mark: Mark) -> Vec<u32> {
        self.state.lock().rows.get(&mark).cloned().unwrap_or_default()
    }

    /// Waits until all that [`rows_of`](Self::rows_of) tells is on disk.
    pub async fn committed(&self) {
        let ticket = self.state.lock().last_ticket;
        if let Some(ticket) = ticket {
            self.intake.committed(ticket).await;
        }
    }

    /// Stores `letters`, and that `rows` of the batch at `mark` are now all of its dead letters.
    pub async fn record(
        &self,
        to: &Channel,
        letters: Batch,
        mark: Mark,
        rows: Vec<u32>,
        saved_cursor: Mark,
    ) {
        let room = to.reserve(letters).await;
        {
            let mut state = self.state.lock();
            let passed = state.rows.extract_if(..=saved_cursor, |_, _| true);
            let mut changes: Vec<_> =
                passed.map(|(mark, _)| PositionChange::forget(mark.0.to_string())).collect();
            let detail = rows.iter().flat_map(|row| row.to_le_bytes()).collect();
            let position = Position { name: String::new(), offset: 0, detail };
            changes.push(PositionChange::set(mark.0.to_string(), position));
            state.rows.insert(mark, rows);
            state.last_ticket = Some(self.intake.append(vec![room], changes));
        }
        self.committed().await;
    }

    pub async fn delete(&self) -> flowctl_channel::Result<()> {
        self.store.remove_intake(&self.intake).await
    }
}
