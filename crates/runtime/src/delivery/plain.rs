//! Drives an at-least-once sink: a write at a time, each confirmed when it returns.

use flowctl_event::Batch;
use flowctl_plugin::{Feed, Mark, Parcel, Rejection, Result, Rows, Sink};

/// Batches lighter than this are joined, so that a backlog of them is not a round trip each.
const SMALL_BATCH_WEIGHT: usize = 32 << 10;

/// A channel, or a group's share of one, for a sink that keeps no state.
pub trait PlainFeed: Feed {
    /// Whether to begin no further write.
    fn is_stopping(&self) -> bool;

    /// Confirms all up to `mark`, without waiting for the cursor to be saved.
    fn confirm(&self, mark: Mark);

    /// Confirms the next `events` of the batch at `mark`, which has more. Returns whether they
    /// would be left out if the batch were read again.
    fn confirm_part(&self, mark: Mark, events: usize) -> bool;
}

/// Delivers until the feed ends.
pub async fn deliver(mut sink: Box<dyn Sink>, feed: &impl PlainFeed) -> Result<()> {
    while let Some(parcels) = feed.next().await? {
        let mut waiting: Vec<_> = parcels.iter().map(|parcel| Rows::all(&parcel.batch)).collect();
        let (mut first, mut may_stop) = (0, true);
        while first < parcels.len() && !(may_stop && feed.is_stopping()) {
            let mut events = match sink.write_some(&waiting[first..]).await? {
                Some(events) => events,
                None if waiting[first].range.start == 0 => {
                    write(&mut *sink, &parcels[first..], feed).await?
                }
                None => {
                    write_rest(&mut *sink, &parcels[first], &waiting[first], may_stop, feed).await?
                }
            };
            let unconfirmed = first;
            while let Some(rows) = waiting.get(first).filter(|rows| rows.range.len() <= events) {
                events -= rows.range.len();
                first += 1;
            }
            parcels[unconfirmed..first].last().inspect(|last| feed.confirm(last.mark));
            may_stop = true;
            if let Some(Rows { range, .. }) = waiting.get_mut(first).filter(|_| events > 0) {
                range.start += events;
                may_stop = feed.confirm_part(parcels[first].mark, events);
            }
        }
    }
    sink.close().await;
    Ok(())
}

/// Writes the first parcel, and those that can be joined to it. Returns how many events they hold.
async fn write(sink: &mut dyn Sink, parcels: &[Parcel], feed: &impl Feed) -> Result<usize> {
    let run = parcels.chunk_by(|a, b| can_join(&a.batch, &b.batch)).next().unwrap_or_default();
    let batch = join(run);
    reject(feed, run, sink.write(&batch).await?).await?;
    Ok(batch.len())
}

/// Writes what is left of a parcel. A feed that `remembers` the confirmed part numbers the rows
/// without it.
async fn write_rest(
    sink: &mut dyn Sink,
    parcel: &Parcel,
    rest: &Rows<'_>,
    remembers: bool,
    feed: &impl Feed,
) -> Result<usize> {
    let batch = rest.to_batch();
    let mut rejections = sink.write(&batch).await?;
    let numbered = match remembers {
        true => Parcel { batch, mark: parcel.mark },
        false => {
            rejections.iter_mut().for_each(|it| it.row += rest.range.start as u32);
            Parcel { batch: parcel.batch.clone(), mark: parcel.mark }
        }
    };
    reject(feed, &[numbered], rejections).await?;
    Ok(rest.range.len())
}

/// A batch has one time of receipt, so a run stays within one second. It also has a column for
/// each header name, so senders who vary the names must not add them up.
fn can_join(a: &Batch, b: &Batch) -> bool {
    let is_small = |batch: &Batch| batch.weight() < SMALL_BATCH_WEIGHT;
    let names = |batch| Batch::headers(batch).iter().map(|(name, _)| name);
    is_small(a)
        && is_small(b)
        && a.received_millis() / 1000 == b.received_millis() / 1000
        && names(a).eq(names(b))
}

fn join(parcels: &[Parcel]) -> Batch {
    Batch::concat(parcels.iter().map(|parcel| &parcel.batch))
}

/// Makes dead letters of the rows that the sink rejected, which count from the start of the run.
async fn reject(feed: &impl Feed, parcels: &[Parcel], rejections: Vec<Rejection>) -> Result<()> {
    let mut rejections = rejections.into_iter().peekable();
    let mut start = 0;
    for parcel in parcels {
        let end = start + parcel.batch.len() as u32;
        let own = std::iter::from_fn(|| rejections.next_if(|it| (start..end).contains(&it.row)));
        feed.reject(parcel, own.map(|it| Rejection { row: it.row - start, ..it }).collect())
            .await?;
        start = end;
    }
    match rejections.next() {
        None => Ok(()),
        Some(_) => Err("the sink rejected rows out of order, or beyond its batch".into()),
    }
}
