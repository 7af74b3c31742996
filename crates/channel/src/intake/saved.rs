//! A source's position file, and when it is saved.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flowctl_plugin::{PositionChange, Positions};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Core, State};
use crate::format::record::Changes;
use crate::{Label, Result};

const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// A large file is saved no faster than this, in bytes a second, however busy its source is.
const SAVE_RATE: f64 = 4e6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub label: Label,
    pub kind: String,
    pub is_new: bool,
    pub is_removed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PositionFile<P> {
    pub description: Description,
    pub last_used: (u32, u64),
    /// The run and ticket of the last batch whose changes are in `positions`.
    pub covers: (u32, u64),
    pub positions: P,
}

impl PositionFile<Positions> {
    pub fn new(label: Label, kind: String) -> Self {
        Self {
            description: Description { label, kind, is_new: true, is_removed: false },
            last_used: (0, 0),
            covers: (0, 0),
            positions: Positions::new(),
        }
    }
}

pub fn apply(changes: Changes, positions: &mut Positions) {
    for (key, position) in changes {
        PositionChange { key, position }.apply(positions);
    }
}

impl State {
    pub fn needs_saving(&self) -> bool {
        self.is_stale || !self.progress.unfolded.is_empty()
    }

    /// `is_awaited` means that a channel cannot free space until the file is saved.
    pub fn is_due(&self, is_awaited: bool) -> bool {
        let has_rested = self.last_save.is_none_or(|(at, len)| {
            let rest = Duration::from_secs_f64(len as f64 / SAVE_RATE);
            at.elapsed() >= if is_awaited { rest } else { rest.max(SAVE_INTERVAL) }
        });
        self.needs_saving() && has_rested
    }
}

impl Core {
    /// Brings the position file up to date, if it is not.
    pub fn save(&self) -> Result<()> {
        let mut file = self.file.lock();
        let mut positions = self.positions.lock();
        let mut state = self.state.lock();
        if !state.needs_saving() {
            return Ok(());
        }
        (state.is_stale, state.has_file) = (false, true);
        let changes = std::mem::take(&mut state.progress.unfolded);
        let (description, last_used) = (state.description.clone(), state.last_used);
        let ticket = state.progress.safe;
        drop(state);

        apply(changes, &mut positions);
        let covers = (self.context.run, ticket);
        let bytes =
            file.encode(&PositionFile { description, last_used, covers, positions: &*positions });
        drop(positions);
        let len = bytes.as_ref().map_or(0, Vec::len);
        let outcome = bytes.and_then(|bytes| {
            let outcome = self.context.save(&mut file, &bytes);
            file.recycle(bytes);
            outcome
        });

        let mut state = self.state.lock();
        state.last_save = Some((Instant::now(), len));
        let was_failing = std::mem::replace(&mut state.is_failing, outcome.is_err());
        match &outcome {
            Ok(()) => {
                state.progress.note_saved(ticket);
                self.saved_ticket.store(ticket, SeqCst);
            }
            Err(error) => {
                state.is_stale = true;
                if !was_failing {
                    tracing::warn!("the positions of {} wait: {error}", state.description.label);
                }
            }
        }
        outcome
    }

    /// Deletes the position file of a removed intake, once no record could bring it back.
    pub fn bury(&self) -> Result<()> {
        let mut file = self.file.lock();
        let mut state = self.state.lock();
        let is_idle = state.progress.committed == state.progress.last_ticket;
        if is_idle && state.barrier.take_if(|barrier| barrier.is_passed()).is_some() {
            state.is_stale = false;
            if std::mem::take(&mut state.has_file) {
                drop(state);
                let _permit = self.context.permit()?;
                file.remove(&self.context.disk)?;
            }
        }
        Ok(())
    }
}
