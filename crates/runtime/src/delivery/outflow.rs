//! The handle by which the graph directs a channel's delivery.

use std::sync::Arc;

use flowctl_channel::{Channel, Store};
use flowctl_disk::Disk;
use flowctl_plugin::Registry;
use tokio::sync::watch;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Consumer;
use super::journal::Journal;
use super::rejections::{INTAKE_KIND, Rejections};
use super::worker::Worker;
use crate::component::Component;
use crate::source::Intakes;

/// What all of a runner's tasks share.
#[derive(Clone)]
pub struct Surroundings {
    pub store: Store,
    pub disk: Disk,
    pub registry: Arc<Registry>,
    pub intakes: Intakes,
}

/// The right to append to a channel. A removed channel is not deleted while one of these exists.
#[derive(Clone)]
pub struct Writer {
    pub channel: Channel,
    _token: TaskTrackerToken,
}

/// Who reads a channel, and where the events that it rejects go.
#[derive(Clone)]
pub struct Assignment {
    /// With no consumer, the work that an earlier one left unfinished is still completed.
    pub consumer: Option<Consumer>,
    pub dead_letters: Writer,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        self.consumer == other.consumer && self.dead_letters.channel == other.dead_letters.channel
    }
}

#[derive(Clone, Default)]
pub(super) struct Orders {
    pub assignment: Option<Assignment>,
    pub suspensions: usize,
    /// Grows with each change, so that the worker can say which orders it has carried out.
    pub revision: u64,
}

/// A channel and the task that delivers from it. The task ends with the last clone.
#[derive(Clone)]
pub struct Outflow {
    pub channel: Channel,
    writers: TaskTracker,
    orders: watch::Sender<Orders>,
    /// The revision of the orders under which the worker last found nothing to do.
    idle: watch::Receiver<u64>,
    journal: Arc<Journal>,
    rejections: Arc<Rejections>,
    _task: Arc<AbortOnDropHandle<()>>,
}

/// Keeps a channel's consumer stopped until it is dropped.
pub struct Suspension(watch::Sender<Orders>);

impl Drop for Suspension {
    fn drop(&mut self) {
        revise(&self.0, |orders| orders.suspensions -= 1);
    }
}

impl Outflow {
    pub fn new(channel: Channel, surroundings: &Surroundings) -> Self {
        let label = Rejections::label(&channel);
        let (intake, _) =
            surroundings.intakes.claim(std::slice::from_ref(&label), label.clone(), INTAKE_KIND);
        let rejections = Arc::new(Rejections::new(&surroundings.store, intake));
        let (orders, (report_idle, idle)) = (watch::Sender::default(), watch::channel(0));
        let journal = Arc::new(Journal::default());
        let worker =
            Worker::new(channel.clone(), surroundings.clone(), journal.clone(), rejections.clone());
        let task = tokio::spawn(worker.run(orders.subscribe(), report_idle));
        let writers = TaskTracker::new();
        writers.close();
        Self {
            channel,
            writers,
            orders,
            idle,
            journal,
            rejections,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        }
    }

    pub fn writer(&self) -> Writer {
        Writer { channel: self.channel.clone(), _token: self.writers.token() }
    }

    /// Waits until nothing can append to the channel any more.
    pub async fn writers_gone(&self) {
        self.writers.wait().await;
    }

    pub fn assignment(&self) -> Option<Assignment> {
        self.orders.borrow().assignment.clone()
    }

    pub fn is_read_by(&self, component: &Arc<Component>) -> bool {
        let consumer = self.assignment().and_then(|assigned| assigned.consumer);
        consumer.is_some_and(|consumer| Arc::ptr_eq(consumer.component(), component))
    }

    /// Returns at once. The old consumer is stopped under a deadline, and then the new one starts.
    pub fn assign(&self, assignment: Option<Assignment>) {
        if self.orders.borrow().assignment != assignment {
            revise(&self.orders, |orders| orders.assignment = assignment);
        }
    }

    /// Stops the consumer for as long as the guard lives. [`idle`](Self::idle) says when it has.
    pub fn suspend(&self) -> Suspension {
        revise(&self.orders, |orders| orders.suspensions += 1);
        Suspension(self.orders.clone())
    }

    /// Waits until the worker has carried out all orders so far, and has nothing to run.
    pub async fn idle(&self) {
        let revision = self.orders.borrow().revision;
        let _ = self.idle.clone().wait_for(|&done| done >= revision).await;
    }

    /// Deletes the channel if it holds no events and no unfinished work. Says whether it did.
    pub async fn delete_if_spent(&self, store: &Store) -> flowctl_channel::Result<bool> {
        let spent =
            self.writers.is_empty() && self.channel.stats().queued == 0 && self.journal.is_empty();
        if spent {
            self.rejections.delete().await?;
            store.remove_channel(&self.channel).await?;
        }
        Ok(spent)
    }
}

fn revise(orders: &watch::Sender<Orders>, change: impl FnOnce(&mut Orders)) {
    orders.send_modify(|orders| {
        change(orders);
        orders.revision += 1;
    });
}
