//! The loop of a rolling sink: gather events by file, write, commit, publish.

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flowctl_plugin::{Feed, Mark, Parcel, Result, SinkContext};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until};

use crate::draft::Draft;
use crate::settings::Plan;
use crate::{Destination, FileStore, Sorter, state};

/// How long events stay unconfirmed. Nobody reads a hidden file, so they wait in memory, where
/// a trickle adds up to something that compresses.
const COMMIT_DELAY: Duration = Duration::from_millis(500);

/// The same while the channel is crowded and more is waiting in it.
const CROWDED_COMMIT_DELAY: Duration = Duration::from_millis(50);

/// How much memory the waiting events may keep alive.
const WAITING_BYTES: usize = 2 << 20;

/// How many full files may wait for a commit. It bounds the record under a tiny `roll`.
const FINISHED_FILES: usize = 256;

/// How many files are worked on at once.
const PARALLEL_FILES: usize = 8;

pub(crate) struct Roller<'a, D> {
    plan: &'a Plan,
    destination: &'a D,
    context: SinkContext,
    feed: Arc<dyn Feed>,
    store: Arc<dyn FileStore>,
    sorter: Sorter,
    /// The file that takes each bucket's next event.
    current: BTreeMap<PathBuf, Draft>,
    /// Files that the next commit publishes.
    finished: Vec<Draft>,
    /// Whether there is a file that the commit record does not name yet.
    has_unrecorded: bool,
    waiting_bytes: usize,
    /// The last batch taken since the last commit, and when the first was.
    unconfirmed: Option<(Mark, Instant)>,
    /// No file's deadline is before this.
    next_roll: Option<Instant>,
}

