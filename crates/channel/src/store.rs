//! A data directory, and the channels and intakes in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flowctl_disk::{Disk, Lock};
use parking_lot::Mutex;

use crate::channel::{Barrier, Core, Description, Files, Queue};
use crate::context::{Context, Paths};
use crate::format::slots::SlotFile;
use crate::intake::PositionFile;
use crate::janitor::{self, Round};
use crate::recovery::{self, Recovered};
use crate::{Channel, ChannelOptions, Error, Intake, Label, Result};

/// A data directory, locked and recovered. Cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

pub(crate) struct Shared {
    pub context: Arc<Context>,
    /// By id, removed ones included.
    pub channels: Mutex<BTreeMap<u64, Channel>>,
    pub intakes: Mutex<BTreeMap<u64, Intake>>,
    /// Held for a round of the janitor.
    pub tidying: tokio::sync::Mutex<()>,
    next_id: AtomicU64,
    lock: Mutex<Option<Lock>>,
}

impl Shared {
    pub fn all_channels(&self) -> Vec<Channel> {
        self.channels.lock().values().cloned().collect()
    }

    pub fn all_intakes(&self) -> Vec<Intake> {
        self.intakes.lock().values().cloned().collect()
    }
}

impl Store {
    /// Creates the directory if need be, locks it, and recovers every channel in it.
    pub async fn open(disk: Disk, directory: &Path) -> Result<Store> {
        let paths = Paths(directory.into());
        let Recovered { lock, context, channels, intakes } =
            disk.run(move |disk| recovery::recover(disk, paths)).await?;
        let shared = Arc::new(Shared {
            next_id: AtomicU64::new(u64::from(context.run) << 32),
            context,
            channels: Mutex::new(channels),
            intakes: Mutex::new(intakes),
            tidying: tokio::sync::Mutex::new(()),
            lock: Mutex::new(Some(lock)),
        });
        tokio::spawn(janitor::run(shared.clone()));
        Ok(Self(shared))
    }

    /// Whether `directory` was ever opened as a store.
    pub fn exists(disk: &Disk, directory: &Path) -> bool {
        disk.metadata(&Paths(directory.into()).lock()).is_ok()
    }

    pub fn id(&self) -> u128 {
        self.0.context.id
    }

    /// Every channel, whether or not a pipeline names it.
    pub fn channels(&self) -> Vec<Channel> {
        let mut channels = self.0.all_channels();
        channels.retain(|channel| !channel.0.queue.lock().description.is_removed);
        channels
    }

    /// Fails if `options.directory` cannot be used. A channel in the data directory costs no I/O,
    /// descriptor or task until it is first written to or committed.
    pub async fn create_channel(&self, label: Label, options: ChannelOptions) -> Result<Channel> {
        let (context, id) = (&self.0.context, self.0.next_id.fetch_add(1, Relaxed));
        let directory = options.directory.clone();
        let queue = Queue::new(context, Description::new(label, options));
        let channel =
            Channel::new(context.clone(), id, queue, Files::new(&context.paths.channel(id)));
        if let Some(directory) = directory {
            channel.probe(directory).await?;
        }
        self.0.channels.lock().insert(id, channel.clone());
        Ok(channel)
    }

    /// Deletes an empty channel. A batch that is appended to it even so brings it back.
    pub async fn remove_channel(&self, channel: &Channel) -> Result<()> {
        let barrier = Barrier::across(&self.0.all_channels());
        let has_files = {
            let mut queue = channel.0.queue.lock();
            if queue.queued_events() > 0 {
                return Err(Error::NotEmpty(queue.description.label.clone()));
            }
            (queue.description.is_removed, queue.barrier) = (true, Some(barrier));
            queue.saved.description.is_some()
        };
        self.0.context.chores.notify_one();
        if has_files { channel.blocking(Core::save).await } else { Ok(()) }
    }

    /// Every intake, whether or not a pipeline names it, most recently used first.
    pub fn intakes(&self) -> Vec<Intake> {
        let mut intakes = self.0.all_intakes();
        intakes.retain(|intake| !intake.0.state.lock().description.is_removed);
        intakes.sort_by_cached_key(|intake| Reverse(intake.0.state.lock().last_used));
        intakes
    }

    /// Costs no I/O until first used. `kind` is the source's `type`.
    pub fn create_intake(&self, label: Label, kind: &str) -> Intake {
        let (context, id) = (&self.0.context, self.0.next_id.fetch_add(1, Relaxed));
        let last_used = (context.run, context.next_serial());
        let content = PositionFile { last_used, ..PositionFile::new(label, kind.to_owned()) };
        let intake =
            Intake::new(context.clone(), id, SlotFile::new(context.paths.intake(id)), content);
        self.0.intakes.lock().insert(id, intake.clone());
        intake
    }

    /// Forgets an idle intake, now or as soon as no segment needs it.
    pub async fn remove_intake(&self, intake: &Intake) -> Result<()> {
        let saved = intake.describe(|description| description.is_removed = true).await;
        let barrier = Barrier::across(&self.0.all_channels());
        intake.0.state.lock().barrier = Some(barrier);
        self.0.context.chores.notify_one();
        saved
    }

    /// Finishes pending commits, moves memory channels' events to disk with their sources'
    /// positions, saves cursors and positions, and unlocks. It does not retry a failing disk.
    pub async fn close(&self) -> Result<()> {
        let context = self.0.context.clone();
        context.begin_closing();
        let channels = self.0.all_channels();
        for channel in &channels {
            drop(channel.reader());
            channel.spill(&mut channel.0.queue.lock());
        }
        let mut outcome = Ok(());
        for channel in &channels {
            outcome = outcome.and(channel.flush().await);
        }
        if self.0.lock.lock().is_some() {
            outcome = outcome.and(self.0.tidy(Round::Last).await);
        }
        self.0.context.disk.run(move |_| context.close()).await;
        self.0.lock.lock().take();
        outcome
    }
}
