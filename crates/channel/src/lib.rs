//! Channels, positions and the commit that ties them together.
#![allow(unused_variables, clippy::todo, clippy::new_without_default)]

use std::path::{Path, PathBuf};

use bytes::Bytes;
use flowctl_disk::Disk;
use flowctl_event::Batch;
use flowctl_plugin::{Mark, Parcel, PositionChange, Positions};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another runner is using {}", .0.display())]
    Locked(PathBuf),
    #[error("another reader has taken over the channel")]
    Superseded,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the operator calls a channel or an intake. Identity on disk is an id, so a label can
/// change. The store does not look inside, nor require labels to be unique.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Label {
    pub pipeline: String,
    pub name: String,
}

/// A data directory, locked and recovered. Cheap to clone.
#[derive(Clone)]
pub struct Store {}

impl Store {
    /// Creates the directory if need be, locks it, and recovers every channel in it.
    pub async fn open(disk: Disk, directory: &Path) -> Result<Store> {
        todo!()
    }
    pub fn id(&self) -> u128 {
        todo!()
    }
    /// Every channel, whether or not a pipeline names it.
    pub fn channels(&self) -> Vec<Channel> {
        todo!()
    }
    /// Fails if `options.directory` cannot be used. A channel in the data directory costs no I/O,
    /// descriptor or task until it is first written to or committed.
    pub async fn create_channel(&self, label: Label, options: ChannelOptions) -> Result<Channel> {
        todo!()
    }
    /// Deletes an empty channel. Later reservations in it must not block or panic.
    pub async fn remove_channel(&self, channel: &Channel) -> Result<()> {
        todo!()
    }
    /// Every intake, whether or not a pipeline names it, most recently used first.
    pub fn intakes(&self) -> Vec<Intake> {
        todo!()
    }
    /// Costs no I/O until first used. `kind` is the source's `type`.
    pub fn create_intake(&self, label: Label, kind: &str) -> Intake {
        todo!()
    }
    /// Forgets an idle intake, now or as soon as no segment needs it.
    pub async fn remove_intake(&self, intake: &Intake) -> Result<()> {
        todo!()
    }
    /// Finishes pending commits, moves memory channels' events to disk with their sources'
    /// positions, saves cursors and positions, and unlocks. It does not retry a failing disk.
    pub async fn close(&self) -> Result<()> {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelOptions {
    /// `true` for a `file` channel. When this changes, queued events keep their order.
    pub durable: bool,
    pub max_bytes: u64,
    /// Where segments go, if not in the data directory. When this changes, new segments go to
    /// the new place and the old ones drain from where they are.
    pub directory: Option<PathBuf>,
    /// The sink or group that reads the channel, remembered for when no pipeline names it.
    pub consumer: Option<String>,
}

/// One consistent view: `recovered + entered` equals `queued` plus all the ways out.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ChannelStats {
    /// Events found on disk at start.
    pub recovered: u64,
    /// Events appended since, committed or about to be.
    pub entered: u64,
    pub queued: u64,
    pub delivered: u64,
    pub dead_lettered: u64,
    pub moved: u64,
    pub discarded: u64,
    /// Events in damaged records that were set aside.
    pub damaged: u64,
    /// Events of a memory channel that were written to a sink whose sync then never succeeded.
    pub unsynced: u64,
    pub queued_bytes: u64,
    pub max_bytes: u64,
    pub oldest_received_millis: Option<i64>,
    /// Why the channel cannot be written, such as a full disk.
    pub problem: Option<String>,
}

/// An ordered queue of batches, on disk or in memory. Cheap to clone; equal by identity.
#[derive(Clone, PartialEq, Eq)]
pub struct Channel {}

impl Channel {
    /// Stable for life. Room in several channels is reserved in order of id.
    pub fn id(&self) -> u64 {
        todo!()
    }
    pub fn label(&self) -> Label {
        todo!()
    }
    pub fn options(&self) -> ChannelOptions {
        todo!()
    }
    /// Checks that `options` could be applied, changing nothing but creating their directory.
    pub async fn prepare(&self, options: &ChannelOptions) -> Result<()> {
        todo!()
    }
    /// Renames, resizes or retypes the channel in place. It takes effect before the first await,
    /// and is on disk on return; after an error the store keeps trying to save it.
    pub async fn configure(&self, label: Label, options: ChannelOptions) -> Result<()> {
        todo!()
    }
    pub fn stats(&self) -> ChannelStats {
        todo!()
    }
    /// Waits for room, first come first served. An empty channel admits any one batch. Cancel-safe.
    pub async fn reserve(&self, batch: Batch) -> Room {
        todo!()
    }
    /// `None` if the channel is full or its disk is failing. Waits only for syncs in progress.
    pub async fn reserve_unless_full(&self, batch: Batch) -> Option<Room> {
        todo!()
    }
    /// Takes room even beyond `max_bytes`, for input that cannot be read again.
    pub fn overdraw(&self, batch: Batch) -> Room {
        todo!()
    }
    /// Waits until nothing is queued and no room is reserved. Cancel-safe.
    pub async fn drained(&self) {
        todo!()
    }
    /// Starts reading at the cursor. The earlier reader is superseded: all its calls fail or do
    /// nothing, and a commit of its that is under way never overwrites a later one.
    pub fn reader(&self) -> Reader {
        todo!()
    }
    /// Reads what is queued now, without consuming it or disturbing the reader.
    pub fn browse(&self) -> Browser {
        todo!()
    }
    /// Reads every queued record from disk and checks it, changing nothing.
    pub async fn verify(
        &self,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Verification> {
        todo!()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Verification {
    pub events: u64,
    pub bytes: u64,
    /// Each damaged stretch: its file, offset and length, in words.
    pub damage: Vec<String>,
}

/// A batch and its reserved place in a channel. Dropping it gives the room back.
pub struct Room {}

/// The way into the channels for one source: it numbers its batches and keeps its positions.
/// Cheap to clone; equal by identity.
#[derive(Clone, PartialEq, Eq)]
pub struct Intake {}

impl Intake {
    pub fn label(&self) -> Label {
        todo!()
    }
    pub fn kind(&self) -> String {
        todo!()
    }
    pub async fn relabel(&self, label: Label) -> Result<()> {
        todo!()
    }
    /// True until the first `checkpoint`, in this run or an earlier one.
    pub fn is_new(&self) -> bool {
        todo!()
    }
    /// The positions after every batch appended so far.
    pub fn positions(&self) -> Positions {
        todo!()
    }
    /// Appends one batch's parts, at most one to a channel and perhaps none, as one atomic
    /// commit with `changes`. Never blocks. Returns a ticket, greater than all before it.
    ///
    /// It cannot fail: after a failed write or sync the intake voids what was not committed,
    /// begins a new run and writes those batches again from memory, with backoff, for as long as
    /// it takes. Meanwhile their channels admit nothing.
    pub fn append(&self, parts: Vec<Room>, changes: Vec<PositionChange>) -> u64 {
        todo!()
    }
    /// Waits until this ticket and all before it are committed: visible to sinks, and fit to be
    /// confirmed to a sender. Returns the newest such ticket. Cancel-safe.
    pub async fn committed(&self, ticket: u64) -> u64 {
        todo!()
    }
    /// Like `committed`, but memory channels must also have delivered.
    pub async fn safe(&self, ticket: u64) -> u64 {
        todo!()
    }
    /// Applies `changes` after all that was appended, waits for pending commits, and saves the
    /// position file. It does not wait for memory channels to deliver.
    pub async fn checkpoint(&self, changes: Vec<PositionChange>) -> Result<()> {
        todo!()
    }
    /// Completes when a memory channel has lost some of this intake's events (`unsynced`). The
    /// saved positions then stay put until the source is stopped and `rewind` is called.
    pub async fn needs_rewind(&self) {
        todo!()
    }
    /// Sets `positions` back to the last safe ones.
    pub fn rewind(&self) {
        todo!()
    }
}

/// How events leave a channel, for the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Delivered, but for this many that became dead letters.
    Delivered {
        dead_lettered: u64,
    },
    Moved,
    Discarded,
}

/// A channel's one consumer. All methods take `&self`: a sink commits while it reads on.
///
/// Batches keep their boundaries and, on disk, their marks across restarts. No mark is ever
/// used for two different batches.
pub struct Reader {}

impl Reader {
    /// Waits for committed batches and returns those waiting, up to about 2 MiB. Cancel-safe.
    pub async fn next(&self) -> Result<Vec<Parcel>> {
        todo!()
    }
    /// Like `next`, but returns nothing if nothing is committed and unread.
    pub async fn queued(&self) -> Result<Vec<Parcel>> {
        todo!()
    }
    /// Frees a memory channel's room up to `mark`. Those batches still count as queued, and hold
    /// their sources' positions back, until they are confirmed. If the reader is superseded or
    /// the store closed first, they count as `unsynced`.
    pub fn release(&self, mark: Mark) {
        todo!()
    }
    /// Moves the cursor at once. It is saved within a second, and by `Store::close`.
    pub fn confirm(&self, mark: Mark, exit: Exit) {
        todo!()
    }
    /// Durably replaces the commit record with the cursor and `state`; only then are the events
    /// confirmed. This works on a full disk.
    pub async fn commit(&self, upto: Option<(Mark, Exit)>, state: Option<Bytes>) -> Result<()> {
        todo!()
    }
    /// The state of the last commit, once any that is under way has ended.
    pub async fn state(&self) -> Result<Option<Bytes>> {
        todo!()
    }
    /// The cursor as it is on disk: no batch at or before it will be given again.
    pub fn saved_cursor(&self) -> Mark {
        todo!()
    }
    pub fn is_superseded(&self) -> bool {
        todo!()
    }
}

pub struct Browser {}

impl Browser {
    /// Returns nothing once it reaches what was the end when it was made.
    pub async fn next(&mut self) -> Result<Vec<Parcel>> {
        todo!()
    }
}
