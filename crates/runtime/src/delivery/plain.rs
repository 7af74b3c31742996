//! Drives an at-least-once sink: a write at a time, each confirmed when it returns.

use flowctl_event::Batch;
use flowctl_plugin::{Feed, Mark, Parcel, Rejection, Result, Sink};

/// Batches lighter than this are joined, so that a backlog of them is not a round trip each.
const SMALL_BATCH_WEIGHT: usize = 32 << 10;

/// A channel, or a group's share of one, for a sink that keeps no state.
pub trait PlainFeed: Feed {
    /// Whether to begin no further write.
    fn is_stopping(&self) -> bool;

    /// Confirms all up to `mark`, without waiting for the cursor to be saved.
    fn confirm(&self, mark: Mark);
}

/// Delivers until the feed ends.
pub async fn deliver(mut sink: Box<dyn Sink>, feed: &impl PlainFeed) -> Result<()> {
    while let Some(parcels) = feed.next().await? {
        for parcels in writes(&parcels).take_while(|_| !feed.is_stopping()) {
            let rejections = sink.write(&join(parcels)).await?;
            reject(feed, parcels, rejections).await?;
            parcels.last().inspect(|last| feed.confirm(last.mark));
        }
    }
    sink.close().await;
    Ok(())
}

/// Splits parcels into runs that are written as one batch. A batch has one time of receipt, so
/// a run stays within one second.
fn writes(parcels: &[Parcel]) -> impl Iterator<Item = &[Parcel]> {
    let second = |parcel: &Parcel| parcel.batch.received_millis() / 1000;
    let is_small = |parcel: &Parcel| parcel.batch.weight() < SMALL_BATCH_WEIGHT;
    parcels.chunk_by(move |a, b| is_small(a) && is_small(b) && second(a) == second(b))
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
