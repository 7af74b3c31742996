//! The way from one source into its channels: route, reserve room, append, count.

mod reroute;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use flowctl_channel::{Intake, Room};
use flowctl_config::SourceSpec;
use flowctl_event::Batch;
use flowctl_plugin::{CancelFlag, PositionChange, Stopped, unblock};
use parking_lot::Mutex;
pub use reroute::Rerouted;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::reached;
use crate::component::Component;
use crate::dead_letter::DeadLetters;
use crate::delivery::Writer;
use crate::route::{Routed, Router, Stage};
use crate::status::SourceLedger;

/// How long a slow interceptor may go on with a batch once its source is stopped.
const INTERCEPTOR_GRACE: Duration = Duration::from_secs(1);

/// One version of a source's interceptors and routes. Each batch sees one version whole.
pub struct Wiring {
    pub router: Router,
    /// In the order of [`Router::channels`].
    branches: Vec<Branch>,
    dead_letters: Writer,
}

struct Branch {
    writer: Writer,
    optional: bool,
}

impl Wiring {
    pub fn new(
        source: &SourceSpec,
        dead_letters: Writer,
        writer_of: impl Fn(&str) -> Writer,
    ) -> Self {
        let router = Router::new(source);
        let branch = |name: &String| Branch {
            writer: writer_of(name),
            optional: source.selector.optional.contains(name),
        };
        Self { branches: router.channels().iter().map(branch).collect(), router, dead_letters }
    }

    fn channels(&self) -> impl Iterator<Item = (&String, u64)> {
        let ids = self.branches.iter().map(|branch| branch.writer.channel.id());
        self.router.channels().iter().zip(ids)
    }
}

/// What to do with a batch that still waits for room when its source has to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenStopped {
    /// It can be read again.
    GiveUp,
    /// It exists nowhere else, so it goes in beyond the channel's size.
    Overdraw,
}

/// A batch's share for one channel. Dead letters have no branch.
struct Part<'a> {
    branch: Option<usize>,
    writer: &'a Writer,
    batch: Batch,
}

pub struct Inlet {
    pub component: Arc<Component>,
    pub intake: Intake,
    wiring: ArcSwap<Wiring>,
    rewired: Notify,
    ledger: Mutex<SourceLedger>,
    /// Cancelled when the source is removed, or the runner stops.
    pub closing: CancellationToken,
    /// Cancelled once nothing can use this inlet any more.
    gone: DropGuard,
}

impl Inlet {
    pub fn new(intake: Intake, wiring: Wiring) -> Arc<Self> {
        Arc::new(Self {
            component: Component::new(),
            intake,
            wiring: ArcSwap::from_pointee(wiring),
            rewired: Notify::new(),
            ledger: Mutex::default(),
            closing: CancellationToken::new(),
            gone: CancellationToken::new().drop_guard(),
        })
    }

    /// Swaps the routes. A batch that is waiting for room is routed again.
    pub fn rewire(&self, wiring: Wiring) {
        let mut ledger = self.ledger.lock();
        let new = Arc::new(wiring);
        let old = self.wiring.swap(new.clone());
        // A branch's counts follow its channel through a rename, and go when the branch does.
        let mut counts = std::mem::take(&mut ledger.branches);
        for (name, id) in new.channels() {
            let before = old.channels().find(|(_, old_id)| *old_id == id);
            if let Some(count) = before.and_then(|(old_name, _)| counts.remove(old_name)) {
                ledger.branches.insert(name.clone(), count);
            }
        }
        self.rewired.notify_waiters();
    }

    pub fn ledger(&self) -> SourceLedger {
        self.ledger.lock().clone()
    }

    /// Tells the inlet's users to finish, and returns a token that is cancelled when they have.
    pub fn close(self: Arc<Self>) -> CancellationToken {
        self.closing.cancel();
        self.gone.token().clone()
    }

    /// Routes a batch and appends it to its channels. Returns its ticket. Cancel-safe.
    pub async fn submit(
        &self,
        batch: Batch,
        changes: Vec<PositionChange>,
        stop: &CancellationToken,
        when_stopped: WhenStopped,
    ) -> Result<u64, Stopped> {
        self.submit_within(None, batch, changes, stop, when_stopped).await
    }

    /// Submits what a listener received. `None` if it found no room within `patience`.
    pub async fn offer(&self, batch: Batch, patience: Option<Duration>) -> Option<u64> {
        let (stop, when_stopped) = (&self.closing, WhenStopped::Overdraw);
        self.submit_within(patience, batch, Vec::new(), stop, when_stopped).await.ok()
    }

