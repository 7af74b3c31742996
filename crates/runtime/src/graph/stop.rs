//! Ending a run: sources first, then sinks, each under a deadline, so that a stop always ends.

use std::time::Duration;

use flowctl_channel::Label;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Graph;
use super::retire::Phase;
use crate::dead_letter;
use crate::delivery::Outflow;

/// A little more than sources and connections allow themselves.
const SOURCES_DEADLINE: Duration = Duration::from_secs(4);
/// How long working sinks may go on delivering. The rest waits on disk for the next start.
const DRAIN_PERIOD: Duration = Duration::from_secs(1);

impl Graph {
    /// Completes when every source has ended and all that they read has been delivered.
    pub fn completion(&self) -> impl Future<Output = ()> + use<> {
        let sources = self.pipelines.values().flat_map(|running| running.sources.values());
        let ended: Vec<_> = sources
            .filter_map(|it| Some(it.reader.as_ref()?.ended.clone().cancelled_owned()))
            .collect();
        let named = self
            .pipelines
            .values()
            .flat_map(|running| running.spec.channels.keys().map(|name| &running.channels[name]));
        let outflows: Vec<_> = named.cloned().collect();
        let leaving = self.retired.iter().filter(|retired| retired.consumer.is_some());
        let leaving: Vec<_> = leaving.map(|retired| retired.outflow.clone()).collect();
        async move {
            join_all(ended).await;
            // A removed channel has nothing to run once it is empty or stranded.
            join_all(leaving.iter().map(Outflow::idle)).await;
            join_all(outflows.iter().map(|outflow| outflow.channel.drained())).await;
        }
    }

    /// Leaves nothing running. What is still queued is for the store to save.
    pub async fn stop(&mut self) {
        for retired in &mut self.retired {
            retired.usher = None;
        }
        let sources = self
            .pipelines
            .values_mut()
            .flat_map(|running| std::mem::take(&mut running.sources).into_values());
        let closed: Vec<_> = sources.map(|source| source.inlet.close().cancelled_owned()).collect();
        let sockets = std::mem::take(&mut self.sockets);
        let leaving =
            self.retired.iter().filter(|it| it.phase == Phase::Draining && it.consumer.is_some());
        let sources_ended = async {
            sockets.close().await;
            join_all(closed).await;
            join_all(leaving.map(|retired| retired.outflow.writers_gone())).await;
        };
        if timeout(SOURCES_DEADLINE, sources_ended).await.is_err() {
            tracing::warn!("a source did not stop in time");
        }

        let working = self.outflows().filter(|outflow| is_working(outflow));
        let _ =
            timeout(DRAIN_PERIOD, join_all(working.map(|outflow| outflow.channel.drained()))).await;
        self.outflows().for_each(|outflow| outflow.assign(None));
        join_all(self.outflows().map(Outflow::idle)).await;

        for channel in self.outflows().map(|outflow| &outflow.channel) {
            let (Label { pipeline, name }, queued) = (channel.label(), channel.stats().queued);
            if queued > 0 && name != dead_letter::CHANNEL_NAME {
                tracing::info!(
                    "{pipeline}/{name}: {queued} events stay on disk for the next start"
                );
            }
        }
        self.pipelines.clear();
        self.retired.clear();
    }
}

fn is_working(outflow: &Outflow) -> bool {
    outflow.assignment().and_then(|assigned| assigned.consumer).is_some_and(|consumer| {
        let activity = consumer.component().activity(consumer.kind());
        activity.problem.is_none() && !activity.paused
    })
}
