//! The commands that read channels and change nothing.

use bytes::Bytes;
use flowctl_channel::Channel;
use flowctl_event::Batch;
use flowctl_plugin::{Mark, Parcel};

use super::{Admin, Event, Events, Replies, Reply, Selection, StoredChannel};
use crate::Error;

impl Admin {
    fn channels_by_label(&self) -> Vec<Channel> {
        let mut channels = self.store.channels();
        channels.sort_by_cached_key(Channel::label);
        channels
    }

    pub(super) async fn list(&self, replies: &Replies) -> Result<(), Error> {
        for channel in self.channels_by_label() {
            let (label, options, stats) = (channel.label(), channel.options(), channel.stats());
            let (durable, consumer) = (options.durable, options.consumer);
            replies.send(Reply::Channel(StoredChannel { label, durable, consumer, stats })).await?;
        }
        Ok(())
    }

    pub(super) async fn read(
        &self,
        events: Events,
        limit: Option<u64>,
        replies: &Replies,
    ) -> Result<(), Error> {
        let (Some(channel), selection) = self.find(events)? else { return Ok(()) };
        let mut wanted = limit.unwrap_or(u64::MAX) as usize;
        let mut search = Search::new(&channel, &selection);
        while wanted > 0
            && let Some(found) = search.next(replies).await?
        {
            let rows = found.iter().flat_map(|(batch, rows)| {
                rows.iter().map(move |&(number, row)| event(number, batch, row))
            });
            let events: Vec<_> = rows.take(wanted).collect();
            wanted -= events.len();
            replies.send(Reply::Events(events)).await?;
        }
        for damage in search.browser.damage() {
            replies.send(Reply::Warning(format!("passed over damage: {damage}"))).await?;
        }
        Ok(())
    }

    pub(super) async fn count(&self, events: Events, replies: &Replies) -> Result<(), Error> {
        let (upto, events) = match self.find(events)? {
            (Some(channel), selection) => count(&channel, &selection, replies).await?,
            (None, _) => (Mark(0), 0),
        };
        replies.send(Reply::Count { events, upto }).await
    }

    pub(super) async fn verify(
        &self,
        name: Option<String>,
        replies: &Replies,
    ) -> Result<(), Error> {
        let channels = match name {
            Some(name) => vec![self.channel(&name)?],
            None => self.channels_by_label(),
        };
        let total = channels.iter().map(|channel| channel.stats().queued).sum();
        let mut before = 0;
        for channel in channels {
            let listener = replies.clone();
            let found = channel.verify(move |done| drop(listener.progress(before + done, total)));
            let found = found.await?;
            before += found.events;
            replies.send(Reply::Verified(channel.label(), found)).await?;
        }
        Ok(())
    }
}

/// The present end of a channel, and how many events before it are chosen.
pub(super) async fn count(
    channel: &Channel,
    selection: &Selection,
    replies: &Replies,
) -> Result<(Mark, u64), Error> {
    if selection.is_all() {
        return Ok(channel.backlog());
    }
    let (mut search, mut chosen) = (Search::new(channel, selection), 0);
    while let Some(found) = search.next(replies).await? {
        chosen += found.iter().map(|(_, rows)| rows.len() as u64).sum::<u64>();
    }
    Ok((search.mark, chosen))
}

/// Goes through a channel, numbering its events.
struct Search<'a> {
    browser: flowctl_channel::Browser,
    selection: &'a Selection,
    seen: u64,
    total: u64,
    /// The end of the last batch seen.
    mark: Mark,
}

/// Batches, each with the number and row of its chosen events.
type Found = Vec<(Batch, Vec<(u64, usize)>)>;

impl<'a> Search<'a> {
    fn new(channel: &Channel, selection: &'a Selection) -> Self {
        let total = channel.stats().queued;
        Self { browser: channel.browse(), selection, seen: 0, total, mark: Mark(0) }
    }

    async fn next(&mut self, replies: &Replies) -> Result<Option<Found>, Error> {
        replies.progress(self.seen, self.total)?;
        if self.selection.numbers.last().is_some_and(|&last| last <= self.seen) {
            return Ok(None);
        }
        let mut found = Vec::new();
        for Parcel { batch, mark } in self.browser.next().await? {
            let numbered = (self.seen + 1..).zip(0..batch.len());
            let rows = numbered.filter(|&(number, row)| self.selection.has(number, &batch, row));
            let rows = rows.collect();
            (self.seen, self.mark) = (self.seen + batch.len() as u64, mark);
            found.push((batch, rows));
        }
        Ok((!found.is_empty()).then_some(found))
    }
}

fn event(number: u64, batch: &Batch, row: usize) -> Event {
    let headers = batch.headers_of(row);
    Event {
        number,
        received_millis: batch.received_millis(),
        headers: headers.map(|(name, it)| (name.to_owned(), Bytes::copy_from_slice(it))).collect(),
        body: batch.data().slice(batch.spans()[row].range()),
    }
}
