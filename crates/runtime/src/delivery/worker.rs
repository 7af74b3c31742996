//! The task behind an [`Outflow`](super::Outflow): it recovers, delivers, retries, and changes
//! consumer under a deadline. Every sink gets its behaviour in an outage from here.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use flowctl_channel::Channel;
use flowctl_plugin::{Backoff, Feed, Output, Reporter, Result, SinkContext};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::feed::ChannelFeed;
use super::journal::{Author, Journal, Unfinished};
use super::outflow::Orders;
use super::rejections::Rejections;
use super::{Assignment, Consumer, Surroundings, group, plain};
use crate::component::{Component, contain};

/// How long a consumer has to finish its write, once it is replaced or stopped.
const STOP_DEADLINE: Duration = Duration::from_secs(2);
/// How long a new sink waits for the unfinished work of another, which was seen to fail.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The same after a crash, when nothing is known of the old destination.
const PATIENCE_AT_START: Duration = Duration::from_secs(10);
const ABANDONED_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Worker {
    channel: Channel,
    surroundings: Surroundings,
    journal: Arc<Journal>,
    rejections: Arc<Rejections>,
    /// Speaks for the channel when no consumer does.
    voice: Mutex<Arc<Component>>,
    /// The feed of the attempt that is under way, or that last failed.
    last_feed: Mutex<Option<Arc<ChannelFeed>>>,
    /// How many events a failed or cancelled attempt may have delivered unconfirmed.
    in_doubt: Mutex<Option<u64>>,
}

impl Worker {
    pub fn new(
        channel: Channel,
        surroundings: Surroundings,
        journal: Arc<Journal>,
        rejections: Arc<Rejections>,
    ) -> Self {
        let voice = Component::new();
        let label = channel.label();
        voice
            .reporter
            .identify(format!("{}/{}", label.pipeline, label.name), Arc::new(str::to_owned));
        let (last_feed, in_doubt) = Default::default();
        Self {
            channel,
            surroundings,
            journal,
            rejections,
            voice: Mutex::new(voice),
            last_feed,
            in_doubt,
        }
    }

    pub async fn run(self, orders: watch::Receiver<Orders>, idle: watch::Sender<u64>) {
        tokio::join!(biased; self.follow(orders, idle), self.finish_abandoned());
    }

    async fn follow(&self, mut orders: watch::Receiver<Orders>, idle: watch::Sender<u64>) {
        loop {
            let Orders { assignment, suspensions, revision } = orders.borrow_and_update().clone();
            let consumer = assignment.as_ref().and_then(|assigned| assigned.consumer.as_ref());
            let component = consumer.map(|consumer| consumer.component().clone());
            let mut paused = component.as_ref().map(|component| component.paused.subscribe());
            let is_paused = paused.as_mut().is_some_and(|paused| *paused.borrow_and_update());
            let mut changed = pin!(async {
                match &mut paused {
                    Some(paused) => {
                        tokio::select! { biased; _ = orders.changed() => {} _ = paused.changed() => {} }
                    }
                    None => drop(orders.changed().await),
                }
            });
            if let Some(assignment) = assignment.filter(|_| suspensions == 0 && !is_paused) {
                component.inspect(|component| *self.voice.lock() = component.clone());
                let stop = CancellationToken::new();
                let mut delivering = Box::pin(self.deliver(&assignment, &stop));
                tokio::select! {
                    biased;
                    () = &mut changed => {
                        stop.cancel();
                        if timeout(STOP_DEADLINE, delivering).await.is_err() {
                            self.cancelled();
                        }
                        continue;
                    }
                    () = &mut delivering => {}
                }
            }
            idle.send_replace(revision);
            changed.await;
        }
    }

