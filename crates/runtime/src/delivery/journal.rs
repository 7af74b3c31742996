//! The state in a channel's commit record: work that committing sinks have begun and not finished.

use bytes::Bytes;
use flowctl_channel::{Exit, Reader};
use flowctl_config::SinkSpec;
use flowctl_plugin::{Mark, Result};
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    /// Belongs with the cursor, and is finished before anything else is delivered.
    current: Option<Unfinished>,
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
        self.save(reader, upto, Record { current, abandoned: self.abandoned() }).await
    }

    /// Sets the current work aside, so that delivery can go on without its destination.
    pub async fn abandon(&self, reader: &Reader) -> Result<()> {
        let mut abandoned = self.abandoned();
        abandoned.extend(self.record.lock().current.clone());
        self.save(reader, None, Record { current: None, abandoned }).await?;
        self.loaded.notify_one();
        Ok(())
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
        !self.has_current() && self.abandoned().is_empty()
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
