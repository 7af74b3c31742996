//! Checks how a pipeline's components name each other.

use std::collections::{BTreeMap, BTreeSet};

use flowctl_plugin::KeyPath;

use crate::draft::{Draft, Section, Wired};
use crate::reader::Part;
use crate::report::{Finding, Report, child};
use crate::spec::{ConsumerWiring, Selector};
use crate::{SelectorRule, names};

/// Returns each channel's consumer.
pub fn check(draft: &Draft, report: &mut Report) -> BTreeMap<String, String> {
    let mut graph = Graph { draft, report };
    graph.check_feeds();
    let members = graph.check_members();
    let consumers = graph.check_consumers(&members);
    graph.check_renames(&draft.sources, "source", |draft| {
        let wiring = &draft.source.wiring;
        (&wiring.key, wiring.sound().and_then(|wiring| wiring.renamed_from.as_ref()))
    });
    graph.check_renames(&draft.channels, "channel", |Wired { wiring, .. }| {
        (&wiring.key, wiring.sound().and_then(|wiring| wiring.renamed_from.as_ref()))
    });
    consumers
}

/// The components of one kind that others name, each with where it was first named.
struct Named<'a> {
    at: BTreeMap<&'a str, KeyPath>,
    /// False if a mistake may have hidden some, so that being absent here means nothing.
    is_whole: bool,
}

struct Graph<'a, 'b, 'c> {
    draft: &'a Draft,
    report: &'b mut Report<'c>,
}