impl<'a, D: Destination> Roller<'a, D> {
    pub fn new(
        plan: &'a Plan,
        destination: &'a D,
        context: SinkContext,
        feed: Arc<dyn Feed>,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            destination,
            store: destination.store(&context, Some(feed.clone())),
            context,
            feed,
            sorter: Sorter::new(&plan.buckets)?,
            current: BTreeMap::new(),
            finished: Vec::new(),
            has_unrecorded: false,
            waiting_bytes: 0,
            unconfirmed: None,
            next_roll: None,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            let is_crowded = self.unconfirmed.is_some() && self.feed.is_crowded();
            let delay = if is_crowded { CROWDED_COMMIT_DELAY } else { COMMIT_DELAY };
            let commit_due = self.unconfirmed.map(|(_, since)| since + delay);
            let due = commit_due.into_iter().chain(self.next_roll).min();
            if due.is_some_and(|due| due <= Instant::now()) || self.finished.len() >= FINISHED_FILES
            {
                self.commit().await?;
                continue;
            }
            let parcels = match due {
                _ if is_crowded => Some(self.feed.queued().await?),
                None => self.feed.next().await?,
                Some(due) => tokio::select! {
                    biased;
                    parcels = self.feed.next() => parcels?,
                    () = sleep_until(due) => continue,
                },
            };
            match parcels {
                Some(parcels) if parcels.is_empty() => self.commit().await?,
                Some(parcels) => self.take(parcels).await?,
                None => break,
            }
        }
        self.finished.extend(mem::take(&mut self.current).into_values());
        self.commit().await
    }

    async fn take(&mut self, parcels: Vec<Parcel>) -> Result<()> {
        let Plan { roll, suffix, .. } = self.plan;
        for (bucket, batches) in self.sorter.sort(&parcels, &*self.feed, &*self.store).await? {
            let mut draft = self.current.remove(&bucket);
            for batch in batches {
                let mut row = 0;
                while row < batch.len() {
                    let filling = draft.get_or_insert_with(|| {
                        self.has_unrecorded = true;
                        Draft::new(&bucket, suffix, self.context.data_dir_id)
                    });
                    row = filling.fill(&batch, row, roll);
                    self.finished.extend(draft.take_if(|draft| draft.is_full(roll)));
                }
            }
            if let Some(draft) = draft {
                self.next_roll = self.next_roll.into_iter().chain([draft.deadline(roll)]).min();
                self.current.insert(bucket, draft);
            }
        }
        let since = self.unconfirmed.map_or_else(Instant::now, |(_, since)| since);
        self.unconfirmed = parcels.last().map(|parcel| (parcel.mark, since));
        self.waiting_bytes += parcels.iter().map(|parcel| parcel.batch.weight()).sum::<usize>();
        if self.waiting_bytes >= WAITING_BYTES {
            self.write().await?;
        }
        Ok(())
    }

    /// Writes the waiting events, closing the files longest unused to stay under the cap.
    async fn write(&mut self) -> Result<()> {
        if mem::take(&mut self.has_unrecorded) {
            self.record(None).await?;
        }
        self.waiting_bytes = 0;
        let (plan, store, disk) = (self.plan, &*self.store, &self.context.disk);
        let drafts = self.finished.iter_mut().chain(self.current.values_mut());
        let (busy, mut open): (Vec<_>, Vec<_>) = drafts.partition(|draft| draft.has_waiting());
        open.retain(|draft| draft.is_open());
        open.sort_by_key(|draft| draft.last_event);
        // Files that are open go first, so that none is closed while events wait for it.
        let (mut ready, closed): (Vec<_>, Vec<_>) = busy.into_iter().partition(|d| d.is_open());
        in_parallel(ready.iter_mut().map(|draft| draft.write(plan, store, disk))).await?;
        open.append(&mut ready);

        let mut closed = closed.into_iter().peekable();
        while closed.peek().is_some() {
            let mut next: Vec<_> = closed.by_ref().take(plan.max_open_files).collect();
            let excess = (open.len() + next.len()).saturating_sub(plan.max_open_files);
            in_parallel(open.drain(..excess).map(Draft::close)).await?;
            in_parallel(next.iter_mut().map(|draft| draft.write(plan, store, disk))).await?;
            open.append(&mut next);
        }
        Ok(())
    }

    /// Confirms all that was taken, and publishes the files that are due.
    async fn commit(&mut self) -> Result<()> {
        let (roll, now) = (&self.plan.roll, Instant::now());
        let expired = self.current.extract_if(.., |_, draft| draft.deadline(roll) <= now);
        self.finished.extend(expired.map(|(_, draft)| draft));
        self.next_roll = self.current.values().map(|draft| draft.deadline(roll)).min();

        self.write().await?;
        in_parallel(self.finished.iter_mut().map(Draft::close)).await?;
        in_parallel(self.current.values_mut().map(Draft::sync)).await?;
        if let Some((mark, _)) = self.unconfirmed.take() {
            self.finished.iter_mut().chain(self.current.values_mut()).for_each(Draft::confirm);
            self.record(Some(mark)).await?;
        }
        if self.finished.is_empty() {
            return Ok(());
        }
        // One by one, so that a bucket's files appear in order.
        for draft in mem::take(&mut self.finished) {
            draft.recorded.publish(&*self.store, &self.context.reporter).await?;
        }
        self.record(None).await
    }

    async fn record(&self, mark: Option<Mark>) -> Result<()> {
        let drafts = self.finished.iter().chain(self.current.values());
        let files: Vec<_> = drafts.map(|draft| &draft.recorded).collect();
        let state = (!files.is_empty()).then(|| state::encode(&(self.destination, files)));
        self.feed.commit(mark, state.transpose()?).await
    }
}

/// No job is dropped half done, so that none is still at work when recovery begins.
fn in_parallel<Job: Future<Output = Result<()>> + Send>(
    jobs: impl Iterator<Item = Job>,
) -> impl Future<Output = Result<()>> + Send {
    let mut jobs = Vec::from_iter(jobs).into_iter();
    async move {
        while jobs.len() > 0 {
            join_all(jobs.by_ref().take(PARALLEL_FILES))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
        }
        Ok(())
    }
}
