//! Shares a channel's events among the members of a sink group.
//!
//! Batches are read into a bounded window and dealt to the members, each of which runs as a task
//! of its own. The channel's cursor follows the unbroken prefix of what they have confirmed. All
//! decisions are made by the [`Board`], which does no I/O; the loops here carry them out.

mod board;
mod member;
mod run;
mod window;

use std::convert::Infallible;
use std::sync::Arc;

use flowctl_plugin::{Feed, Registry, Result, SinkContext};
use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use self::board::Board;
use self::run::Run;
use super::Group;
use super::feed::ChannelFeed;
use super::plain::PlainFeed;

/// Delivers until the feed ends.
pub async fn deliver(
    group: &Group,
    context: SinkContext,
    registry: &Arc<Registry>,
    feed: Arc<ChannelFeed>,
) -> Result<()> {
    let alive = CancellationToken::new();
    let _ends_all_runs = alive.clone().drop_guard();
    let board = Board::new(&group.settings.borrow(), context.reporter.clone(), alive);
    let board = Shared(watch::Sender::new(board));
    let start = |ticket| {
        let (board, channel) = (board.clone(), feed.clone());
        tokio::spawn(Run { ticket, board, channel }.deliver(context.clone(), registry.clone()));
    };
    tokio::select! {
        biased;
        never = follow_edits(group, &board) => match never {},
        Err(error) = read(&feed, &board) => Err(error),
        Err(error) = settle(&feed, &board) => Err(error),
        Err(error) = save_states(&feed, &board) => Err(error),
        () = steer(&board, start) => Ok(()),
    }
}

/// The board, and the means to wait for it to change.
#[derive(Clone)]
struct Shared(watch::Sender<Board>);

impl Shared {
    fn update(&self, change: impl FnOnce(&mut Board)) {
        self.0.send_modify(change);
    }

    /// Waits until `attempt` gives something. Only then may it change the board. Cancel-safe.
    async fn until<T>(&self, mut attempt: impl FnMut(&mut Board) -> Option<T>) -> T {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(outcome) = self.attempt(&mut attempt) {
                return outcome;
            }
            let _ = changes.changed().await;
        }
    }

    fn attempt<T>(&self, attempt: impl FnOnce(&mut Board) -> Option<T>) -> Option<T> {
        let mut outcome = None;
        self.0.send_if_modified(|board| {
            outcome = attempt(board);
            outcome.is_some()
        });
        outcome
    }
}

async fn follow_edits(group: &Group, board: &Shared) -> Infallible {
    let mut edits = group.settings.subscribe();
    loop {
        let settings = edits.borrow_and_update().clone();
        let members = settings.members.iter();
        let mut pauses: Vec<_> = members.map(|sink| sink.component.paused.subscribe()).collect();
        board.update(|board| board.follow(&settings, Instant::now()));
        let pauses = pauses.iter_mut().map(|paused| Box::pin(paused.changed()));
        tokio::select! {
            _ = edits.changed() => {}
            _ = async { select_all(pauses).await }, if !settings.members.is_empty() => {}
        }
    }
}

async fn read(feed: &ChannelFeed, board: &Shared) -> Result<()> {
    loop {
        let has_room = board.until(|board| board.window.has_room().then_some(()));
        feed.stop.run_until_cancelled(has_room).await;
        let Some(parcels) = feed.next().await? else { break };
        board.update(|board| parcels.into_iter().for_each(|parcel| board.window.add(parcel)));
    }
    board.update(|board| board.stop(Instant::now()));
    Ok(())
}

/// Passes confirmations on to the channel, in its order.
async fn settle(feed: &ChannelFeed, board: &Shared) -> Result<()> {
    loop {
        let (parcel, receipt) = board.until(|board| board.window.first_if_delivered()).await;
        feed.reject_as(&receipt.member, &parcel, receipt.rejections).await?;
        feed.confirm(parcel.mark);
        board.update(|board| board.window.remove_first());
    }
}

/// Writes the states of committing members to the commit record. They share its sync.
async fn save_states(feed: &ChannelFeed, board: &Shared) -> Result<()> {
    loop {
        let (revision, current, left) = board.until(Board::unsaved_states).await;
        feed.journal.save_members(&feed.reader, current, left).await?;
        board.update(|board| board.saved_revision = revision);
    }
}

/// Has the board act on each change and each deadline, until it has finished.
async fn steer(board: &Shared, start: impl Fn(run::Ticket)) {
    let mut changes = board.0.subscribe();
    loop {
        let now = Instant::now();
        changes.mark_unchanged();
        board.attempt(|board| board.step(now)).into_iter().flatten().for_each(&start);
        let wake_at = match &*board.0.borrow() {
            board if board.is_finished() => return board.count_repeats(),
            board => board.next_deadline(now),
        };
        match wake_at {
            Some(deadline) => drop(timeout_at(deadline, changes.changed()).await),
            None => drop(changes.changed().await),
        }
    }
}
