//! An ordered queue of batches, on disk or in memory.

mod admission;
mod browser;
mod entries;
mod fetch;
mod queue;
mod reader;
mod saved;
mod upkeep;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_plugin::Mark;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub use self::admission::Room;
pub use self::browser::{Browser, Verification};
pub(crate) use self::entries::Entry;
pub(crate) use self::queue::Queue;
pub use self::reader::{Exit, Reader};
pub(crate) use self::saved::{CommitRecord, Description, Files};
pub(crate) use self::upkeep::Barrier;
use crate::context::Context;
use crate::error::IoResult;
use crate::format::slots::make_folder;
use crate::place::{Place, Stretch};
use crate::{Label, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelStats {
    /// Events found on disk at start.
    pub recovered: u64,
    /// Events appended since, committed or about to be.
    pub entered: u64,
    /// Those of `entered` that an operator moved or replayed here.
    pub moved_in: u64,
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
#[derive(Clone)]
pub struct Channel(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub id: u64,
    pub context: Arc<Context>,
    pub queue: Mutex<Queue>,
    files: Mutex<Files>,
    /// Lines up those who wait for room.
    turnstile: tokio::sync::Mutex<()>,
    /// Wakes the reader.
    pub readable: Notify,
    /// Wakes those who wait for room, for the channel to drain or for the writer to end.
    pub roomy: Notify,
    /// Wakes the writer.
    writable: Notify,
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Channel {}

impl Channel {
    pub(crate) fn new(context: Arc<Context>, id: u64, queue: Queue, files: Files) -> Self {
        Self(Arc::new(Core {
            id,
            context,
            queue: Mutex::new(queue),
            files: Mutex::new(files),
            turnstile: tokio::sync::Mutex::new(()),
            readable: Notify::new(),
            roomy: Notify::new(),
            writable: Notify::new(),
        }))
    }

    /// Stable for life. Room in several channels is reserved in order of id.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn label(&self) -> Label {
        self.0.queue.lock().description.label.clone()
    }

    pub fn options(&self) -> ChannelOptions {
        self.0.queue.lock().description.options.clone()
    }

    pub fn stats(&self) -> ChannelStats {
        self.0.queue.lock().stats()
    }

    /// The mark after all that is committed, and how many events are queued before it.
    pub fn backlog(&self) -> (Mark, u64) {
        let queue = self.0.queue.lock();
        let end = queue.visible();
        let hidden = queue.stored.within(end, Place::MAX);
        let in_memory = entries::after(&queue.volatile.entries, end).map(|entry| entry.stretch);
        let uncommitted: u64 = hidden.chain(in_memory).map(Stretch::events).sum();
        (end.into(), queue.queued_events() - uncommitted)
    }

    /// Checks that `options` could be applied, changing nothing but creating their directory.
    pub async fn prepare(&self, options: &ChannelOptions) -> Result<()> {
        let Some(directory) = options.directory.clone() else { return Ok(()) };
        let in_use = self.options().directory.as_ref() == Some(&directory);
        if in_use { Ok(()) } else { self.probe(directory).await }
    }

    /// Makes and removes a folder in `directory`, to see that the channel could keep one there.
    pub(crate) async fn probe(&self, directory: PathBuf) -> Result<()> {
        let trial = self.0.folder_in(Some(&directory)).with_added_extension("trial");
        let work = move |core: &Core| {
            let disk = &core.context.disk;
            make_folder(disk, &trial)
                .and_then(|()| disk.remove_dir(&trial))
                .doing("use", &directory)
        };
        self.blocking(work).await
    }

    /// Renames, resizes or retypes the channel in place. It takes effect before the first await,
    /// and is on disk on return; after an error the store keeps trying to save it.
    pub async fn configure(&self, label: Label, options: ChannelOptions) -> Result<()> {
        let is_outdated = {
            let mut queue = self.0.queue.lock();
            queue.description.label = label;
            queue.description.options = options;
            if queue.description.options.durable {
                self.spill(&mut queue);
            }
            queue.description_is_outdated()
        };
        self.0.roomy.notify_waiters();
        if !is_outdated {
            return Ok(());
        }
        self.0.context.chores.notify_one();
        self.blocking(Core::save).await
    }

    /// Waits until nothing is queued and no room is reserved. Cancel-safe.
    pub async fn drained(&self) {
        self.wait_for(|queue| queue.is_drained().then_some(())).await;
    }

    /// Sends the batches that are only in memory to disk.
    pub(crate) fn spill(&self, queue: &mut Queue) {
        queue.spill();
        self.wake_writer(queue);
    }

    /// Asks `check` again whenever there may be more room.
    pub(crate) async fn wait_for<T>(&self, mut check: impl FnMut(&mut Queue) -> Option<T>) -> T {
        loop {
            let changed = self.0.roomy.notified();
            if let Some(found) = check(&mut self.0.queue.lock()) {
                return found;
            }
            changed.await;
        }
    }

    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> T {
        let core = self.0.clone();
        self.0.context.disk.run(move |_| work(&core)).await
    }
}

impl Core {
    /// The folder for segments. Its name keeps all who share a `directory` apart.
    fn folder_in(&self, directory: Option<&Path>) -> PathBuf {
        match directory {
            None => self.context.paths.channel(self.id),
            Some(path) => path.join(format!("flowctl-{:032x}-{:016x}", self.context.id, self.id)),
        }
    }

    pub fn wake_all(&self) {
        self.readable.notify_waiters();
        self.roomy.notify_waiters();
    }
}
