//! The second step of a reload: the swap. It cannot fail and never waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_channel::{ChannelOptions, Label};
use flowctl_config::{Pipeline, SourceSpec};
use flowctl_plugin::Input;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, join_all, maybe_done};
use tokio_util::sync::CancellationToken;

use super::prepare::{Prepared, channel_options};
use super::{Graph, RunningPipeline, RunningSource, consumers, former_labels, label};
use crate::dead_letter;
use crate::delivery::Outflow;
use crate::plan::{Action, Kind, PipelineChange, Plan};
use crate::source::{Binding, Inlet, Reading, SocketKey, Wiring};

/// Changes to stored names and options. They are in effect already, and on their way to disk.
#[derive(Default)]
#[must_use]
pub struct Saves(Vec<MaybeDone<BoxFuture<'static, ()>>>);

impl Saves {
    /// The store applies a change when first polled, so changes keep the order of these calls.
    fn begin(&mut self, save: impl Future<Output = flowctl_channel::Result<()>> + Send + 'static) {
        let logged = save.map(|result| result.unwrap_or_else(|error| tracing::warn!("{error}")));
        let mut save = maybe_done(logged.boxed());
        (&mut save).now_or_never();
        self.0.push(save);
    }

    pub(super) fn configure(&mut self, outflow: &Outflow, label: Label, options: ChannelOptions) {
        let channel = outflow.channel.clone();
        if (channel.label(), channel.options()) != (label.clone(), options.clone()) {
            self.begin(async move { channel.configure(label, options).await });
        }
    }

    pub async fn finish(self) {
        join_all(self.0).await;
    }
}

/// A reading source that is due to start, after whatever held its positions has ended.
pub(super) struct Due {
    pub pipeline: String,
    pub source: String,
    pub after: Option<CancellationToken>,
}

impl Graph {
    pub fn apply(&mut self, Prepared { plan, wanted, mut resources }: Prepared) -> (Plan, Saves) {
        let mut saves = Saves::default();
        let mut due = Vec::new();
        for change in &plan.pipelines {
            let spec = wanted.get(&change.name);
            if spec.is_some_and(|spec| !self.is_touched(change, spec)) {
                continue;
            }
            let channels = resources.channels.remove(&change.name).unwrap_or_default();
            let mut old = self.pipelines.remove(change.old_name());
            let mut new = spec.map(|spec| self.with_channels(spec, channels, &mut saves));
            let old_consumers =
                old.as_mut().map(|old| std::mem::take(&mut old.consumers)).unwrap_or_default();
            let mut old_sources =
                old.as_mut().map(|old| std::mem::take(&mut old.sources)).unwrap_or_default();
            if let Some(new) = &mut new {
                new.consumers = consumers::build(&new.spec, Some(change), old_consumers.clone());
                self.swap_sources(change, new, &mut old_sources, &mut due, &mut saves);
            }
            for RunningSource { inlet, .. } in old_sources.into_values() {
                self.surroundings.intakes.release(inlet.intake.clone(), inlet.close());
            }
            for (name, outflow) in old.iter().flat_map(|old| &old.channels) {
                if !new
                    .iter()
                    .flat_map(|new| new.channels.values())
                    .any(|kept| kept.channel == outflow.channel)
                {
                    let consumer = old
                        .as_ref()
                        .and_then(|old| old_consumers.get(&old.spec.channels.get(name)?.consumer));
                    self.retire(outflow.clone(), consumer.cloned());
                }
            }
            self.pipelines.extend(new.map(|new| (change.name.clone(), new)));
            self.relabel_retired(change, &mut saves);
        }
        self.direct_channels();
        self.sockets.assign(&self.bindings(), resources.listeners);
        // Only now is it known which stored positions no source has claimed, and can be adopted.
        due.into_iter().for_each(|due| self.start_reader(due));
        (plan, saves)
    }

    fn with_channels(
        &mut self,
        spec: &Arc<Pipeline>,
        channels: BTreeMap<String, Outflow>,
        saves: &mut Saves,
    ) -> RunningPipeline {
        for (name, outflow) in &channels {
            self.revive(outflow.clone());
            saves.configure(outflow, label(&spec.file.name, name), channel_options(spec, name));
        }
        let (sources, consumers) = Default::default();
        RunningPipeline { spec: spec.clone(), dormant: false, sources, channels, consumers }
    }

    /// Takes from `old` each source that lives on. What is left there is to be removed.
    fn swap_sources(
        &self,
        change: &PipelineChange,
        new: &mut RunningPipeline,
        old: &mut BTreeMap<String, RunningSource>,
        due: &mut Vec<Due>,
        saves: &mut Saves,
    ) {
        for (name, spec) in &new.spec.sources {
            let planned = change.of(Kind::Source, name);
            let old_name = planned.map_or(&**name, |planned| planned.old_name());
            let is_kept = planned.is_some_and(|planned| planned.action == Action::Kept);
            let wiring = |spec: &SourceSpec| {
                let writer = |channel: &str| new.channels[channel].writer();
                Wiring::new(spec, writer(dead_letter::CHANNEL_NAME), writer)
            };
            let mut start_after = |after| {
                due.push(Due { pipeline: change.name.clone(), source: name.clone(), after })
            };

            let lives_on = old.get(old_name).is_some_and(|running| running.spec.kind == spec.kind);
            let running = match lives_on.then(|| old.remove(old_name)).flatten() {
                Some(mut running) => {
                    running.spec = reuse(running.spec, spec, is_kept);
                    running.inlet.rewire(wiring(&running.spec));
                    if !is_kept {
                        start_after(running.reader.take().map(|reader| reader.stop()));
                    }
                    running
                }
                None => {
                    let labels = self.source_labels(change, &new.spec, name);
                    let (intake, released) = self.surroundings.intakes.claim(
                        &labels,
                        label(&change.name, name),
                        spec.kind,
                    );
                    start_after(released);
                    RunningSource {
                        spec: spec.clone(),
                        inlet: Inlet::new(intake, wiring(spec)),
                        reader: None,
                    }
                }
            };
            running.inlet.component.identify(&new.spec, name);
            let (intake, label) = (running.inlet.intake.clone(), label(&change.name, name));
            if intake.label() != label {
                saves.begin(async move { intake.relabel(label).await });
            }
            new.sources.insert(name.clone(), running);
        }
    }

    /// Where the positions of a source that does not run yet may be stored.
    pub(super) fn source_labels(
        &self,
        change: &PipelineChange,
        spec: &Pipeline,
        name: &str,
    ) -> Vec<Label> {
        let planned =
            change.of(Kind::Source, name).and_then(|planned| planned.renamed_from.as_deref());
        let declared = spec.sources.get(name).and_then(|source| source.renamed_from.as_deref());
        let pipelines =
            [change.renamed_from.as_deref(), Some(&*change.name), spec.renamed_from.as_deref()];
        former_labels(pipelines, [planned, Some(name), declared])
    }

    pub(super) fn start_reader(&mut self, Due { pipeline, source, after }: Due) {
        let Some(running) =
            self.pipelines.get_mut(&pipeline).and_then(|it| it.sources.get_mut(&source))
        else {
            return;
        };
        running.inlet.component.count_start();
        if let Input::Reader(source) = &running.spec.input {
            let reading = Reading {
                source: source.clone(),
                inlet: running.inlet.clone(),
                intakes: self.surroundings.intakes.clone(),
                data_dir_id: self.surroundings.store.id(),
                once: self.once,
            };
            running.reader = Some(reading.start(after));
        }
    }

    fn bindings(&self) -> BTreeMap<SocketKey, Binding> {
        let binding = |source: &RunningSource| match &source.spec.input {
            Input::Listener(listener) if !self.once => Some((
                SocketKey::of(listener),
                Binding { inlet: source.inlet.clone(), listener: listener.clone() },
            )),
            _ => None,
        };
        self.pipelines
            .values()
            .flat_map(|running| running.sources.values())
            .filter_map(binding)
            .collect()
    }
}

/// `new`, with the running instance of each part that did not change, since a part may hold state.
fn reuse(mut old: SourceSpec, new: &SourceSpec, keep_input: bool) -> SourceSpec {
    let mut spec = new.clone();
    if keep_input {
        spec.input = old.input;
    }
    for step in &mut spec.interceptors {
        if let Some(index) = old
            .interceptors
            .iter()
            .position(|it| it.settings.fingerprint == step.settings.fingerprint)
        {
            *step = old.interceptors.remove(index);
        }
    }
    spec
}
