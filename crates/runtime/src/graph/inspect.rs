//! Looking at the graph, and finding its parts by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_channel::{ChannelStats, Label};
use flowctl_plugin::Input;
use flowctl_plugin::net::Transport;

use super::retire::Phase;
use super::{Graph, RunningPipeline};
use crate::Error;
use crate::component::Component;
use crate::dead_letter;
use crate::delivery::Outflow;
use crate::status::{ChannelStatus, PipelineStatus, SourceStatus};

impl Graph {
    pub fn pipeline_statuses(&self) -> BTreeMap<String, PipelineStatus> {
        let mut all: BTreeMap<_, _> =
            self.pipelines.iter().map(|(name, it)| (name.clone(), self.status_of(it))).collect();
        for retired in self.retired.iter().filter(|retired| retired.phase != Phase::Stranded) {
            let Label { pipeline, name } = retired.outflow.channel.label();
            if let Some((status, consumer)) = all.get_mut(&pipeline).zip(retired.consumer.as_ref())
            {
                let reader = consumer.component().name();
                status
                    .sinks
                    .entry(reader.clone())
                    .or_insert_with(|| consumer.component().activity(consumer.kind()));
                let mut channel = channel_status(&retired.outflow, reader, true);
                let redact = |problem: String| consumer.component().reporter.redact(&problem);
                channel.stats.problem = channel.stats.problem.map(redact);
                status.channels.insert(name, channel);
            }
        }
        all
    }

    /// The retired channels that hold events, and that no running pipeline is draining.
    pub fn stranded(&self) -> BTreeMap<String, ChannelStats> {
        let stranded = self.retired.iter().filter_map(|retired| {
            let (Label { pipeline, name }, stats) =
                (retired.outflow.channel.label(), retired.outflow.channel.stats());
            let is_draining = retired.consumer.is_some() && self.pipelines.contains_key(&pipeline);
            (stats.queued > 0 && !is_draining).then(|| (format!("{pipeline}/{name}"), stats))
        });
        stranded.collect()
    }

    fn status_of(&self, running: &RunningPipeline) -> PipelineStatus {
        let sources = running.sources.iter().map(|(name, source)| {
            let component = &source.inlet.component;
            let listens = matches!(&source.spec.input, Input::Listener(it) if it.service.transport() == Transport::Tcp);
            let status = SourceStatus {
                activity: component.activity(source.spec.kind),
                ledger: source.inlet.ledger(),
                connections: listens.then(|| self.sockets.connections(&source.inlet)),
                inputs: component.reporter.inputs(),
            };
            (name.clone(), status)
        });
        let channels = running.spec.channels.iter().filter_map(|(name, channel)| {
            let mut status =
                channel_status(running.channels.get(name)?, channel.consumer.clone(), false);
            status.stats.problem = status.stats.problem.as_deref().map(&*running.spec.redactor);
            Some((name.clone(), status))
        });
        let sinks = running
            .consumers
            .iter()
            .map(|(name, it)| (name.clone(), it.component().activity(it.kind())));
        PipelineStatus {
            file: running.spec.file.path.display().to_string(),
            version: Some(running.spec.version.clone()),
            sources: sources.collect(),
            channels: channels.collect(),
            sinks: sinks.collect(),
            dead_letters: running
                .channels
                .get(dead_letter::CHANNEL_NAME)
                .map(|it| it.channel.stats())
                .unwrap_or_default(),
            ..PipelineStatus::default()
        }
    }

    /// The source or sink that `PIPELINE/NAME` means. `PIPELINE/sources/NAME` and
    /// `PIPELINE/sinks/NAME` choose between two of one name.
    pub fn component(&self, target: &str) -> Result<Arc<Component>, Error> {
        let mut all = Vec::new();
        for (pipeline, running) in &self.pipelines {
            let sources =
                running.sources.iter().map(|(name, it)| ("sources", name, &it.inlet.component));
            let sinks = running.consumers.iter().map(|(name, it)| ("sinks", name, it.component()));
            let named = |(kind, name, component)| {
                (format!("{pipeline}/{name}"), format!("{pipeline}/{kind}/{name}"), component)
            };
            all.extend(sources.chain(sinks).map(named));
        }
        let found: Vec<_> =
            all.iter().filter(|(short, long, _)| short == target || long == target).collect();
        match found[..] {
            [(.., component)] => Ok(Arc::clone(component)),
            [(_, first, _), (_, second, _), ..] => {
                Err(Error::Ambiguous(first.clone(), second.clone()))
            }
            [] => {
                Err(Error::not_found("source or sink", target, all.iter().map(|(short, ..)| short)))
            }
        }
    }
}

fn channel_status(outflow: &Outflow, consumer: String, draining: bool) -> ChannelStatus {
    let kind = if outflow.channel.options().durable { "file" } else { "memory" };
    ChannelStatus { kind: kind.to_owned(), consumer, draining, stats: outflow.channel.stats() }
}
