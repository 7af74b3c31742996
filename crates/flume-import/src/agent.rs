//! Wires one agent's components into a pipeline.

use std::collections::{HashMap, HashSet};

use crate::components::{self, Role};
use crate::names::Names;
use crate::part::{Fork, GAP, Part};
use crate::report::{Note, Topic};
use crate::settings::Settings;
use crate::text::Scope;
use crate::yaml::Map;
use crate::{groups, selectors};

/// Our name for each of the agent's channels, by Flume's.
pub type Channels = HashMap<String, String>;

pub struct Listed<'a> {
    pub flume_name: String,
    pub name: String,
    pub part: Part<'a>,
}

/// Returns the pipeline file and the report.
pub fn convert(agent: &str, name: &str, settings: Settings, scope: &Scope) -> (String, Vec<Note>) {
    let mut top = Part::new(scope, format!("agent {agent}"), name.to_owned(), settings);
    top.unneeded(&["configfilters", "configfilters.*"], "their values become references");
    let (mut source_names, mut sink_names) = (Names::default(), Names::default());
    let sources = listed(&mut top, "sources", "source", &mut source_names);
    let mut channels = listed(&mut top, "channels", "channel", &mut Names::default());
    let mut sinks = listed(&mut top, "sinks", "sink", &mut sink_names);
    let declared = listed(&mut top, "sinkgroups", "group", &mut sink_names);
    let known: Channels =
        channels.iter().map(|it| (it.flume_name.clone(), it.name.clone())).collect();
    if known.is_empty() {
        top.gap("`channels` names no channel that has settings, and Flume needs one too");
    }

    let mut report = Vec::new();
    let mut fed = HashSet::new();
    let mut source_section = Map::default();
    for source in sources {
        let written = convert_source(source, &known, &mut fed, &mut source_names, &mut report);
        written.into_iter().for_each(|(name, source)| source_section.set(&name, source));
    }
    sinks.iter_mut().for_each(|sink| components::convert(Role::Sink, &mut sink.part));
    let (groups, drained) = groups::wire(&mut top, declared, &mut sinks, &known, &mut sink_names);
    for Listed { name, part, .. } in &mut channels {
        components::convert(Role::Channel, part);
        for (others, lack) in [(&fed, "no source sends to it"), (&drained, "no sink drains it")] {
            if part.is_converted() && !others.contains(name) {
                part.gap(format!("{lack}; add one, or remove the channel"));
            }
        }
    }

    let mut section = |all: Vec<Listed>| {
        all.into_iter()
            .fold(Map::default(), |map, it| map.with(&it.name, it.part.finish(&mut report)))
    };
    top.set("sources", source_section);
    top.set("channels", section(channels));
    top.set("sinks", section(sinks));
    top.set_if("sink_groups", (!groups.is_empty()).then(|| section(groups)));
    report.extend(std::mem::take(&mut top.settings).into_ignored(scope));
    let mut file = top.finish(&mut report);
    let mut heading = vec![format!("Imported from the Flume agent `{agent}`.")];
    if report.iter().any(|note| note.topic == Topic::Gap) {
        heading
            .push(format!("A draft: `flowctl validate` rejects it until each {GAP} is settled."));
    }
    file.comments.splice(..0, heading);
    (file.document(), report)
}

/// The components that the list under `key` names.
fn listed<'a>(top: &mut Part<'a>, key: &str, noun: &str, names: &mut Names) -> Vec<Listed<'a>> {
    let mut all = Vec::new();
    for flume_name in top.words(key) {
        let name = names.claim(&flume_name);
        let mut part =
            top.child(&format!("{key}.{flume_name}"), format!("{noun} {flume_name}"), &name);
        if part.settings.iter().next().is_none() {
            top.note(Topic::Ignored, format!("the {noun} `{flume_name}` has no settings"));
            continue;
        }
        if name != flume_name {
            part.differs(format!("`{flume_name}` is named `{name}` here"));
        }
        all.push(Listed { flume_name, name, part });
    }
    all
}

fn convert_source(
    Listed { flume_name, name, mut part }: Listed,
    channels: &Channels,
    fed: &mut HashSet<String>,
    names: &mut Names,
    report: &mut Vec<Note>,
) -> Vec<(String, Map)> {
    components::convert(Role::Source, &mut part);
    let mut later = Vec::new();
    let mut interceptors = Vec::new();
    for step in part.words("interceptors") {
        let subject = format!("interceptor {step} of {flume_name}");
        let mut step = part.child(&format!("interceptors.{step}"), subject, &step);
        components::convert(Role::Interceptor, &mut step);
        let followers = std::mem::take(&mut step.extras.followers);
        interceptors.push(step.finish(&mut later));
        interceptors.extend(followers);
    }
    part.dismiss(Topic::Ignored, &["interceptors.*"], "`interceptors` does not list it");
    let selector = part.child("selector", format!("selector of {flume_name}"), "selector");
    let routing = selectors::convert(&mut part, selector, channels, fed, &mut later);

    let mut forks = std::mem::take(&mut part.extras.forks);
    if forks.is_empty() {
        forks.push(Fork {
            suffix: String::new(),
            settings: Map::default(),
            headers: Map::default(),
        });
    }
    let is_alone = forks.len() == 1;
    let mut shared = part.finish(report);
    report.append(&mut later);
    let assemble = |Fork { suffix, settings, headers }| {
        let mut source = shared.clone();
        shared.comments.clear();
        source.entries.splice(1..1, settings.entries);
        let label = (!headers.entries.is_empty())
            .then(|| Map::default().with("type", "static").with("headers", headers));
        let steps: Vec<_> = label.into_iter().chain(interceptors.clone()).collect();
        if !steps.is_empty() {
            source.set("interceptors", steps);
        }
        source.entries.extend(routing.entries.clone());
        (if is_alone { name.clone() } else { names.claim(&format!("{name}-{suffix}")) }, source)
    };
    forks.into_iter().map(assemble).collect()
}
