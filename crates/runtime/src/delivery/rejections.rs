//! Turns the rows that a sink rejects into dead letters, exactly once.
//!
//! The dead letters and the list of their rows go into one commit, as a source's batch and its
//! position do. A batch that is delivered again, after a crash or an edit, leaves those rows out.
//! The same list says how far a sink has come with a batch that it delivers in parts.

use std::collections::BTreeMap;

use flowctl_channel::{Channel, Intake, Label, Room, Store};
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
    /// The batches that may be read again.
    settled: BTreeMap<Mark, Settled>,
    last_ticket: Option<u64>,
}

/// The rows of a batch that no sink is to be given again.
#[derive(Clone, Default)]
pub struct Settled {
    /// The dead letters, in order.
    pub dead: Vec<u32>,
    /// How many of the others have been delivered, from the first on.
    pub delivered: usize,
}

impl Settled {
    pub fn len(&self) -> usize {
        self.dead.len() + self.delivered
    }

    /// The rest of the batch.
    pub fn open_part(&self, batch: &Batch) -> Batch {
        if self.len() == 0 {
            return batch.clone();
        }
        let open = self.open_rows().take_while(|&row| (row as usize) < batch.len());
        batch.select(&Vec::from_iter(open))
    }

    /// The numbers of the other rows, without end.
    pub fn open_rows(&self) -> impl Iterator<Item = u32> {
        (0..).filter(|row| self.dead.binary_search(row).is_err()).skip(self.delivered)
    }
}

impl Rejections {
    /// `intake` is the one that [`label`](Self::label) names.
    pub fn new(store: &Store, intake: Intake) -> Self {
        let decode = |(key, position): (String, Position)| {
            let rows = position.detail.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            let settled = Settled { dead: rows.collect(), delivered: position.offset as usize };
            Some((Mark(key.parse().ok()?), settled))
        };
        let settled = intake.positions().into_iter().filter_map(decode).collect();
        Self {
            store: store.clone(),
            intake,
            state: Mutex::new(State { settled, last_ticket: None }),
        }
    }

    /// What the channel's sinks have settled so far, for a reader that takes their place.
    pub fn left_in(store: &Store, channel: &Channel) -> Option<Self> {
        let label = Self::label(channel);
        let is_it = |intake: &Intake| intake.kind() == INTAKE_KIND && intake.label() == label;
        store.intakes().into_iter().find(is_it).map(|intake| Self::new(store, intake))
    }

    pub fn label(channel: &Channel) -> Label {
        Label { pipeline: String::new(), name: channel.id().to_string() }
    }

    pub fn settled(&self, mark: Mark) -> Settled {
        self.state.lock().settled.get(&mark).cloned().unwrap_or_default()
    }

    /// Waits until all dead letters that [`settled`](Self::settled) tells of are on disk.
    pub async fn committed(&self) {
        let ticket = self.state.lock().last_ticket;
        if let Some(ticket) = ticket {
            self.intake.committed(ticket).await;
        }
    }

    /// Stores `letters`, and what is now settled of the batch at `mark`.
    pub async fn record(
        &self,
        to: &Channel,
        letters: Batch,
        mark: Mark,
        settled: Settled,
        saved_cursor: Mark,
    ) {
        self.append(vec![to.reserve(letters).await], mark, settled, saved_cursor);
        self.committed().await;
    }

    /// Notes that more `events` of a batch are delivered. Like a cursor, this is saved a little
    /// later and at a stop.
    pub fn advance(&self, mark: Mark, events: usize, saved_cursor: Mark) {
        let mut settled = self.settled(mark);
        settled.delivered += events;
        self.append(Vec::new(), mark, settled, saved_cursor);
    }

    fn append(&self, letters: Vec<Room>, mark: Mark, settled: Settled, saved_cursor: Mark) {
        let mut state = self.state.lock();
        let passed = state.settled.extract_if(..=saved_cursor, |_, _| true);
        let mut changes: Vec<_> =
            passed.map(|(mark, _)| PositionChange::forget(mark.0.to_string())).collect();
        let detail = settled.dead.iter().flat_map(|row| row.to_le_bytes()).collect();
        let position = Position { name: String::new(), offset: settled.delivered as u64, detail };
        changes.push(PositionChange::set(mark.0.to_string(), position));
        state.settled.insert(mark, settled);
        state.last_ticket = Some(self.intake.append(letters, changes));
    }

    pub async fn delete(&self) -> flowctl_channel::Result<()> {
        self.store.remove_intake(&self.intake).await
    }
}
