//! The running graph. Sockets, channels and positions belong to it and outlive any version of a
//! pipeline; a reload prepares what can fail, swaps, and retires the old parts in the background.

mod access;
mod apply;
mod consumers;
mod inspect;
mod prepare;
mod retire;
mod stakes;
mod stop;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

pub use access::Entrance;
use flowctl_channel::Label;
use flowctl_config::{Pipeline, SourceSpec};
pub use prepare::Depth;
use retire::Retired;
use tokio::sync::Mutex;

use crate::dead_letter;
use crate::delivery::{Consumer, Outflow, Surroundings};
use crate::plan::Pipelines;
use crate::source::{Inlet, RunningReader, Sockets};

pub struct Graph {
    surroundings: Surroundings,
    /// `run --once`: sources that have no end are not started.
    once: bool,
    pipelines: BTreeMap<String, RunningPipeline>,
    /// Channels that no pipeline names, oldest first.
    retired: Vec<Retired>,
    sockets: Sockets,
    /// For the tasks that see retired channels out.
    this: Weak<Mutex<Graph>>,
}

struct RunningPipeline {
    spec: Arc<Pipeline>,
    /// Restored from the last good copy, and not started.
    dormant: bool,
    sources: BTreeMap<String, RunningSource>,
    /// With the dead letters, under [`dead_letter::CHANNEL_NAME`].
    channels: BTreeMap<String, Outflow>,
    /// Sinks and groups.
    consumers: BTreeMap<String, Consumer>,
}

struct RunningSource {
    /// The parts that run, which an edit that left them alone did not replace.
    spec: SourceSpec,
    inlet: Arc<Inlet>,
    reader: Option<RunningReader>,
}

impl Graph {
    /// A graph in which nothing runs, and no pipeline has claimed a stored channel yet.
    pub fn new(surroundings: Surroundings, once: bool) -> Arc<Mutex<Self>> {
        let stored = surroundings.store.channels().into_iter();
        let retired = stored
            .map(|channel| Retired::new(Outflow::new(channel, &surroundings), None))
            .collect();
        Arc::new_cyclic(|this| {
            let (pipelines, sockets) = Default::default();
            Mutex::new(Self { surroundings, once, pipelines, retired, sockets, this: this.clone() })
        })
    }

    /// Takes up the pipelines of the last run without starting them, so that an edit made while
    /// the runner was stopped is a reload like any other.
    pub async fn restore(&mut self, previous: Pipelines) -> flowctl_channel::Result<()> {
        // Dead letters are on disk only if there ever were some, and a draining sink may need them.
        let stored = self.retired.iter().map(|retired| retired.outflow.channel.label().pipeline);
        for pipeline in stored.collect::<BTreeSet<_>>() {
            let label = label(&pipeline, dead_letter::CHANNEL_NAME);
            if self.find_retired(std::slice::from_ref(&label)).is_none() {
                let max_bytes =
                    previous.get(&pipeline).map_or(0, |spec| spec.dead_letters.max_bytes);
                self.create_channel(label, prepare::dead_letter_options(max_bytes)).await?;
            }
        }
        for (name, spec) in previous {
            let mut channels = BTreeMap::new();
            for channel in channel_names(&spec) {
                let outflow = self.find_retired(&[label(&name, channel)]);
                channels.extend(outflow.map(|outflow| (channel.to_owned(), self.revive(outflow))));
            }
            let consumers = consumers::build(&spec, None, BTreeMap::new());
            let sources = BTreeMap::new();
            self.pipelines.insert(
                name,
                RunningPipeline { spec, dormant: true, sources, channels, consumers },
            );
        }
        Ok(())
    }

    pub fn specs(&self) -> Pipelines {
        self.pipelines.iter().map(|(name, running)| (name.clone(), running.spec.clone())).collect()
    }

    /// Every channel, named by a pipeline or not.
    pub fn outflows(&self) -> impl Iterator<Item = &Outflow> {
        let named = self.pipelines.values().flat_map(|running| running.channels.values());
        named.chain(self.retired.iter().map(|retired| &retired.outflow))
    }
}

/// The channels of a pipeline, its dead letters among them.
fn channel_names(spec: &Pipeline) -> impl Iterator<Item = &str> {
    spec.channels.keys().map(String::as_str).chain([dead_letter::CHANNEL_NAME])
}

fn label(pipeline: &str, name: &str) -> Label {
    Label { pipeline: pipeline.to_owned(), name: name.to_owned() }
}

/// The labels that a component's state may be stored under, most likely first.
fn former_labels(pipelines: [Option<&str>; 3], names: [Option<&str>; 3]) -> Vec<Label> {
    let names = || names.iter().flatten();
    pipelines
        .iter()
        .flatten()
        .flat_map(|pipeline| names().map(|name| label(pipeline, name)))
        .collect()
}
