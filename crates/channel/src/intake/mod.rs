//! The way into the channels for one source.

mod append;
mod progress;
mod saved;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use flowctl_plugin::{PositionChange, Positions};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use self::append::Receipt;
use self::progress::Progress;
pub(crate) use self::saved::{Description, PositionFile, apply};
use crate::channel::Barrier;
use crate::context::Context;
use crate::format::slots::SlotFile;
use crate::{Label, Result};

/// The way into the channels for one source: it numbers its batches and keeps its positions.
/// Cheap to clone; equal by identity.
#[derive(Clone)]
pub struct Intake(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub id: u64,
    context: Arc<Context>,
    file: Mutex<SlotFile>,
    /// The positions as last folded. They are many, so no batch touches or waits for them.
    positions: Mutex<Positions>,
    pub state: Mutex<State>,
    saved_ticket: AtomicU64,
    committed: watch::Sender<u64>,
    safe: watch::Sender<u64>,
    frozen: watch::Sender<bool>,
}

pub(crate) struct State {
    pub description: Description,
    /// A run, and a serial in it.
    pub last_used: (u32, u64),
    /// Set on removal: what must be settled before the position file can go.
    pub barrier: Option<Barrier>,
    pub has_file: bool,
    /// The position file lacks something, beyond the changes that `progress` holds.
    pub is_stale: bool,
    /// When the position file was last written, and its length.
    last_save: Option<(Instant, usize)>,
    is_failing: bool,
    progress: Progress,
}

impl PartialEq for Intake {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Intake {}

impl Intake {
    pub(crate) fn new(
        context: Arc<Context>,
        id: u64,
        file: SlotFile,
        content: PositionFile<Positions>,
    ) -> Self {
        let state = State {
            description: content.description,
            last_used: content.last_used,
            barrier: None,
            has_file: false,
            is_stale: false,
            last_save: None,
            is_failing: false,
            progress: Progress::default(),
        };
        Self(Arc::new(Core {
            id,
            context,
            file: Mutex::new(file),
            positions: Mutex::new(content.positions),
            state: Mutex::new(state),
            saved_ticket: AtomicU64::new(0),
            committed: watch::Sender::new(0),
            safe: watch::Sender::new(0),
            frozen: watch::Sender::new(false),
        }))
    }

    pub fn label(&self) -> Label {
        self.0.state.lock().description.label.clone()
    }

    pub fn kind(&self) -> String {
        self.0.state.lock().description.kind.clone()
    }

    pub async fn relabel(&self, label: Label) -> Result<()> {
        self.describe(|description| description.label = label).await
    }

    /// True until the first `checkpoint`, in this run or an earlier one.
    pub fn is_new(&self) -> bool {
        self.0.state.lock().description.is_new
    }

    /// The positions after every batch appended so far.
    pub fn positions(&self) -> Positions {
        let folded = self.0.positions.lock();
        let mut positions = folded.clone();
        let state = self.0.state.lock();
        state.progress.changes().for_each(|changes| apply(changes.clone(), &mut positions));
        positions
    }

    /// Waits until this ticket and all before it are committed: visible to sinks, and fit to be
    /// confirmed to a sender. Returns the newest such ticket. Cancel-safe.
    pub async fn committed(&self, ticket: u64) -> u64 {
        reach(&self.0.committed, ticket).await
    }

    /// Like `committed`, but memory channels must also have delivered.
    pub async fn safe(&self, ticket: u64) -> u64 {
        reach(&self.0.safe, ticket).await
    }

    /// Applies `changes` after all that was appended, waits for pending commits, and saves the
    /// position file. It does not wait for memory channels to deliver.
    pub async fn checkpoint(&self, changes: Vec<PositionChange>) -> Result<()> {
        self.committed(self.append(Vec::new(), changes)).await;
        {
            let mut state = self.0.state.lock();
            state.is_stale |= std::mem::take(&mut state.description.is_new);
        }
        self.save().await
    }

    /// Completes when a memory channel has lost some of this intake's events (`unsynced`). The
    /// saved positions then stay put until the source is stopped and `rewind` is called.
    pub async fn needs_rewind(&self) {
        reach(&self.0.frozen, true).await;
    }

    /// After such a loss, sets `positions` back to the last safe ones.
    pub fn rewind(&self) {
        let mut state = self.0.state.lock();
        state.progress.rewind();
        self.0.frozen.send_replace(false);
        self.0.advance(&mut state);
    }

    /// Changes the description, and saves it if the intake is on disk in any form.
    pub(crate) async fn describe(&self, change: impl FnOnce(&mut Description)) -> Result<()> {
        {
            let mut state = self.0.state.lock();
            let before = state.description.clone();
            change(&mut state.description);
            let has_changes = state.progress.changes().any(|changes| !changes.is_empty());
            if state.description == before || !(state.has_file || has_changes) {
                return Ok(());
            }
            state.is_stale = true;
        }
        self.save().await
    }

    /// Brings the position file up to date, if it is not. After an error the janitor keeps trying.
    pub(crate) async fn save(&self) -> Result<()> {
        self.0.context.chores.notify_one();
        let core = self.0.clone();
        self.0.context.disk.run(move |_| core.save()).await
    }
}

async fn reach<T: Copy + Ord>(watch: &watch::Sender<T>, goal: T) -> T {
    watch.subscribe().wait_for(|now| *now >= goal).await.map_or(goal, |now| *now)
}