    /// `patience` bounds a pause and the wait for room, but not the interceptors' work.
    async fn submit_within(
        &self,
        patience: Option<Duration>,
        batch: Batch,
        changes: Vec<PositionChange>,
        stop: &CancellationToken,
        when_stopped: WhenStopped,
    ) -> Result<u64, Stopped> {
        let impatient = || reached(patience.map(|patience| Instant::now() + patience));
        // A source that always has input would otherwise keep its thread from the sinks it wakes.
        tokio::task::yield_now().await;
        let gives_up = || stop.is_cancelled() && when_stopped == WhenStopped::GiveUp;
        loop {
            if *self.component.paused.borrow() {
                let mut paused = self.component.paused.subscribe();
                tokio::select! {
                    _ = stop.run_until_cancelled(paused.wait_for(|paused| !paused)) => {}
                    () = impatient() => return Err(Stopped),
                }
            }
            let mut rewired = pin!(self.rewired.notified());
            let wiring = self.wiring.load_full();
            let routed = tokio::select! {
                biased;
                routed = route(&wiring, Stage::Interceptor(0), batch.clone(), stop) => routed,
                () = &mut rewired => continue,
            };
            // A stop may have cut a slow interceptor short.
            if gives_up() {
                return Err(Stopped);
            }
            let parts = self.parts(&wiring, &routed);
            let rooms = tokio::select! {
                biased;
                rooms = reserve(&wiring, &parts) => rooms,
                () = rewired => continue,
                () = stop.cancelled() => match when_stopped {
                    WhenStopped::GiveUp => return Err(Stopped),
                    WhenStopped::Overdraw => parts.iter().map(overdraw).collect(),
                },
                () = impatient() => return Err(Stopped),
            };
            let mut ledger = self.ledger.lock();
            ledger.received += batch.len() as u64;
            count(&mut ledger, &wiring.router, &routed, parts.iter().zip(&rooms));
            return Ok(self.intake.append(rooms.into_iter().flatten().collect(), changes));
        }
    }

    /// In order of channel id, so that sources that share channels cannot deadlock.
    fn parts<'a>(&self, wiring: &'a Wiring, routed: &Routed) -> Vec<Part<'a>> {
        let part = |(index, batch): &(usize, Batch)| Part {
            branch: Some(*index),
            writer: &wiring.branches[*index].writer,
            batch: batch.clone(),
        };
        let mut parts: Vec<_> = routed.branches.iter().map(part).collect();
        if !routed.refused.is_empty() {
            let mut letters = DeadLetters::default();
            for refused in &routed.refused {
                let stage = wiring.router.name_of(refused.stage);
                let component = format!("sources.{}.{stage}", self.component.name());
                letters.add(
                    &component,
                    &refused.batch,
                    &refused.rejections,
                    &self.component.reporter,
                );
            }
            parts.push(Part {
                branch: None,
                writer: &wiring.dead_letters,
                batch: letters.finish(),
            });
        }
        parts.sort_by_key(|part| part.writer.channel.id());
        parts
    }
}

/// Slow interceptors run on a thread of their own. They are cut short when this future is
/// dropped, or soon after `stop`, which makes dead letters of the events that they did not reach.
async fn route(
    wiring: &Arc<Wiring>,
    first: Stage,
    batch: Batch,
    stop: &CancellationToken,
) -> Routed {
    let cancel = CancelOnDrop(CancelFlag::default());
    if !wiring.router.may_block() {
        return wiring.router.route_from(first, batch, &cancel.0);
    }
    let (wiring, flag) = (wiring.clone(), cancel.0.clone());
    let mut routing = pin!(unblock(move || wiring.router.route_from(first, batch, &flag)));
    if let Some(routed) = stop.run_until_cancelled(&mut routing).await {
        return routed;
    }
    if let Ok(routed) = timeout(INTERCEPTOR_GRACE, &mut routing).await {
        return routed;
    }
    drop(cancel);
    routing.await
}

struct CancelOnDrop(CancelFlag);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A room for each part, or `None` where an optional channel is full.
async fn reserve(wiring: &Wiring, parts: &[Part<'_>]) -> Vec<Option<Room>> {
    let mut rooms = Vec::with_capacity(parts.len());
    for Part { branch, writer, batch } in parts {
        rooms.push(if branch.is_some_and(|index| wiring.branches[index].optional) {
            writer.channel.reserve_unless_full(batch.clone()).await
        } else {
            Some(writer.channel.reserve(batch.clone()).await)
        });
    }
    rooms
}

fn overdraw(part: &Part) -> Option<Room> {
    Some(part.writer.channel.overdraw(part.batch.clone()))
}

fn count<'a>(
    ledger: &mut SourceLedger,
    router: &Router,
    routed: &Routed,
    parts: impl Iterator<Item = (&'a Part<'a>, &'a Option<Room>)>,
) {
    ledger.added += routed.added;
    ledger.routed += routed.routed;
    for &(stage, events) in &routed.filtered {
        *ledger.filtered.entry(router.name_of(stage)).or_default() += events;
    }
    for refused in &routed.refused {
        let events = refused.rejections.len() as u64;
        *ledger.dead_lettered.entry(router.name_of(refused.stage)).or_default() += events;
    }
    if routed.dropped > 0 {
        *ledger.dropped.entry("no_channel".to_owned()).or_default() += routed.dropped;
    }
    for (part, room) in parts {
        let Some(index) = part.branch else { continue };
        let branch = ledger.branches.entry(router.channels()[index].clone()).or_default();
        let counter = if room.is_some() { &mut branch.entered } else { &mut branch.dropped_full };
        *counter += part.batch.len() as u64;
    }
}
