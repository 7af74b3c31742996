//! A channel as its consumer sees it, for one attempt at delivery.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use flowctl_channel::{Channel, Exit, Reader};
use flowctl_event::now_millis;
use flowctl_plugin::{Feed, Mark, Parcel, Rejection, Result, async_trait};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::journal::{Author, Journal, Unfinished};
use super::plain::PlainFeed;
use super::rejections::Rejections;
use crate::component::Component;
use crate::dead_letter::DeadLetters;

pub struct ChannelFeed {
    pub channel: Channel,
    pub reader: Reader,
    pub journal: Arc<Journal>,
    pub rejections: Arc<Rejections>,
    pub dead_letters: Channel,
    pub component: Arc<Component>,
    /// Whose state a commit stores.
    pub author: Mutex<Option<Author>>,
    pub stop: CancellationToken,
    pub unconfirmed: Mutex<VecDeque<Unconfirmed>>,
    /// The consumer says when it has written, before it commits.
    pub releases: AtomicBool,
}

/// A batch that was read from the channel and has not left it.
pub struct Unconfirmed {
    mark: Mark,
    /// How many of its events the consumer has yet to confirm or reject.
    open: usize,
    dead_letters: usize,
    /// All its rows were settled already, so the consumer never saw it.
    hidden: bool,
}

impl PlainFeed for ChannelFeed {
    fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    fn confirm(&self, mark: Mark) {
        self.reader.confirm(mark, self.exit(mark));
        self.forget(mark);
    }

    fn confirm_part(&self, mark: Mark, events: usize) -> bool {
        if !self.is_cancelled() {
            self.rejections.advance(mark, events, self.reader.saved_cursor());
            self.update(mark, |batch| batch.open -= events);
            *self.component.waiting_since.lock() = Some(now_millis());
            self.component.reporter.working();
        }
        true
    }
}

impl ChannelFeed {
    /// How many events the consumer has been given and has not confirmed.
    pub fn in_doubt(&self) -> u64 {
        self.unconfirmed.lock().iter().map(|batch| batch.open as u64).sum()
    }

    /// Makes dead letters of rows that `component`, the consumer or a member of it, rejected.
    pub async fn reject_as(
        &self,
        component: &Component,
        parcel: &Parcel,
        rejections: Vec<Rejection>,
    ) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        if self.is_cancelled() {
            return Err(flowctl_channel::Error::Superseded.into());
        }
        let mut letters = DeadLetters::default();
        letters.add(
            &format!("sinks.{}", component.name()),
            &parcel.batch,
            &rejections,
            &component.reporter,
        );

        // The sink counts rows without those that were left out of its batch.
        let mut settled = self.rejections.settled(parcel.mark);
        let given: Vec<u32> = settled.open_rows().take(parcel.batch.len()).collect();
        settled.dead.extend(rejections.iter().map(|rejection| given[rejection.row as usize]));
        settled.dead.sort_unstable();

        let (count, saved) = (settled.dead.len(), self.reader.saved_cursor());
        self.rejections
            .record(&self.dead_letters, letters.finish(), parcel.mark, settled, saved)
            .await;
        self.update(parcel.mark, |batch| {
            (batch.open, batch.dead_letters) = (batch.open - rejections.len(), count);
        });
        Ok(())
    }

    fn update(&self, mark: Mark, change: impl FnOnce(&mut Unconfirmed)) {
        let mut unconfirmed = self.unconfirmed.lock();
        if let Ok(index) = unconfirmed.binary_search_by_key(&mark, |batch| batch.mark) {
            change(&mut unconfirmed[index]);
        }
    }

    fn exit(&self, upto: Mark) -> Exit {
        let unconfirmed = self.unconfirmed.lock();
        let leaving = unconfirmed.iter().take_while(|batch| batch.mark <= upto);
        Exit::Delivered { dead_lettered: leaving.map(|batch| batch.dead_letters as u64).sum() }
    }

    fn forget(&self, upto: Mark) {
        let mut unconfirmed = self.unconfirmed.lock();
        while unconfirmed.pop_front_if(|batch| batch.mark <= upto).is_some() {}
        self.pass_hidden(&mut unconfirmed);
        *self.component.waiting_since.lock() = (!unconfirmed.is_empty()).then(now_millis);
        self.component.reporter.working();
    }

    fn pass_hidden(&self, unconfirmed: &mut VecDeque<Unconfirmed>) {
        while let Some(batch) = unconfirmed.pop_front_if(|batch| batch.hidden) {
            self.reader
                .confirm(batch.mark, Exit::Delivered { dead_lettered: batch.dead_letters as u64 });
        }
    }

    /// Notes what was read, and leaves out the rows that are settled already.
    fn hand_out(&self, mut parcels: Vec<Parcel>) -> Vec<Parcel> {
        let mut unconfirmed = self.unconfirmed.lock();
        parcels.retain_mut(|Parcel { batch, mark }| {
            let settled = self.rejections.settled(*mark);
            *batch = settled.open_part(batch);
            let hidden = batch.is_empty();
            unconfirmed.push_back(Unconfirmed {
                mark: *mark,
                open: batch.len(),
                dead_letters: settled.dead.len(),
                hidden,
            });
            !hidden
        });
        self.pass_hidden(&mut unconfirmed);
        if !parcels.is_empty() {
            self.component.waiting_since.lock().get_or_insert_with(now_millis);
        }
        parcels
    }
}

#[async_trait]
impl Feed for ChannelFeed {
    async fn next(&self) -> Result<Option<Vec<Parcel>>> {
        while let Some(parcels) = self.stop.run_until_cancelled(self.reader.next()).await {
            let parcels = self.hand_out(parcels?);
            if !parcels.is_empty() {
                return Ok(Some(parcels));
            }
        }
        Ok(None)
    }

    async fn queued(&self) -> Result<Vec<Parcel>> {
        loop {
            let read = self.reader.queued().await?;
            let at_end = read.is_empty();
            let parcels = self.hand_out(read);
            if at_end || !parcels.is_empty() {
                return Ok(parcels);
            }
        }
    }

    async fn reject(&self, parcel: &Parcel, rejections: Vec<Rejection>) -> Result<()> {
        self.reject_as(&self.component, parcel, rejections).await
    }

    fn written(&self, mark: Mark) {
        self.releases.store(true, Ordering::Relaxed);
        self.reader.release(mark);
    }

    async fn commit(&self, mark: Option<Mark>, state: Option<Bytes>) -> Result<()> {
        let author = self.author.lock().clone();
        let current = author.zip(state).map(|(author, state)| Unfinished { author, state });
        self.journal
            .commit(&self.reader, mark.map(|mark| (mark, self.exit(mark))), current)
            .await?;
        mark.inspect(|&mark| self.forget(mark));
        Ok(())
    }

    fn is_crowded(&self) -> bool {
        // Where writing frees the room, a commit would free none.
        if self.releases.load(Ordering::Relaxed) && !self.channel.options().durable {
            return false;
        }
        let stats = self.channel.stats();
        stats.queued_bytes > stats.max_bytes / 2
    }

    fn is_cancelled(&self) -> bool {
        self.reader.is_superseded()
    }
}
