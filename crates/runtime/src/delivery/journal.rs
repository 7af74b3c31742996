//! The state in a channel's commit record: work that committing sinks have begun and not finished.

use std::sync::Arc;

use bytes::Bytes;
use flowctl_channel::{Exit, Reader};
use flowctl_config::SinkSpec;
use flowctl_plugin::{Feed, Mark, Registry, Result, SinkContext};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

const FORMAT_VERSION: u8 = 1;

/// The sink that wrote a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// Its `type`, which names the recovery that can read the state.
    pub kind: String,
    /// Enough of its settings' fingerprint to notice an edit, and too little to give a secret away.
    settings: u32,
}

impl Author {
    pub fn of(sink: &SinkSpec) -> Self {
        Self { kind: sink.kind.to_owned(), settings: sink.settings.fingerprint as u32 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    pub author: Author,
    pub state: Bytes,
}

impl Unfinished {
    /// Runs the [`Recovery`](flowctl_plugin::Recovery) of the sink that left this.
    pub async fn finish(
        self,
        registry: &Registry,
        context: SinkContext,
        feed: Option<Arc<dyn Feed>>,
    ) -> Result<()> {
        let kind = self.author.kind;
        let recovery = registry.recoveries.get(&*kind).ok_or_else(|| {
            format!("a `{kind}` sink left work unfinished, and this binary has no such plugin")
        })?;
        recovery.finish(self.state, context, feed).await
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    /// Belongs with the cursor, and is finished before anything else is delivered.
    current: Option<Unfinished>,
    /// That of a group's members. It is not tied to the cursor, so it is finished with no feed.
    members: Vec<Unfinished>,
    /// Left behind at destinations that were out of reach, and finished when they are back.
    abandoned: Vec<Unfinished>,
}

/// The record in memory. Whichever reader holds the channel saves it.
#[derive(Default)]
pub struct Journal {
    record: Mutex<Record>,
    /// Abandoned work that is done, which the record on disk may still list.
    finished: Mutex<Vec<Unfinished>>,
    loaded: Notify,
}

impl Journal {
    /// Reads the record, and returns the work that must be finished first.
    pub async fn load(&self, reader: &Reader) -> Result<Option<Unfinished>> {
        let record: Record = match reader.state().await?.as_deref() {
            None => Record::default(),
            Some([FORMAT_VERSION, record @ ..]) => postcard::from_bytes(record)?,
            Some(_) => return Err("the channel's commit record is from a newer flowctl".into()),
        };
        let current = record.current.clone();
        self.finished.lock().retain(|done| record.abandoned.contains(done));
        *self.record.lock() = record;
        self.loaded.notify_one();
        Ok(current)
    }

    /// Commits the cursor together with `current`.
    pub async fn commit(
        &self,
        reader: &Reader,
        upto: Option<(Mark, Exit)>,
        current: Option<Unfinished>,
    ) -> Result<()> {
        self.save(
            reader,
            upto,
            Record { current, members: Vec::new(), abandoned: self.abandoned() },
        )
        .await
    }

    /// Sets the current work aside, so that delivery can go on without its destination.
    pub async fn abandon(&self, reader: &Reader) -> Result<()> {
        let current = self.record.lock().current.clone();
        self.save_members(reader, Vec::new(), Vec::from_iter(current)).await
    }

    /// Stores the work of a group's members, and sets aside that which nobody will go on with.
    pub async fn save_members(
        &self,
        reader: &Reader,
        members: Vec<Unfinished>,
        left: Vec<Unfinished>,
    ) -> Result<()> {
        let abandoned = [self.abandoned(), left].concat();
        self.save(reader, None, Record { current: None, members, abandoned }).await?;
        self.loaded.notify_one();
        Ok(())
    }

    pub fn members(&self) -> Vec<Unfinished> {
        self.record.lock().members.clone()
    }

    pub fn abandoned(&self) -> Vec<Unfinished> {
        let mut abandoned = self.record.lock().abandoned.clone();
        let finished = self.finished.lock();
        abandoned.retain(|work| !finished.contains(work));
        abandoned
    }

    /// Waits until there may be more abandoned work.
    pub async fn changed(&self) {
        self.loaded.notified().await;
    }

    /// The next commit drops the work from the record. Until then, doing it again is harmless.
    pub fn mark_finished(&self, work: Unfinished) {
        self.finished.lock().push(work);
    }

    pub fn has_current(&self) -> bool {
        self.record.lock().current.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_current() && self.members().is_empty() && self.abandoned().is_empty()
    }

    async fn save(
        &self,
        reader: &Reader,
        upto: Option<(Mark, Exit)>,
        record: Record,
    ) -> Result<()> {
        let mut state = None;
        if record != Record::default() {
            state = Some(postcard::to_extend(&record, vec![FORMAT_VERSION])?.into());
        }
        reader.commit(upto, state).await?;
        *self.record.lock() = record;
        Ok(())
    }
}
