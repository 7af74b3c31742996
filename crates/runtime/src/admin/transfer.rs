//! Taking events out of a channel, to put them in others or nowhere.
//!
//! A transfer is a source whose position is the mark that it has reached. That position is
//! committed with the events that it moved, so they are never in both places or in neither.

use std::time::Duration;

use flowctl_channel::{Channel, ChannelOptions, Exit, Intake, Label, Reader, Room, Store};
use flowctl_event::Batch;
use flowctl_plugin::{Mark, Parcel, Position, PositionChange};
use tokio::time::timeout;

use super::replay::Replay;
use super::{Admin, Events, Replies, Selection, Tally, parse_label};
use crate::delivery::{Rejections, Suspension, Writer};
use crate::source::Rerouted;
use crate::{Error, dead_letter};

const INTAKE_KIND: &str = "transfer";
const POSITION_KEY: &str = "mark";
/// How long a command waits for a running sink to make room.
const PATIENCE: Duration = Duration::from_secs(10);

/// What happens to the chosen events.
pub(super) enum Fate {
    Discard,
    Move(Channel),
    Replay(Replay),
}

/// Where the events of one batch go.
#[derive(Default)]
pub(super) struct Sorted {
    pub parts: Vec<(Channel, Batch)>,
    pub homeless: u64,
    /// To be counted once the parts have their room.
    pub rerouted: Vec<Rerouted>,
    /// Keeps the channels from being deleted meanwhile.
    pub writers: Vec<Writer>,
}

pub(super) struct Transfer<'a> {
    pub from: &'a Channel,
    pub selection: &'a Selection,
    pub upto: Mark,
    pub fate: Fate,
    pub replies: &'a Replies,
}

/// The sole right to take events from a channel.
struct Claim<'a> {
    admin: &'a Admin,
    id: u64,
    _held: Option<(Suspension, Writer)>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.admin.busy.lock().remove(&self.id);
    }
}

impl Admin {
    pub(super) async fn discard(
        &self,
        events: Events,
        upto: Mark,
        replies: &Replies,
    ) -> Result<Tally, Error> {
        let (Some(from), selection) = &self.find(events)? else { return Ok(Tally::default()) };
        if !selection.is_all() {
            return self
                .transfer(Transfer { from, selection, upto, fate: Fate::Discard, replies })
                .await;
        }
        // This reads and writes no record, so it works on a full or failing disk.
        let _claim = self.claim(from).await?;
        let before = from.stats().discarded;
        save_cursor(&from.reader(), Some((upto, Exit::Discarded))).await?;
        Ok(Tally { done: from.stats().discarded - before, ..Tally::default() })
    }

    pub(super) async fn move_all(
        &self,
        from: &str,
        to: &str,
        create: bool,
        upto: Mark,
        replies: &Replies,
    ) -> Result<Tally, Error> {
        let from = &self.channel(from)?;
        let to = match (self.channel(to), parse_label(to)) {
            (Ok(found), _) => found,
            (Err(_), Some(label)) if create && self.graph.is_none() => self.create(label).await?,
            (Err(error), Some(_)) if self.graph.is_none() => {
                let hint = "if it has never held an event, add --create";
                return Err(Error::Refused(format!("{error}; {hint}")));
            }
            (Err(error), _) => return Err(error),
        };
        if to == *from || to.label().name.starts_with(dead_letter::CHANNEL_NAME) {
            let (from, to) = (from.label(), to.label());
            return Err(Error::Refused(format!("the events of {from} cannot be moved to {to}")));
        }
        let _writer = match &self.graph {
            Some(graph) => graph.lock().await.outflow(&to).map(|outflow| outflow.writer()),
            None => None,
        };
        let selection = &Selection::default();
        self.transfer(Transfer { from, selection, upto, fate: Fate::Move(to), replies }).await
    }

    /// A channel that no pipeline has set a size for yet.
    pub(super) async fn create(&self, label: Label) -> Result<Channel, Error> {
        let max_bytes = i64::MAX as u64;
        let options = ChannelOptions { durable: true, max_bytes, directory: None, consumer: None };
        Ok(self.store.create_channel(label, options).await?)
    }

