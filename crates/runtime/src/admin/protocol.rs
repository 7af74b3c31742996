//! What a command asks, and what it is told.

use std::collections::BTreeSet;

use bytes::Bytes;
use flowctl_channel::{ChannelStats, Label, Verification};
use flowctl_event::Batch;
use flowctl_plugin::Mark;
use serde::{Deserialize, Serialize};

use crate::dead_letter::{COMPONENT_HEADER, REASON_HEADER};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Answered with a [`Reply::Channel`] for each, dead letters included.
    List,
    /// Answered with [`Reply::Events`].
    Read {
        events: Events,
        limit: Option<u64>,
    },
    /// Answered with a [`Reply::Count`].
    Count {
        events: Events,
    },
    /// Answered with a [`Reply::Verified`] for the channel, or for each.
    Verify {
        channel: Option<String>,
    },
    /// These three are answered with a [`Reply::Tally`]. `upto` is from a [`Reply::Count`].
    Discard {
        events: Events,
        upto: Mark,
    },
    Move {
        from: String,
        to: String,
        create: bool,
        upto: Mark,
    },
    Replay {
        pipeline: String,
        selection: Selection,
        to: Option<String>,
    },
    /// Answered with a [`Reply::Input`] for each input of a pipeline, of a source, or of all.
    Positions {
        of: Option<String>,
    },
    SetPosition {
        source: String,
        key: String,
        offset: u64,
    },
}

/// Some of the events of one channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Events {
    /// All of `PIPELINE/CHANNEL`.
    Channel(String),
    DeadLetters {
        pipeline: String,
        selection: Selection,
    },
}

/// Chooses dead letters. Each field that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The oldest letter is number 1.
    pub numbers: BTreeSet<u64>,
    pub component: Option<String>,
    pub reason: Option<String>,
}

impl Selection {
    pub(super) fn is_all(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has(&self, number: u64, batch: &Batch, row: usize) -> bool {
        let mentions = |header, text: &Option<String>| {
            text.as_ref().is_none_or(|text| {
                let value = batch.header(header).and_then(|column| column.get(row));
                String::from_utf8_lossy(value.unwrap_or_default()).contains(text)
            })
        };
        (self.numbers.is_empty() || self.numbers.contains(&number))
            && mentions(COMPONENT_HEADER, &self.component)
            && mentions(REASON_HEADER, &self.reason)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Channel(StoredChannel),
    Events(Vec<Event>),
    Count {
        events: u64,
        upto: Mark,
    },
    /// Events gone through, of how many.
    Progress {
        done: u64,
        total: u64,
    },
    /// Something that the operator should know, though the command goes on.
    Warning(String),
    Verified(Label, Verification),
    Tally(Tally),
    Input(StoredInput),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredChannel {
    pub label: Label,
    pub durable: bool,
    pub consumer: Option<String>,
    pub stats: ChannelStats,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    /// Its place in the queue, from 1.
    pub number: u64,
    pub received_millis: i64,
    pub headers: Vec<(String, Bytes)>,
    pub body: Bytes,
}

impl Event {
    pub fn header(&self, name: &str) -> &[u8] {
        let found = self.headers.iter().find(|(known, _)| known == name);
        found.map_or(&[], |(_, value)| value)
    }
}

/// What became of the chosen events.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Discarded, moved or replayed, as was asked.
    pub done: u64,
    /// Those of `done` that are dead letters again.
    pub failed_again: u64,
    /// Dead letters left as they were, since their component is gone.
    pub homeless: u64,
    /// No runner is up, so the letters wait to be replayed at its next start.
    pub is_deferred: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredInput {
    /// `PIPELINE/SOURCE`.
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub input: String,
    pub key: String,
    pub offset: u64,
}
