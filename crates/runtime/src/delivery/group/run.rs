//! One run of a member's sink, and the channel as that sink sees it.

use std::sync::Arc;

use bytes::Bytes;
use flowctl_plugin::{
    Feed, Mark, Output, Parcel, Registry, Rejection, Result, SinkContext, async_trait,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::member::Member;
use super::window::Window;
use crate::component::contain;
use crate::delivery::RunningSink;
use crate::delivery::feed::ChannelFeed;
use crate::delivery::journal::Unfinished;
use crate::delivery::plain::{self, PlainFeed};

const CANCELLED: &str = "the sink was cancelled";

/// The board's order to run a member.
pub struct Ticket {
    pub number: u64,
    pub sink: Arc<RunningSink>,
    /// What its last run left unfinished.
    pub leftover: Option<Unfinished>,
    pub cancel: CancellationToken,
}

pub struct Run {
    pub ticket: Ticket,
    pub board: Shared,
    pub channel: Arc<ChannelFeed>,
}

impl Run {
    pub async fn deliver(self, context: SinkContext, registry: Arc<Registry>) {
        let run = Arc::new(self);
        let Ticket { number, sink, cancel, .. } = &run.ticket;
        let context = SinkContext { reporter: sink.component.reporter.clone(), ..context };
        let attempt = contain(run.attempt(context, &registry));
        if let Some(outcome) = cancel.run_until_cancelled(attempt).await {
            run.board.update(|board| board.end_run(*number, outcome));
        }
    }

    async fn attempt(self: &Arc<Self>, context: SinkContext, registry: &Registry) -> Result<()> {
        if let Some(work) = self.ticket.leftover.clone() {
            // What it had not confirmed has gone to other members, so it only publishes the rest.
            work.finish(registry, context.clone(), None).await?;
            self.commit(None, None).await?;
        }
        match &self.ticket.sink.spec.output {
            Output::Committing(sink) => sink.run(context, self.clone()).await,
            Output::Plain(make) => plain::deliver(make(context.reporter), &**self).await,
        }
    }

    fn with_member<T>(&self, act: impl FnOnce(&mut Member, &mut Window) -> T) -> Result<T> {
        let acted = self.board.attempt(|board| {
            let (member, window) = board.member(self.ticket.number)?;
            Some(act(member, window))
        });
        acted.ok_or_else(|| CANCELLED.into())
    }
}

impl PlainFeed for Run {
    fn is_stopping(&self) -> bool {
        self.board.0.borrow().is_replaced(self.ticket.number)
    }

    fn confirm(&self, mark: Mark) {
        let _ = self.with_member(|member, window| member.confirm(mark, window, Instant::now()));
    }

    /// A sign of life only: a batch moves to another member whole.
    fn confirm_part(&self, mark: Mark, _: usize) -> bool {
        self.written(mark);
        false
    }
}

#[async_trait]
impl Feed for Run {
    async fn next(&self) -> Result<Option<Vec<Parcel>>> {
        let next = self.board.until(|board| match board.member(self.ticket.number) {
            None => Some(Err(CANCELLED.into())),
            Some((member, _)) if member.leaves_by.is_some() => Some(Ok(None)),
            Some((member, _)) => member.has_untaken().then(|| Ok(Some(member.take()))),
        });
        next.await
    }

    async fn queued(&self) -> Result<Vec<Parcel>> {
        self.with_member(|member, _| member.take())
    }

    async fn reject(&self, parcel: &Parcel, rejections: Vec<Rejection>) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        self.with_member(|member, _| member.note_rejections(parcel.mark, rejections))
    }

    /// Frees nothing: until the commit, another member may need the batch.
    fn written(&self, _: Mark) {
        let _ = self.with_member(|member, _| member.silent_since = Instant::now());
    }

    async fn commit(&self, mark: Option<Mark>, state: Option<Bytes>) -> Result<()> {
        let revision = self.board.attempt(|board| board.set_state(self.ticket.number, state));
        let revision = revision.ok_or(CANCELLED)?;
        let saved = self.board.until(|board| (board.saved_revision >= revision).then_some(()));
        self.ticket.cancel.run_until_cancelled(saved).await.ok_or(CANCELLED)?;
        let Some(mark) = mark else { return Ok(()) };
        self.with_member(|member, window| member.confirm(mark, window, Instant::now()))
    }

    fn is_crowded(&self) -> bool {
        self.board.0.borrow().window.is_crowded() || self.channel.is_crowded()
    }

    fn is_cancelled(&self) -> bool {
        self.ticket.cancel.is_cancelled()
    }
}
