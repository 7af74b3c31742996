//! Adds to a plan the backlogs, positions and connections that each change touches.

use flowctl_config::Pipeline;
use flowctl_plugin::Input;

use super::Graph;
use crate::dead_letter;
use crate::plan::{Action, Change, Held, Kind, PipelineChange, Pipelines, Plan, Stake};

impl Graph {
    pub(super) fn add_stakes(&self, plan: &mut Plan, wanted: &Pipelines) {
        for pipeline in plan.pipelines.iter_mut().filter(|pipeline| pipeline.is_change()) {
            let spec = wanted.get(&pipeline.name).map(|spec| &**spec);
            let stakes = |change: &Change| match change.kind {
                _ if !change.is_change() && pipeline.renamed_from.is_none() => Vec::new(),
                Kind::Source => self.source_stakes(pipeline, spec, change),
                Kind::Channel | Kind::DeadLetters => {
                    self.channel_stake(pipeline, spec, change).into_iter().collect()
                }
                Kind::Sink | Kind::SinkGroup => {
                    self.sink_stake(pipeline, change).into_iter().collect()
                }
                Kind::Interceptors | Kind::Selector => Vec::new(),
            };
            let all: Vec<_> = pipeline.components.iter().map(stakes).collect();
            for (change, stakes) in pipeline.components.iter_mut().zip(all) {
                change.stakes = stakes.into_iter().filter(|stake| stake.count > 0).collect();
            }
        }
    }

    fn source_stakes(
        &self,
        pipeline: &PipelineChange,
        spec: Option<&Pipeline>,
        change: &Change,
    ) -> Vec<Stake> {
        let new = spec
            .and_then(|spec| Some((spec, spec.sources.get(&change.name)?)))
            .filter(|_| change.action != Action::Removed);
        let old = self
            .pipelines
            .get(pipeline.old_name())
            .and_then(|it| it.sources.get(change.old_name()));
        let Some(old) = old.filter(|_| change.action != Action::Added) else {
            let stored = new.and_then(|(spec, new)| {
                self.surroundings
                    .intakes
                    .find(&self.source_labels(pipeline, spec, &change.name), new.kind)
            });
            let stored = stored.map_or(0, |intake| intake.positions().len() as u64);
            return vec![stake(Held::Positions, stored, "resumed from where they were saved")];
        };
        let (positions, connections) = match new {
            Some((_, new)) if new.kind == old.spec.kind => match &new.input {
                Input::Listener(it) if it.gate.is_selective() && change.is_change() => {
                    ("carried over", "kept open, unless `allow` or `tls` now refuses the sender")
                }
                _ => ("carried over", "kept open"),
            },
            _ => (
                "saved, for a new source that reads the same files",
                "closed after 5 s, unless another source takes the address",
            ),
        };
        vec![
            stake(Held::Positions, old.inlet.intake.positions().len() as u64, positions),
            stake(Held::Connections, self.sockets.connections(&old.inlet), connections),
        ]
    }

    fn channel_stake(
        &self,
        pipeline: &PipelineChange,
        spec: Option<&Pipeline>,
        change: &Change,
    ) -> Option<Stake> {
        let is_dead_letters = change.kind == Kind::DeadLetters;
        let name = if is_dead_letters { dead_letter::CHANNEL_NAME } else { &change.name };
        if let Some(spec) = spec.filter(|_| change.action != Action::Removed) {
            let stats = self.predecessor(pipeline, spec, name)?.channel.stats();
            let too_small =
                spec.channels.get(name).is_some_and(|new| new.max_bytes < stats.queued_bytes);
            let fate = match change.action {
                Action::Added => "taken up from disk",
                _ if too_small => {
                    "kept in order; over the new size, so intake waits until they drain"
                }
                _ => "kept in order",
            };
            return Some(stake(Held::Events, stats.queued, fate));
        }
        let old = self.pipelines.get(pipeline.old_name())?;
        let fate = match old.spec.channels.get(name).map(|channel| &channel.consumer) {
            None => "stay on disk".to_owned(),
            Some(consumer) => match successor(pipeline, consumer) {
                Some(new) => format!("delivered first, to {new}"),
                None => {
                    format!("delivered to the old {consumer}; what it does not take stays on disk")
                }
            },
        };
        Some(stake(Held::Events, old.channels.get(name)?.channel.stats().queued, fate))
    }

    fn sink_stake(&self, pipeline: &PipelineChange, change: &Change) -> Option<Stake> {
        let old = self
            .pipelines
            .get(pipeline.old_name())
            .filter(|_| change.action == Action::Replaced)?;
        let (name, _) =
            old.spec.channels.iter().find(|(_, channel)| channel.consumer == change.old_name())?;
        let queued = old.channels.get(name)?.channel.stats().queued;
        Some(stake(Held::Events, queued, "delivered with the new settings"))
    }
}

/// The new name of a sink or group that the edit keeps.
fn successor<'a>(pipeline: &'a PipelineChange, consumer: &str) -> Option<&'a str> {
    let is_it = |change: &&Change| {
        matches!(change.kind, Kind::Sink | Kind::SinkGroup)
            && change.action != Action::Removed
            && change.old_name() == consumer
    };
    pipeline.components.iter().find(is_it).map(|change| &*change.name)
}

fn stake(what: Held, count: u64, fate: impl Into<String>) -> Stake {
    Stake { what, count, fate: fate.into() }
}
