//! The last step of a reload: a removed channel drains, and is then deleted or left for the
//! operator. Nothing is discarded.

use std::sync::{Arc, Weak};
use std::time::Duration;

use flowctl_channel::{ChannelOptions, Label};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::apply::Saves;
use super::{Graph, label};
use crate::dead_letter;
use crate::delivery::{Assignment, Consumer, Outflow, Writer};
use crate::plan::PipelineChange;

/// How long a removed sink may go without delivering before it is given up.
const REMOVED_SINK_PATIENCE: Duration = Duration::from_secs(5);
const DELETE_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Retired {
    pub outflow: Outflow,
    pub phase: Phase,
    /// The consumer that it had, or the newest version of that.
    pub consumer: Option<Consumer>,
    /// The task that sees the channel out. It starts with the next [`Graph::direct_channels`].
    pub usher: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Draining,
    /// Its consumer is closing its files.
    Closing,
    /// It waits on disk for the operator.
    Stranded,
}

impl Retired {
    pub fn new(outflow: Outflow, consumer: Option<Consumer>) -> Self {
        Self { outflow, phase: Phase::Draining, consumer, usher: None }
    }

    /// Whether `consumer` must finish this channel before it reads another.
    fn occupies(&self, consumer: &Consumer) -> bool {
        self.consumer.as_ref().is_some_and(|own| Arc::ptr_eq(own.component(), consumer.component()))
    }
}

impl Graph {
    pub(super) fn retire(&mut self, outflow: Outflow, consumer: Option<Consumer>) {
        self.retired.push(Retired::new(outflow, consumer));
    }

    /// The retired channel with the first possible of `labels`.
    pub(super) fn find_retired(&self, labels: &[Label]) -> Option<Outflow> {
        let named =
            |label: &Label| self.retired.iter().find(|it| it.outflow.channel.label() == *label);
        labels.iter().find_map(named).map(|retired| retired.outflow.clone())
    }

    pub(super) fn revive(&mut self, outflow: Outflow) -> Outflow {
        self.retired.retain(|retired| retired.outflow.channel != outflow.channel);
        outflow
    }

    /// Retired channels follow their pipeline's name, and yield their own to a channel in use.
    pub(super) fn relabel_retired(&mut self, change: &PipelineChange, saves: &mut Saves) {
        let Some(running) = self.pipelines.get(&change.name) else { return };
        for Retired { outflow, .. } in &self.retired {
            let Label { pipeline, mut name } = outflow.channel.label();
            if pipeline == change.name || pipeline == change.old_name() {
                if running.channels.contains_key(&name) {
                    name = format!("{name}~{}", outflow.channel.id());
                }
                saves.configure(outflow, label(&change.name, &name), outflow.channel.options());
            }
        }
    }

    /// Tells every channel who reads it. A consumer empties its retired channels first, oldest
    /// first, which keeps the events in order.
    pub(super) fn direct_channels(&mut self) {
        for index in 0..self.retired.len() {
            if let Some(current) = self.current_consumer(&self.retired[index]) {
                self.retired[index].consumer = Some(current);
            }
            let retired = &self.retired[index];
            let consumer = retired.consumer.clone().filter(|_| retired.phase == Phase::Draining);
            let waits = consumer
                .as_ref()
                .is_some_and(|it| self.retired[..index].iter().any(|earlier| earlier.occupies(it)));
            let Label { pipeline, name } = retired.outflow.channel.label();
            let is_read = !waits
                && retired.phase != Phase::Stranded
                && !name.starts_with(dead_letter::CHANNEL_NAME);
            let dead_letters = self.dead_letters_of(&pipeline).filter(|_| is_read);
            self.retired[index]
                .outflow
                .assign(dead_letters.map(|dead_letters| Assignment { consumer, dead_letters }));
        }
        for retired in self.retired.iter_mut().filter(|retired| retired.usher.is_none()) {
            let usher = tokio::spawn(see_out(self.this.clone(), retired.outflow.clone()));
            retired.usher = Some(AbortOnDropHandle::new(usher));
        }
        for running in self.pipelines.values() {
            for (name, channel) in &running.spec.channels {
                let consumer = &running.consumers[&channel.consumer];
                let is_free = !self.retired.iter().any(|retired| retired.occupies(consumer));
                let dead_letters = running.channels[dead_letter::CHANNEL_NAME].writer();
                let assignment = Assignment { consumer: Some(consumer.clone()), dead_letters };
                running.channels[name].assign(is_free.then_some(assignment));
            }
        }
    }

