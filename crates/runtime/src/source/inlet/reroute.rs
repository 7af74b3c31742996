//! Routing dead letters again, from the stage where they failed.

use std::sync::Arc;

use flowctl_channel::Channel;
use flowctl_event::Batch;

use super::{Inlet, Wiring, count, route};
use crate::route::{Routed, Stage};

/// Replayed events that have been routed, and are not yet in the source's ledger.
pub struct Rerouted {
    inlet: Arc<Inlet>,
    wiring: Arc<Wiring>,
    routed: Routed,
    received: u64,
}

impl Inlet {
    /// `stage` is a name that a version of this source's router gave. With none, all stages run.
    pub async fn reroute(self: Arc<Self>, stage: Option<&str>, batch: Batch) -> Rerouted {
        let (wiring, received) = (self.wiring.load_full(), batch.len() as u64);
        let first = stage.map_or(Stage::Interceptor(0), |name| wiring.router.stage_like(name));
        let routed = route(&wiring, first, batch, &self.closing).await;
        Rerouted { inlet: self, wiring, routed, received }
    }
}

impl Rerouted {
    /// Optional channels are waited for too: a replay is in no hurry.
    pub fn parts(&self) -> impl Iterator<Item = (Channel, Batch)> {
        let parts = self.inlet.parts(&self.wiring, &self.routed).into_iter();
        parts.map(|part| (part.writer.channel.clone(), part.batch))
    }

    /// Enters the events in the ledger, and returns how many failed again. They are in no branch,
    /// since the channels count them as moved in.
    pub fn count(&self) -> u64 {
        let mut ledger = self.inlet.ledger.lock();
        ledger.received += self.received;
        count(&mut ledger, &self.wiring.router, &self.routed, std::iter::empty());
        self.routed.refused.iter().map(|refused| refused.rejections.len() as u64).sum()
    }
}
