//! The one task that saves cursors and positions and frees space. It sleeps while the store is idle.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::Result;
use crate::store::Shared;

const INTERVAL: Duration = Duration::from_millis(500);
/// How many files are saved at once.
const PARALLEL_SAVES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// Between regular rounds, for the channels that have filled or drained a segment.
    Urgent,
    Regular,
    /// The store is closing.
    Last,
}

pub async fn run(store: Arc<Shared>) {
    let context = &store.context;
    let mut has_chores = true;
    while !context.is_closing() {
        if !has_chores {
            context.chores.notified().await;
        }
        let deadline = Instant::now() + INTERVAL;
        let mut round = Round::Urgent;
        while round == Round::Urgent {
            let _ = timeout_at(deadline, context.urgent_chores.notified()).await;
            if context.is_closing() {
                return;
            }
            round = if Instant::now() < deadline { Round::Urgent } else { Round::Regular };
            // What failed stays to be done, and shows as its channel's problem.
            let _ = store.tidy(round).await;
        }
        has_chores = store.has_chores();
    }
}

impl Shared {
    /// Positions are saved first, since a channel can settle only what they cover.
    pub async fn tidy(&self, round: Round) -> Result<()> {
        let _turn = self.tidying.lock().await;
        let is_starved = self.context.starved.swap(false, SeqCst);
        let is_pressed = is_starved || round == Round::Last;

        let (mut channels, mut awaited) = (Vec::new(), BTreeMap::new());
        let mut largest_backlog = 0;
        for channel in self.all_channels() {
            let is_idle = round == Round::Regular && channel.0.age();
            let mut queue = channel.0.queue.lock();
            let is_urgent = std::mem::take(&mut queue.is_urgent) || is_pressed;
            largest_backlog = largest_backlog.max(queue.stored.bytes());
            let has_chores = (is_urgent || round == Round::Regular) && queue.has_chores();
            if has_chores || is_pressed && queue.saved.description.is_some() {
                let blockers = queue.unsettled.iter().filter(|_| is_urgent);
                let blockers = blockers.filter_map(|(_, receipt)| receipt.intake());
                awaited.extend(blockers.map(|intake| (intake.0.id, intake)));
                channels.push((channel.clone(), is_idle || is_pressed));
            }
        }

        let intakes = self.all_intakes().into_iter().filter(|intake| {
            let is_awaited = awaited.contains_key(&intake.0.id);
            let state = intake.0.state.lock();
            match round {
                Round::Urgent => is_awaited && state.is_due(true),
                Round::Regular => state.is_due(is_awaited),
                Round::Last => state.needs_saving(),
            }
        });
        let positions = self.each(intakes.collect(), |intake| intake.0.save()).await;
        let cursors = self.each(channels, move |(channel, last_too)| {
            let tidied = channel.0.tidy(last_too);
            if is_starved {
                channel.0.punch_delivered();
            }
            tidied
        });
        let cursors = cursors.await;

        if round != Round::Urgent {
            self.bury_removed().await;
        }
        if !is_pressed && largest_backlog > 0 {
            let context = self.context.clone();
            self.context.disk.run(move |_| context.keep_spare(largest_backlog)).await;
        }
        positions.and(cursors)
    }

    /// Files that cannot be deleted now are deleted after the next start.
    async fn bury_removed(&self) {
        let mut channels = self.all_channels();
        channels.retain(|channel| channel.0.queue.lock().barrier.is_some());
        let _ = self.each(channels, |channel| channel.0.bury()).await;
        let mut intakes = self.all_intakes();
        intakes.retain(|intake| intake.0.state.lock().barrier.is_some());
        let _ = self.each(intakes, |intake| intake.0.bury()).await;

        // A removed one stays known for as long as anybody could still append to it.
        self.channels.lock().retain(|_, channel| {
            let is_shared = Arc::strong_count(&channel.0) > 1;
            let queue = channel.0.queue.lock();
            is_shared || !queue.description.is_removed || queue.barrier.is_some()
        });
        self.intakes.lock().retain(|_, intake| {
            let is_shared = Arc::strong_count(&intake.0) > 1;
            let state = intake.0.state.lock();
            is_shared || !state.description.is_removed || state.barrier.is_some()
        });
    }

    fn has_chores(&self) -> bool {
        self.all_channels().iter().any(|channel| channel.0.queue.lock().has_chores())
            || self.all_intakes().iter().any(|intake| {
                let state = intake.0.state.lock();
                state.needs_saving() || state.barrier.is_some()
            })
    }

    /// Does blocking `work` for every item, a few at a time, and returns the first error.
    async fn each<T: Send + 'static>(
        &self,
        items: Vec<T>,
        work: impl FnOnce(T) -> Result<()> + Copy + Send + 'static,
    ) -> Result<()> {
        let (mut items, mut running, mut outcome) = (items.into_iter(), JoinSet::new(), Ok(()));
        loop {
            for item in items.by_ref().take(PARALLEL_SAVES - running.len()) {
                let disk = self.context.disk.clone();
                running.spawn(async move { disk.run(move |_| work(item)).await });
            }
            match running.join_next().await {
                Some(Ok(done)) => outcome = outcome.and(done),
                Some(Err(error)) if error.is_panic() => {
                    std::panic::resume_unwind(error.into_panic())
                }
                Some(Err(_)) | None => return outcome,
            }
        }
    }
}