    /// The sink or group of the running pipeline that a retired channel's consumer has become.
    fn current_consumer(&self, retired: &Retired) -> Option<Consumer> {
        let channel = &retired.outflow.channel;
        let name = retired
            .consumer
            .as_ref()
            .map(|it| it.component().name())
            .or(channel.options().consumer)?;
        let running = self
            .pipelines
            .get(&channel.label().pipeline)
            .filter(|_| retired.phase != Phase::Stranded)?;
        running.consumers.get(&name).cloned()
    }

    fn dead_letters_of(&self, pipeline: &str) -> Option<Writer> {
        let running =
            self.pipelines.get(pipeline).map(|it| it.channels[dead_letter::CHANNEL_NAME].writer());
        running.or_else(|| {
            Some(self.find_retired(&[label(pipeline, dead_letter::CHANNEL_NAME)])?.writer())
        })
    }

    fn retired_mut(&mut self, outflow: &Outflow) -> Option<&mut Retired> {
        self.retired.iter_mut().find(|retired| retired.outflow.channel == outflow.channel)
    }

    fn enter_phase(&mut self, outflow: &Outflow, phase: Phase) {
        if let Some(retired) = self.retired_mut(outflow) {
            retired.phase = phase;
            retired.consumer.take_if(|_| phase == Phase::Stranded);
        }
        self.direct_channels();
    }
}

/// An edit that brings the channel back aborts this task. The task changes things only while it
/// holds the graph, so the two never meet.
async fn see_out(graph: Weak<Mutex<Graph>>, outflow: Outflow) {
    let lock = async || match graph.upgrade() {
        Some(graph) => graph.lock_owned().await,
        None => std::future::pending().await,
    };
    let channel = &outflow.channel;
    outflow.writers_gone().await;

    let has_consumer = lock().await.retired_mut(&outflow).is_some_and(|it| it.consumer.is_some());
    let mut queued = channel.stats().queued;
    while has_consumer && timeout(REMOVED_SINK_PATIENCE, channel.drained()).await.is_err() {
        let stalled = std::mem::replace(&mut queued, channel.stats().queued) == queued;
        // A consumer that the pipeline still has is waited for: the operator can yet correct it.
        let graph = lock().await;
        let retired = graph.retired.iter().find(|it| it.outflow.channel == *channel);
        if stalled && retired.is_none_or(|retired| graph.current_consumer(retired).is_none()) {
            break;
        }
    }
    lock().await.enter_phase(&outflow, Phase::Closing);
    outflow.idle().await;

    let mut saves = Saves::default();
    {
        let mut graph = lock().await;
        graph.enter_phase(&outflow, Phase::Stranded);
        let Label { pipeline, name } = channel.label();
        if let queued @ 1.. = channel.stats().queued
            && name != dead_letter::DEFERRED_CHANNEL_NAME
        {
            tracing::warn!(
                "{pipeline}/{name}: {queued} events stay on disk, since no sink reads them; see `flowctl status`"
            );
            let options = ChannelOptions { durable: true, consumer: None, ..channel.options() };
            saves.configure(&outflow, channel.label(), options);
        }
    }
    saves.finish().await;

    loop {
        channel.drained().await;
        let mut graph = lock().await;
        match outflow.delete_if_spent(&graph.surroundings.store).await {
            Ok(true) => return drop(graph.revive(outflow.clone())),
            Ok(false) => {}
            Err(error) => tracing::debug!("{error}"),
        }
        drop(graph);
        sleep(DELETE_RETRY_INTERVAL).await;
    }
}