    /// Delivers until `stop`, however often the consumer fails.
    async fn deliver(&self, assignment: &Assignment, stop: &CancellationToken) {
        let patience = match *self.in_doubt.lock() {
            Some(_) => PATIENCE_AFTER_FAILURE,
            None => PATIENCE_AT_START,
        };
        let give_up_at = Instant::now() + patience;
        let mut backoff = Backoff::default();
        while !stop.is_cancelled() {
            let result = contain(self.attempt(assignment, stop, give_up_at)).await;
            let in_doubt = self.end_attempt();
            let Err(error) = result else { return };
            self.doubt(in_doubt);
            self.voice.lock().reporter.failing(error);
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    async fn attempt(
        &self,
        assignment: &Assignment,
        stop: &CancellationToken,
        give_up_at: Instant,
    ) -> Result<()> {
        self.rejections.committed().await;
        let mut feed = self.new_feed(assignment, stop);
        let author = match &assignment.consumer {
            Some(Consumer::Sink(sink)) => Some(Author::of(&sink.spec)),
            _ => None,
        };
        if let Some(work) = self.journal.load(&feed.reader).await? {
            let is_own = author.as_ref() == Some(&work.author);
            *feed.author.lock() = Some(work.author.clone());
            let finishing = self.finish(work, Some(feed));
            // A sink waits for its own destination for ever, but not for the one that it replaces.
            let finished =
                if is_own { Ok(finishing.await) } else { timeout_at(give_up_at, finishing).await };
            feed = match finished {
                Ok(Err(error)) if is_own || Instant::now() < give_up_at => return Err(error),
                Ok(Ok(())) => self.new_feed(assignment, stop),
                _ => self.abandon(self.new_feed(assignment, stop)).await?,
            };
        }
        self.finish_members(&feed, give_up_at).await?;
        *self.in_doubt.lock() = None;
        *feed.author.lock() = author;
        let context = self.context();
        match &assignment.consumer {
            None => Ok(()),
            Some(Consumer::Group(members)) => {
                group::deliver(members, context, &self.surroundings.registry, feed).await
            }
            Some(Consumer::Sink(sink)) => match &sink.spec.output {
                Output::Plain(make) => plain::deliver(make(context.reporter), &*feed).await,
                Output::Committing(sink) => sink.run(context, feed).await,
            },
        }
    }

    /// Starts at the cursor, and shuts out whatever still holds an earlier feed.
    fn new_feed(&self, assignment: &Assignment, stop: &CancellationToken) -> Arc<ChannelFeed> {
        let feed = Arc::new(ChannelFeed {
            channel: self.channel.clone(),
            reader: self.channel.reader(),
            journal: self.journal.clone(),
            rejections: self.rejections.clone(),
            dead_letters: assignment.dead_letters.channel.clone(),
            component: self.voice.lock().clone(),
            author: Mutex::default(),
            stop: stop.clone(),
            unconfirmed: Mutex::default(),
            releases: false.into(),
        });
        *self.last_feed.lock() = Some(feed.clone());
        feed
    }

    /// Returns how many events the attempt was given and did not confirm.
    fn end_attempt(&self) -> u64 {
        let Some(feed) = self.last_feed.lock().take() else { return 0 };
        *feed.component.waiting_since.lock() = None;
        feed.in_doubt()
    }

    fn doubt(&self, events: u64) {
        let mut in_doubt = self.in_doubt.lock();
        *in_doubt = Some(in_doubt.unwrap_or(0).max(events));
    }

    fn cancelled(&self) {
        let in_doubt = self.end_attempt();
        // From here on, a late confirmation is ignored.
        drop(self.channel.reader());
        let reporter = self.context().reporter;
        reporter.warn("did not answer in time, and was cancelled; its events stay in the channel");
        if self.journal.has_current() {
            self.doubt(in_doubt);
        } else {
            reporter.count(Reporter::POSSIBLY_REPEATED, in_doubt);
        }
    }

    async fn abandon(&self, feed: Arc<ChannelFeed>) -> Result<Arc<ChannelFeed>> {
        self.journal.load(&feed.reader).await?;
        self.journal.abandon(&feed.reader).await?;
        let reporter = self.context().reporter;
        reporter.warn("the previous destination is out of reach; what it had not confirmed is delivered again");
        reporter.count(Reporter::POSSIBLY_REPEATED, self.in_doubt.lock().unwrap_or(0));
        Ok(feed)
    }

    /// Keeps trying to publish what sinks confirmed at destinations that then went out of reach.
    async fn finish_abandoned(&self) {
        loop {
            let abandoned = self.journal.abandoned();
            if abandoned.is_empty() {
                self.journal.changed().await;
                continue;
            }
            for work in abandoned {
                match Box::pin(contain(self.finish(work.clone(), None))).await {
                    Ok(()) => self.journal.mark_finished(work),
                    Err(error) => {
                        tracing::debug!("{}", self.context().reporter.redact(&error.to_string()))
                    }
                }
            }
            tokio::time::sleep(ABANDONED_RETRY_INTERVAL).await;
        }
    }

    async fn finish(&self, work: Unfinished, feed: Option<Arc<ChannelFeed>>) -> Result<()> {
        let feed = feed.map(|feed| feed as Arc<dyn Feed>);
        work.finish(&self.surroundings.registry, self.context(), feed).await
    }

    /// Publishes what a group's members had confirmed when the group was interrupted.
    async fn finish_members(&self, feed: &ChannelFeed, give_up_at: Instant) -> Result<()> {
        let members = self.journal.members();
        if members.is_empty() {
            return Ok(());
        }
        let attempts = members.into_iter().map(|work| async move {
            let finished = timeout_at(give_up_at, self.finish(work.clone(), None)).await;
            (!matches!(finished, Ok(Ok(())))).then_some(work)
        });
        let left = join_all(attempts).await.into_iter().flatten().collect();
        self.journal.save_members(&feed.reader, Vec::new(), left).await
    }

    fn context(&self) -> SinkContext {
        SinkContext {
            disk: self.surroundings.disk.clone(),
            data_dir_id: self.surroundings.store.id(),
            reporter: self.voice.lock().reporter.clone(),
        }
    }
}