    /// Returns once the channel's consumer has stopped.
    async fn claim(&self, channel: &Channel) -> Result<Claim<'_>, Error> {
        if !self.busy.lock().insert(channel.id()) {
            return Err(Error::Refused(format!("another command is changing {}", channel.label())));
        }
        let mut claim = Claim { admin: self, id: channel.id(), _held: None };
        let Some(graph) = &self.graph else { return Ok(claim) };
        let outflow = graph.lock().await.outflow(channel);
        if let Some(outflow) = outflow {
            claim._held = Some((outflow.suspend(), outflow.writer()));
            outflow.idle().await;
        }
        Ok(claim)
    }

    pub(super) async fn transfer(&self, transfer: Transfer<'_>) -> Result<Tally, Error> {
        let _claim = self.claim(transfer.from).await?;
        let label = Label { pipeline: String::new(), name: transfer.from.id().to_string() };
        let (intake, reader) =
            (self.store.create_intake(label, INTAKE_KIND), transfer.from.reader());
        let mut tally = Tally::default();
        let carried = match intake.checkpoint(Vec::new()).await {
            Ok(()) => self.carry(&transfer, &reader, &intake, &mut tally).await,
            Err(error) => Err(error.into()),
        };
        save_cursor(&reader, None).await?;
        self.store.remove_intake(&intake).await?;
        match carried {
            Ok(()) => Ok(tally),
            Err(error) => {
                Err(Error::Refused(format!("stopped after {} events: {error}", tally.done)))
            }
        }
    }

    async fn carry(
        &self,
        transfer: &Transfer<'_>,
        reader: &Reader,
        intake: &Intake,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let (mut seen, total) = (0, transfer.from.stats().queued);
        let rejections = Rejections::left_in(&self.store, transfer.from);
        loop {
            transfer.replies.progress(seen, total)?;
            let mut parcels = reader.queued().await?;
            parcels.retain(|parcel| parcel.mark <= transfer.upto);
            if parcels.is_empty() {
                return Ok(());
            }
            let (mut reached, mut outcome, before) = (None, Ok(()), tally.done);
            for Parcel { batch, mark } in parcels {
                // Rows that a sink has delivered or rejected already must not go on twice.
                let settled = rejections.as_ref().map(|it| it.settled(mark)).unwrap_or_default();
                match self.place(transfer, &settled.open_part(&batch), seen + 1, tally).await {
                    Ok(rooms) => reached = Some((intake.transfer(rooms, position_at(mark)), mark)),
                    Err(error) => {
                        outcome = Err(error);
                        break;
                    }
                }
                seen += batch.len() as u64;
            }
            if let Some((ticket, mark)) = reached {
                intake.committed(ticket).await;
                let discarded =
                    if let Fate::Discard = transfer.fate { tally.done - before } else { 0 };
                reader.confirm(mark, Exit::Moved { discarded });
            }
            outcome?;
        }
    }

    /// Finds room for all of a batch. A queue has no way out but its head, so the events that were
    /// not chosen go round to its end.
    async fn place(
        &self,
        transfer: &Transfer<'_>,
        batch: &Batch,
        first_number: u64,
        tally: &mut Tally,
    ) -> Result<Vec<Room>, Error> {
        let is_chosen = |row: usize| transfer.selection.has(first_number + row as u64, batch, row);
        let chosen = batch.filter(is_chosen);
        let mut sorted = Sorted::default();
        if chosen.len() < batch.len() {
            sorted.parts.push((transfer.from.clone(), batch.filter(|row| !is_chosen(row))));
        }
        match &transfer.fate {
            Fate::Discard => {}
            Fate::Move(to) => sorted.parts.push((to.clone(), chosen.clone())),
            Fate::Replay(replay) => replay.sort(&chosen, transfer.from, &mut sorted).await?,
        }

        sorted.parts.retain(|(_, part)| !part.is_empty());
        sorted.parts.sort_by_key(|(channel, _)| channel.id());
        let mut rooms = Vec::new();
        for parts in sorted.parts.chunk_by(|one, other| one.0 == other.0) {
            let (channel, whole) = (&parts[0].0, Batch::concat(parts.iter().map(|(_, part)| part)));
            rooms.push(if channel == transfer.from {
                channel.overdraw(whole)
            } else {
                self.reserve(channel, whole, transfer.replies).await?
            });
        }
        tally.done += chosen.len() as u64 - sorted.homeless;
        tally.homeless += sorted.homeless;
        tally.failed_again += sorted.rerouted.iter().map(Rerouted::count).sum::<u64>();
        Ok(rooms)
    }

    async fn reserve(
        &self,
        channel: &Channel,
        batch: Batch,
        replies: &Replies,
    ) -> Result<Room, Error> {
        if let Some(room) = channel.reserve_unless_full(batch.clone()).await {
            return Ok(room);
        }
        let patience = match (&self.graph, &replies.0) {
            (None, _) => Duration::ZERO,
            (Some(_), Some(_)) => PATIENCE,
            (Some(_), None) => Duration::MAX,
        };
        let waiting = self.stopping.run_until_cancelled(timeout(patience, channel.reserve(batch)));
        waiting.await.ok_or(Error::Stopping)?.map_err(|_| {
            let cause = channel.stats().problem.unwrap_or_else(|| "it is full".to_owned());
            Error::Refused(format!("{} takes no more for now: {cause}", channel.label()))
        })
    }
}

fn position_at(Mark(mark): Mark) -> Vec<PositionChange> {
    let position = Position { name: String::new(), offset: 0, detail: mark.to_le_bytes().into() };
    vec![PositionChange::set(POSITION_KEY, position)]
}

/// Leaves the sink's unfinished work as it is.
async fn save_cursor(reader: &Reader, upto: Option<(Mark, Exit)>) -> Result<(), Error> {
    Ok(reader.commit(upto, reader.state().await?).await?)
}

/// Takes out of each channel what a transfer had put elsewhere when it was interrupted. This must
/// come before anything reads the channels.
pub async fn finish_interrupted(store: &Store) -> Result<(), Error> {
    for intake in store.intakes().into_iter().filter(|intake| intake.kind() == INTAKE_KIND) {
        let position = intake.positions().remove(POSITION_KEY);
        let mark =
            position.and_then(|at| Some(Mark(u128::from_le_bytes(at.detail.try_into().ok()?))));
        let from =
            store.channels().into_iter().find(|it| it.id().to_string() == intake.label().name);
        if let Some((mark, from)) = mark.zip(from) {
            save_cursor(&from.reader(), Some((mark, Exit::Moved { discarded: 0 }))).await?;
        }
        store.remove_intake(&intake).await?;
    }
    Ok(())
}
