//! What the commands on stored data need of a running graph.

use std::sync::Arc;

use flowctl_channel::{Channel, Intake};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::apply::Due;
use super::{Graph, RunningPipeline};
use crate::delivery::{Outflow, Writer};
use crate::source::Inlet;
use crate::{Error, dead_letter};

/// Where dead letters enter a pipeline again.
pub enum Entrance {
    /// At the stage of this name, or else at the first.
    Source(Arc<Inlet>, Option<String>),
    Channel(Writer),
    /// Their component is gone. This leads back to the dead letters.
    None(Writer),
}

impl Graph {
    pub fn outflow(&self, channel: &Channel) -> Option<Outflow> {
        self.outflows().find(|outflow| outflow.channel == *channel).cloned()
    }

    pub fn is_running(&self, pipeline: &str) -> bool {
        self.running(pipeline).is_ok()
    }

    fn running(&self, name: &str) -> Result<&RunningPipeline, Error> {
        let running = || self.pipelines.iter().filter(|(_, pipeline)| !pipeline.dormant);
        let found = self.pipelines.get(name).filter(|pipeline| !pipeline.dormant);
        found.ok_or_else(|| Error::not_found("running pipeline", name, running().map(|it| it.0)))
    }

    /// Fails unless letters could be replayed in `pipeline`, and `to` is a component of it.
    pub fn check_replay(&self, pipeline: &str, to: Option<&str>) -> Result<(), Error> {
        let running = self.running(pipeline)?;
        match to.filter(|to| running.named(to).is_none()) {
            Some(to) => {
                let known = running.sources.keys().chain(running.consumers.keys());
                Err(Error::not_found("source or sink", to, known))
            }
            None => Ok(()),
        }
    }

    /// The way in at `to`, or else at the `component` of a dead letter.
    pub fn entrance(
        &self,
        pipeline: &str,
        component: &str,
        to: Option<&str>,
    ) -> Result<Entrance, Error> {
        let running = self.running(pipeline)?;
        let found = to.map_or_else(|| running.entrance(component), |to| running.named(to));
        let dead_letters = &running.channels[dead_letter::CHANNEL_NAME];
        Ok(found.unwrap_or_else(|| Entrance::None(dead_letters.writer())))
    }

    /// Stops the source that reads into `intake`, if one does. The future completes once it has
    /// stopped, and the source starts again when the guard is dropped.
    pub fn hold_source(&mut self, intake: &Intake) -> impl Future<Output = DropGuard> + use<> {
        let gate = CancellationToken::new();
        let found = self.pipelines.iter_mut().find_map(|(pipeline, running)| {
            let (source, held) =
                running.sources.iter_mut().find(|it| it.1.inlet.intake == *intake)?;
            Some((pipeline.clone(), source.clone(), held.reader.take()?.stop()))
        });
        let ended = found.map(|(pipeline, source, ended)| {
            self.start_reader(Due { pipeline, source, after: Some(gate.clone()) });
            ended
        });
        let guard = gate.drop_guard();
        async move {
            if let Some(ended) = ended {
                ended.cancelled().await;
            }
            guard
        }
    }
}

impl RunningPipeline {
    /// `name` may begin with `sources.` or `sinks.`, to choose between two of one name.
    fn named(&self, name: &str) -> Option<Entrance> {
        ["", "sources.", "sinks."]
            .into_iter()
            .find_map(|kind| self.entrance(&format!("{kind}{name}")))
    }

    fn entrance(&self, component: &str) -> Option<Entrance> {
        let mut path = component.splitn(3, '.');
        match (path.next()?, path.next()?) {
            ("sources", name) => {
                let inlet = self.sources.get(name)?.inlet.clone();
                Some(Entrance::Source(inlet, path.next().map(str::to_owned)))
            }
            ("sinks", name) => {
                let is_member = |group: &str| {
                    self.spec
                        .groups
                        .get(group)
                        .is_some_and(|it| it.members.iter().any(|it| it == name))
                };
                let mut channels = self.spec.channels.iter();
                let (read, _) =
                    channels.find(|(_, it)| it.consumer == name || is_member(&it.consumer))?;
                Some(Entrance::Channel(self.channels.get(read)?.writer()))
            }
            _ => None,
        }
    }
}
