//! The first step of a reload: all that can fail, with nothing that runs disturbed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use flowctl_channel::{ChannelOptions, Label};
use flowctl_config::{ChannelKind, Diagnostic, Pipeline};
use flowctl_plugin::Input;
use tokio::time::timeout;

use super::{Graph, channel_names, former_labels, label};
use crate::delivery::Outflow;
use crate::files::Wanted;
use crate::plan::{Action, Kind, PipelineChange, Pipelines, Plan};
use crate::source::{Bound, SocketKey};

/// How long a channel's directory may take to answer.
const DIRECTORY_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Tries the ports, and creates nothing.
    Preview,
    Full,
}

/// A plan, and all that applying it needs.
pub struct Prepared {
    pub plan: Plan,
    pub(super) wanted: Pipelines,
    pub(super) resources: Resources,
}

#[derive(Default)]
pub(super) struct Resources {
    pub listeners: BTreeMap<SocketKey, Bound>,
    /// By pipeline and name, for each pipeline that is touched.
    pub channels: BTreeMap<String, BTreeMap<String, Outflow>>,
}

impl Graph {
    /// Holds back each pipeline that cannot be prepared, and prepares the rest.
    pub async fn prepare(&mut self, mut wanted: Wanted, depth: Depth) -> Prepared {
        let mut resources = Resources::default();
        'plan: loop {
            let mut plan = wanted.plan();
            resources.channels.clear();
            for change in &plan.pipelines {
                let Some(spec) = wanted.pipelines.get(&change.name).cloned() else { continue };
                if self.is_touched(change, &spec)
                    && let Err(reason) =
                        self.prepare_one(change, &spec, depth, &mut resources).await
                {
                    wanted.reject(&change.name, reason);
                    continue 'plan;
                }
            }
            self.add_stakes(&mut plan, &wanted.pipelines);
            return Prepared { plan, wanted: wanted.pipelines, resources };
        }
    }

    pub(super) fn is_touched(&self, change: &PipelineChange, spec: &Arc<Pipeline>) -> bool {
        let running = self.pipelines.get(&change.name);
        running.is_none_or(|running| running.dormant || !Arc::ptr_eq(&running.spec, spec))
    }

    async fn prepare_one(
        &mut self,
        change: &PipelineChange,
        spec: &Pipeline,
        depth: Depth,
        resources: &mut Resources,
    ) -> Result<(), Diagnostic> {
        let refuse =
            |key: &[&str], cause: String| Diagnostic::at(spec, key, (spec.redactor)(&cause));
        for name in channel_names(spec).filter(|_| depth == Depth::Full) {
            let opened = timeout(DIRECTORY_DEADLINE, self.open_channel(change, spec, name)).await;
            let opened = opened.map_or_else(
                |_| Err("the directory does not answer".to_owned()),
                |it| it.map_err(|error| error.to_string()),
            );
            let outflow =
                opened.map_err(|cause| refuse(&["channels", name, "directory"], cause))?;
            resources
                .channels
                .entry(change.name.clone())
                .or_default()
                .insert(name.to_owned(), outflow);
        }
        // Ports come last, since a bound one takes in senders whether or not the edit applies.
        for (name, source) in spec.sources.iter().filter(|_| !self.once) {
            let Input::Listener(listener) = &source.input else { continue };
            let key = SocketKey::of(listener);
            // A trial socket beside our own would take its senders away.
            if depth == Depth::Preview && self.sockets.has_port_of(key) {
                continue;
            }
            if let Entry::Vacant(slot) = resources.listeners.entry(key) {
                slot.insert(self.sockets.prepare(key).map_err(|error| {
                    refuse(&["sources", name, "listen"], format!("cannot listen here: {error}"))
                })?);
            }
        }
        Ok(())
    }

    async fn open_channel(
        &mut self,
        change: &PipelineChange,
        spec: &Pipeline,
        name: &str,
    ) -> flowctl_channel::Result<Outflow> {
        let options = channel_options(spec, name);
        if let Some(outflow) = self.predecessor(change, spec, name) {
            if outflow.channel.options().directory != options.directory {
                outflow.channel.prepare(&options).await?;
            }
            return Ok(outflow);
        }
        self.create_channel(label(&change.name, name), ChannelOptions { consumer: None, ..options })
            .await
    }

    /// A new channel starts out retired, so that it is deleted again if no edit takes it up.
    pub(super) async fn create_channel(
        &mut self,
        label: Label,
        options: ChannelOptions,
    ) -> flowctl_channel::Result<Outflow> {
        let channel = self.surroundings.store.create_channel(label, options).await?;
        let outflow = Outflow::new(channel, &self.surroundings);
        self.retire(outflow.clone(), None);
        Ok(outflow)
    }

    /// The channel whose backlog the one called `name` carries on: a running one, else a stored one.
    pub(super) fn predecessor(
        &self,
        change: &PipelineChange,
        spec: &Pipeline,
        name: &str,
    ) -> Option<Outflow> {
        let planned = change.of(Kind::Channel, name);
        let old_name = planned.map_or(name, |planned| planned.old_name());
        let running =
            self.pipelines.get(change.old_name()).and_then(|old| old.channels.get(old_name));
        running
            .filter(|_| planned.is_none_or(|planned| planned.action != Action::Added))
            .cloned()
            .or_else(|| {
                let declared =
                    spec.channels.get(name).and_then(|channel| channel.renamed_from.as_deref());
                let pipelines = [
                    Some(&*change.name),
                    change.renamed_from.as_deref(),
                    spec.renamed_from.as_deref(),
                ];
                self.find_retired(&former_labels(pipelines, [Some(name), Some(old_name), declared]))
            })
    }
}

pub(super) fn channel_options(spec: &Pipeline, name: &str) -> ChannelOptions {
    match spec.channels.get(name) {
        Some(channel) => ChannelOptions {
            durable: channel.kind == ChannelKind::File,
            max_bytes: channel.max_bytes,
            directory: channel.directory.clone(),
            consumer: Some(channel.consumer.clone()),
        },
        None => dead_letter_options(spec.dead_letters.max_bytes),
    }
}

pub(super) fn dead_letter_options(max_bytes: u64) -> ChannelOptions {
    ChannelOptions { durable: true, max_bytes, directory: None, consumer: None }
}
