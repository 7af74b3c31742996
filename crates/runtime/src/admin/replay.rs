//! Putting dead letters back where they failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_channel::{Channel, Label};
use flowctl_event::{Batch, Column};
use tokio::sync::Mutex;

use super::transfer::{Fate, Sorted, Transfer};
use super::{Admin, Replies, Selection, Tally, inspect};
use crate::Error;
use crate::dead_letter::{self, COMPONENT_HEADER, REASON_HEADER, TIME_HEADER};
use crate::graph::{Entrance, Graph};

/// Holds `--to` while a letter waits for the next start.
const DESTINATION_HEADER: &str = "dead_letter.replay_to";

pub(super) struct Replay {
    to: Option<String>,
    way: Way,
}

enum Way {
    Through(Arc<Mutex<Graph>>),
    /// With no runner there is no pipeline to meet, so the letters wait in this channel.
    Deferred(Channel),
}

impl Admin {
    pub(super) async fn replay(
        &self,
        pipeline: &str,
        selection: Selection,
        to: Option<String>,
        replies: &Replies,
    ) -> Result<Tally, Error> {
        let Some(from) = &self.dead_letters(pipeline)? else { return Ok(Tally::default()) };
        let (upto, 1..) = inspect::count(from, &selection, replies).await? else {
            return Ok(Tally::default());
        };
        let way = match &self.graph {
            Some(graph) => {
                graph.lock().await.check_replay(pipeline, to.as_deref())?;
                Way::Through(graph.clone())
            }
            None => {
                let name = dead_letter::DEFERRED_CHANNEL_NAME.to_owned();
                let label = Label { pipeline: pipeline.to_owned(), name };
                Way::Deferred(match self.labelled(&label) {
                    Some(channel) => channel,
                    None => self.create(label).await?,
                })
            }
        };
        let (fate, selection) = (Fate::Replay(Replay { to, way }), &selection);
        let tally = self.transfer(Transfer { from, selection, upto, fate, replies }).await?;
        Ok(Tally { is_deferred: self.graph.is_none(), ..tally })
    }

    /// Starts the replays that wait for one of the `running` pipelines.
    pub fn resume_replays(self: &Arc<Self>, is_running: impl Fn(&str) -> bool) {
        let Some(graph) = &self.graph else { return };
        for from in self.store.channels() {
            let Label { pipeline, name } = from.label();
            let is_due = name == dead_letter::DEFERRED_CHANNEL_NAME && is_running(&pipeline);
            if !is_due || from.stats().queued == 0 || self.busy.lock().contains(&from.id()) {
                continue;
            }
            let (admin, way) = (self.clone(), Way::Through(graph.clone()));
            self.deferred.spawn(async move {
                let (selection, replies) = &Default::default();
                let (fate, (upto, _)) = (Fate::Replay(Replay { to: None, way }), from.backlog());
                match admin.transfer(Transfer { from: &from, selection, upto, fate, replies }).await
                {
                    Ok(tally) => tracing::info!("{pipeline}: {}", tally.describe_replay()),
                    Err(error) => tracing::warn!("{pipeline}: the replay of dead letters {error}"),
                }
            });
        }
    }
}

impl Tally {
    pub fn describe_replay(&self) -> String {
        let Self { done, failed_again, homeless, is_deferred } = *self;
        if is_deferred {
            return format!("{done} dead letters will be replayed when the runner next starts");
        }
        let mut text = format!("replayed {done} dead letters");
        if failed_again > 0 {
            text += &format!("; {failed_again} failed again");
        }
        if homeless > 0 {
            text +=
                &format!("; {homeless} stay, since their component is gone: name one with --to");
        }
        text
    }
}

impl Replay {
    pub async fn sort(
        &self,
        letters: &Batch,
        from: &Channel,
        sorted: &mut Sorted,
    ) -> Result<(), Error> {
        let mut letters = letters.clone();
        if let Some(to) = &self.to {
            letters.set_header(DESTINATION_HEADER, Column::constant(to.clone()));
        }
        let graph = match &self.way {
            Way::Through(graph) => graph,
            Way::Deferred(channel) => {
                sorted.parts.push((channel.clone(), letters));
                return Ok(());
            }
        };
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        for row in 0..letters.len() {
            let header = |name| str::from_utf8(letters.header(name)?.get(row)?).ok();
            let key = (header(DESTINATION_HEADER), header(COMPONENT_HEADER).unwrap_or_default());
            groups.entry(key).or_default().push(row as u32);
        }
        for ((to, component), rows) in groups {
            let mut events = letters.select(&rows);
            events.retain_headers(|name| name != DESTINATION_HEADER);
            let entrance = graph.lock().await.entrance(&from.label().pipeline, component, to)?;
            if !matches!(entrance, Entrance::None(_)) {
                events.retain_headers(|name| {
                    ![REASON_HEADER, COMPONENT_HEADER, TIME_HEADER].contains(&name)
                });
            }
            match entrance {
                Entrance::Source(inlet, stage) => {
                    let rerouted = inlet.reroute(stage.as_deref(), events).await;
                    sorted.parts.extend(rerouted.parts());
                    sorted.rerouted.push(rerouted);
                }
                Entrance::Channel(writer) => {
                    sorted.parts.push((writer.channel.clone(), events));
                    sorted.writers.push(writer);
                }
                Entrance::None(dead_letters) => {
                    sorted.homeless += events.len() as u64;
                    sorted.parts.push((dead_letters.channel.clone(), events));
                    sorted.writers.push(dead_letters);
                }
            }
        }
        Ok(())
    }
}
