//! Runs a source that does its own reading: starts it, retries it, and stops it under a deadline.

use std::sync::Arc;
use std::time::Duration;

use flowctl_channel::Intake;
use flowctl_event::Batch;
use flowctl_plugin::{
    Backoff, Outlet, PositionChange, Positions, Source, SourceContext, Stopped, async_trait,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::inlet::WhenStopped;
use super::{Inlet, Intakes};
use crate::component::contain;

/// How long a source has to hand over what it has read, once it is told to stop.
const STOP_DEADLINE: Duration = Duration::from_secs(3);

pub struct RunningReader {
    stop: CancellationToken,
    /// Cancelled when the source has ended, or has been stopped.
    pub ended: CancellationToken,
}

impl RunningReader {
    /// Returns the token that its successor waits for.
    pub fn stop(self) -> CancellationToken {
        self.stop.cancel();
        self.ended
    }
}

/// All that one version of a reading source needs.
pub struct Reading {
    pub source: Arc<dyn Source>,
    pub inlet: Arc<Inlet>,
    pub intakes: Intakes,
    pub data_dir_id: u128,
    pub once: bool,
}

impl Reading {
    /// Reads once `predecessor` is cancelled, so that it starts where that one left off.
    pub fn start(self, predecessor: Option<CancellationToken>) -> RunningReader {
        let (stop, ended) = (self.inlet.closing.child_token(), CancellationToken::new());
        let (stopping, ending) = (stop.clone(), ended.clone().drop_guard());
        tokio::spawn(async move {
            let _ending = ending;
            if let Some(predecessor) = predecessor {
                predecessor.cancelled().await;
            }
            self.supervise(stopping).await;
        });
        RunningReader { stop, ended }
    }

    async fn supervise(self, stop: CancellationToken) {
        let mut backoff = Backoff::default();
        while !stop.is_cancelled() {
            let attempt = stop.child_token();
            let mut rewinding = false;
            let overdue = async {
                tokio::select! {
                    biased;
                    () = stop.cancelled() => {}
                    () = self.inlet.intake.needs_rewind() => rewinding = true,
                }
                attempt.cancel();
                tokio::time::sleep(STOP_DEADLINE).await;
            };
            let result = tokio::select! {
                biased;
                result = contain(self.read(&attempt)) => result,
                () = overdue => Err("did not stop in time, and was cancelled".into()),
            };
            match result {
                _ if rewinding => self.inlet.intake.rewind(),
                Err(error) if !error.is::<Stopped>() => {
                    self.inlet.component.reporter.failing(error);
                    if self.once {
                        return;
                    }
                    stop.run_until_cancelled(backoff.wait()).await;
                }
                _ => return,
            }
        }
    }

    async fn read(&self, stop: &CancellationToken) -> flowctl_plugin::Result<()> {
        let intake = &self.inlet.intake;
        let is_new = intake.is_new();
        let mut offered = Vec::new();
        if is_new {
            let kind = intake.kind();
            offered =
                stop.run_until_cancelled(self.intakes.adoptable(&kind)).await.ok_or(Stopped)?;
        }
        let context = SourceContext {
            positions: intake.positions(),
            is_new,
            adoptable: offered.iter().map(|(_, positions)| positions.clone()).collect(),
            once: self.once,
            data_dir_id: self.data_dir_id,
            reporter: self.inlet.component.reporter.clone(),
        };
        let recovering = Mutex::new(context.reporter.problem().is_some());
        let outlet = ReaderOutlet { reading: self, stop, offered: Mutex::new(offered), recovering };
        self.source.run(context, &outlet).await
    }
}

struct ReaderOutlet<'a> {
    reading: &'a Reading,
    stop: &'a CancellationToken,
    /// What the source could adopt, until its first checkpoint shows what it did.
    offered: Mutex<Vec<(Intake, Positions)>>,
    /// The attempt before failed, and this one has yet to show that it works.
    recovering: Mutex<bool>,
}

#[async_trait]
impl Outlet for ReaderOutlet<'_> {
    async fn send(&self, batch: Batch, changes: Vec<PositionChange>) -> Result<u64, Stopped> {
        let Reading { source, inlet, .. } = self.reading;
        if std::mem::take(&mut *self.recovering.lock()) {
            inlet.component.reporter.working();
        }
        let when_stopped =
            if source.can_read_again() { WhenStopped::GiveUp } else { WhenStopped::Overdraw };
        inlet.submit(batch, changes, self.stop, when_stopped).await
    }

    async fn checkpoint(&self, changes: Vec<PositionChange>) -> Result<(), Stopped> {
        let Reading { inlet, intakes, .. } = self.reading;
        let mut backoff = Backoff::default();
        while let Err(error) = inlet.intake.checkpoint(changes.clone()).await {
            inlet.component.reporter.failing(format_args!("cannot save its positions: {error}"));
            *self.recovering.lock() = true;
            self.stop.run_until_cancelled(backoff.wait()).await.ok_or(Stopped)?;
        }
        let offered = std::mem::take(&mut *self.offered.lock());
        if !offered.is_empty() {
            intakes.note_adoption(offered, &inlet.intake.positions()).await;
        }
        Ok(())
    }

    async fn safe(&self, ticket: u64) -> u64 {
        self.reading.inlet.intake.safe(ticket).await
    }

    async fn stopping(&self) {
        self.stop.cancelled().await;
    }
}
