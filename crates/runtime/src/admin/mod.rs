//! Looking at and changing what is stored. Whoever holds the data directory's lock runs this: the
//! runner if there is one, and otherwise the command itself.

mod call;
mod inspect;
mod positions;
mod protocol;
mod replay;
mod transfer;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use call::call;
pub(crate) use call::serve;
use flowctl_channel::{Channel, Label, Store};
pub use protocol::{Command, Event, Events, Reply, Selection, StoredChannel, StoredInput, Tally};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub(crate) use transfer::finish_interrupted;

use crate::graph::Graph;
use crate::{Error, dead_letter};

pub(crate) struct Admin {
    store: Store,
    /// `None` when no runner is up.
    graph: Option<Arc<Mutex<Graph>>>,
    /// The channels that a command is taking events from.
    busy: parking_lot::Mutex<BTreeSet<u64>>,
    /// The replays that were asked for while no runner was up.
    pub deferred: TaskTracker,
    pub stopping: CancellationToken,
}

/// The way back to whoever asked, if anyone did.
#[derive(Clone, Default)]
struct Replies(Option<mpsc::Sender<Reply>>);

impl Replies {
    async fn send(&self, reply: Reply) -> Result<(), Error> {
        match &self.0 {
            Some(sender) => sender.send(reply).await.map_err(|_| Error::Interrupted),
            None => Ok(()),
        }
    }

    /// Never waits for a slow listener, and fails once there is none.
    fn progress(&self, done: u64, total: u64) -> Result<(), Error> {
        let Some(sender) = &self.0 else { return Ok(()) };
        match sender.try_send(Reply::Progress { done, total }) {
            Err(mpsc::error::TrySendError::Closed(_)) => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }
}

impl Admin {
    pub fn new(store: Store, graph: Option<Arc<Mutex<Graph>>>) -> Arc<Self> {
        let (busy, deferred, stopping): (_, TaskTracker, _) = Default::default();
        deferred.close();
        Arc::new(Self { store, graph, busy, deferred, stopping })
    }

    async fn execute(&self, command: Command, replies: Replies) -> Result<(), Error> {
        let tally = match command {
            Command::List => return self.list(&replies).await,
            Command::Read { events, limit } => return self.read(events, limit, &replies).await,
            Command::Count { events } => return self.count(events, &replies).await,
            Command::Verify { channel } => return self.verify(channel, &replies).await,
            Command::Positions { of } => return self.positions(of, &replies).await,
            Command::SetPosition { source, key, offset } => {
                return self.set_position(&source, key, offset).await;
            }
            Command::Discard { events, upto } => self.discard(events, upto, &replies).await,
            Command::Move { from, to, create, upto } => {
                self.move_all(&from, &to, create, upto, &replies).await
            }
            Command::Replay { pipeline, selection, to } => {
                self.replay(&pipeline, selection, to, &replies).await
            }
        };
        replies.send(Reply::Tally(tally?)).await
    }

    /// Of several with one label, which a crash during an edit can leave, the fullest.
    fn labelled(&self, label: &Label) -> Option<Channel> {
        let found = self.store.channels().into_iter().filter(|channel| channel.label() == *label);
        found.max_by_key(|channel| channel.stats().queued)
    }

    fn channel(&self, name: &str) -> Result<Channel, Error> {
        parse_label(name).and_then(|label| self.labelled(&label)).ok_or_else(|| {
            let labels = self.store.channels().into_iter().map(|channel| channel.label());
            let known = labels.filter(|label| label.name != dead_letter::CHANNEL_NAME);
            Error::not_found("stored channel", name, known.map(|label| label.to_string()))
        })
    }

    /// `None` for a known pipeline that has never stored a dead letter.
    fn dead_letters(&self, pipeline: &str) -> Result<Option<Channel>, Error> {
        let channels = self.store.channels().into_iter().map(|channel| channel.label());
        let intakes = self.store.intakes().into_iter().map(|intake| intake.label());
        let mut known: BTreeSet<_> = channels.chain(intakes).map(|label| label.pipeline).collect();
        known.remove("");
        if !known.contains(pipeline) {
            return Err(Error::not_found("stored pipeline", pipeline, known));
        }
        let name = dead_letter::CHANNEL_NAME.to_owned();
        Ok(self.labelled(&Label { pipeline: pipeline.to_owned(), name }))
    }

    fn find(&self, events: Events) -> Result<(Option<Channel>, Selection), Error> {
        Ok(match events {
            Events::Channel(name) => (Some(self.channel(&name)?), Selection::default()),
            Events::DeadLetters { pipeline, selection } => {
                (self.dead_letters(&pipeline)?, selection)
            }
        })
    }
}

fn parse_label(text: &str) -> Option<Label> {
    let (pipeline, name) = text.split_once('/')?;
    let is_whole = !pipeline.is_empty() && !name.is_empty();
    is_whole.then(|| Label { pipeline: pipeline.to_owned(), name: name.to_owned() })
}