impl<'a> Graph<'a, '_, '_> {
    /// Finds the component that `name`, written at `key`, stands for.
    fn look_up<T>(
        &mut self,
        section: &'a Section<T>,
        noun: &str,
        name: &str,
        key: &[String],
    ) -> Option<&'a str> {
        let found = section.named.get_key_value(name).map(|(name, _)| name.as_str());
        if found.is_none() && section.is_whole {
            let written = self.report.written(key);
            let known =
                section.named.keys().map(String::as_str).take_while(|_| !self.report.is_full());
            let help = names::suggest(&written, &format!("{noun}s"), known);
            let message = format!("there is no {noun} named `{written}`");
            self.report.add(Finding::at_value(key, message).help(help));
        }
        found
    }

    /// Looks up the names in a list at `place` within `part`, and notes whether all are known.
    fn look_up_list<Built, T>(
        &mut self,
        (section, noun): (&'a Section<T>, &str),
        (part, place): (&Part<Built>, &[String]),
        list: &[String],
        is_whole: &mut bool,
    ) -> Vec<(&'a str, KeyPath)> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        for (index, name) in list.iter().enumerate() {
            let place = child(place, index);
            let key = [&part.key[..], &place].concat();
            if part.doubts.cover(&place) {
                continue;
            }
            if !seen.insert(name) {
                let message = format!("the {noun} `{}` is listed twice", self.report.written(&key));
                self.report.add(Finding::at_value(&key, message));
                continue;
            }
            match self.look_up(section, noun, name, &key) {
                Some(name) => found.push((name, key)),
                None => *is_whole = false,
            }
        }
        found
    }

    fn check_feeds(&mut self) {
        let Draft { sources, channels, .. } = self.draft;
        let mut fed = BTreeSet::new();
        let mut is_whole = sources.is_whole;
        for source in sources.named.values() {
            is_whole &= self.check_selector(&source.selector, &mut fed);
        }
        for (name, channel) in channels.named.iter().filter(|_| is_whole) {
            if !fed.contains(name.as_str()) {
                let message = format!("no source sends to the channel `{name}`");
                let help = "name it in a source's `channels` or `selector`, or remove it";
                self.report.add(Finding::at_key(&channel.own.key, message).help(help));
            }
        }
    }

    /// Adds the selector's channels to `fed`, and says whether those are all.
    fn check_selector(&mut self, part: &Part<Selector>, fed: &mut BTreeSet<&'a str>) -> bool {
        let Some(Selector { rule, optional }) = &part.built else { return false };
        let lists = match rule {
            SelectorRule::Replicating { channels } | SelectorRule::LoadBalance { channels } => {
                vec![(child(&[], "channels"), channels)]
            }
            SelectorRule::Multiplexing { mapping, default, .. } => {
                let mapped =
                    mapping.iter().map(|(value, to)| (vec!["mapping".into(), value.clone()], to));
                mapped.chain(default.iter().map(|to| (child(&[], "default"), to))).collect()
            }
        };
        let channels = (&self.draft.channels, "channel");
        let mut is_whole = part.doubts.is_empty();
        let mut own = BTreeSet::new();
        for (place, list) in lists {
            let found = self.look_up_list(channels, (part, &place), list, &mut is_whole);
            own.extend(found.into_iter().map(|(name, _)| name));
        }
        let place = child(&[], "optional");
        for (name, key) in self.look_up_list(channels, (part, &place), optional, &mut true) {
            if is_whole && !own.contains(name) {
                let written = self.report.written(&key);
                let message = format!("the selector sends nothing to `{written}`");
                let help = "`optional` only marks channels that the selector also names elsewhere";
                self.report.add(Finding::at_value(&key, message).help(help));
            }
            fed.insert(name);
        }
        fed.extend(own);
        is_whole
    }

    fn check_members(&mut self) -> Named<'a> {
        let Draft { sinks, groups, .. } = self.draft;
        let mut members = Named { at: BTreeMap::new(), is_whole: groups.is_whole };
        let place = child(&[], "sinks");
        for (name, Wired { own, .. }) in &groups.named {
            if let Some(sink) = sinks.named.get(name) {
                let message = format!("a sink and a group are both named `{name}`");
                let finding = Finding::at_key(&own.key, message).related(&sink.own.key);
                self.report.add(finding.help("rename one of them"));
            }
            members.is_whole &= own.built.is_some() && !own.doubts.touch(&place);
            let list = own.built.as_ref().map_or(&[][..], |group| &group.members);
            let found =
                self.look_up_list((sinks, "sink"), (own, &place), list, &mut members.is_whole);
            for (member, key) in found {
                if let Some(first) = members.at.insert(member, key.clone()) {
                    let message =
                        format!("the sink `{}` is in two groups", self.report.written(&key));
                    let finding = Finding::at_value(&key, message).related(&first);
                    self.report.add(finding.help("give each group a sink of its own"));
                }
            }
        }
        members
    }

    fn check_consumers(&mut self, members: &Named) -> BTreeMap<String, String> {
        let Draft { channels, sinks, groups, .. } = self.draft;
        let mut read = Named { at: BTreeMap::new(), is_whole: sinks.is_whole && groups.is_whole };
        for (name, sink) in &sinks.named {
            let named = sink.wiring.sound().is_some_and(|wiring| wiring.channel.is_some());
            match members.at.get(name.as_str()) {
                Some(listed) if named => {
                    let message = format!("the sink `{name}` is in a group but names a channel");
                    let finding = Finding::at_value(&child(&sink.own.key, "channel"), message);
                    let help = "remove `channel` here; a group names the channel for its members";
                    self.report.add(finding.related(listed).help(help));
                    read.is_whole = false;
                }
                Some(_) => {}
                None if !named && !members.is_whole => {}
                None => self.check_consumer("sink", sink, &mut read),
            }
        }
        groups.named.values().for_each(|group| self.check_consumer("group", group, &mut read));

        for (name, channel) in channels.named.iter().filter(|_| read.is_whole) {
            if !read.at.contains_key(name.as_str()) {
                let message = format!("no sink delivers from the channel `{name}`");
                let help =
                    format!("add `channel: {name}` to a sink or a group, or remove the channel");
                self.report.add(Finding::at_key(&channel.own.key, message).help(help));
            }
        }
        read.at.into_iter().map(|(channel, key)| (channel.to_owned(), key[1].clone())).collect()
    }

    fn check_consumer<Built>(
        &mut self,
        noun: &str,
        Wired { own, wiring }: &Wired<Built, ConsumerWiring>,
        read: &mut Named<'a>,
    ) {
        let key = child(&own.key, "channel");
        let channel = match wiring.sound().map(|wiring| &wiring.channel) {
            Some(Some(name)) => self.look_up(&self.draft.channels, "channel", name, &key),
            Some(None) if !own.doubts.cover(&child(&[], "channel")) => {
                let finding = Finding::at_key(&own.key, format!("the {noun} has no `channel`"));
                self.report
                    .add(finding.help("add `channel: NAME` to say where its events come from"));
                None
            }
            _ => None,
        };
        read.is_whole &= channel.is_some();
        if let Some(first) = channel.and_then(|channel| read.at.insert(channel, key.clone())) {
            let message = format!("the channel `{}` has two consumers", self.report.written(&key));
            self.report.add(Finding::at_value(&key, message).related(&first).help(
                "to share the events between them, put both in a group under `sink_groups`; to \
                 copy every event to both, give each a channel of its own",
            ));
        }
    }

    fn check_renames<T>(
        &mut self,
        section: &'a Section<T>,
        noun: &str,
        former_name: impl Fn(&'a T) -> (&'a KeyPath, Option<&'a String>),
    ) {
        let mut claimed = BTreeMap::new();
        for (key, former) in section.named.values().map(former_name) {
            let Some(former) = former else { continue };
            let key = child(key, "renamed_from");
            let written = self.report.written(&key);
            let finding = if !names::is_valid(former) {
                Finding::at_value(&key, format!("`{written}` cannot be a name"))
                    .help(names::NAME_RULE)
            } else if section.named.contains_key(former) {
                Finding::at_value(&key, format!("the {noun} `{written}` still exists"))
                    .related(&[key[0].clone(), former.clone()])
                    .help("`renamed_from` takes over the state of a name that is no longer used")
            } else if let Some(first) = claimed.insert(former, key.clone()) {
                Finding::at_value(&key, format!("two {noun}s are renamed from `{written}`"))
                    .related(&first)
                    .help("only one can take over its state")
            } else {
                continue;
            };
            self.report.add(finding);
        }
    }
}
