//! A pipeline as far as its parts could be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_plugin::{Input, Interceptor, KeyPath, Output, Plugin};

use crate::document::{Content, Node};
use crate::reader::{Part, Reader};
use crate::report::{Finding, child};
use crate::schema::{Form, Grammar, Kind};
use crate::spec::*;
use crate::{InterceptorSpec, SelectorSpec, names};

const SECTIONS: [&str; 5] = ["sources", "channels", "sinks", "sink_groups", "dead_letters"];

pub struct Draft {
    pub top_level: Part<TopLevel>,
    pub dead_letters: Part<u64>,
    pub sources: Section<SourceDraft>,
    pub channels: Section<Wired<Channel, ChannelWiring>>,
    pub sinks: Section<Wired<Output, ConsumerWiring>>,
    pub groups: Section<Wired<Group, ConsumerWiring>>,
}

/// The components of one kind.
pub struct Section<T> {
    pub named: BTreeMap<String, T>,
    /// False if a mistake may have hidden some.
    pub is_whole: bool,
}

/// A component's own settings, and those that tie it to others.
pub struct Wired<Built, Wiring> {
    pub own: Part<Built>,
    pub wiring: Part<Wiring>,
}

pub struct SourceDraft {
    pub source: Wired<Input, SourceWiring>,
    pub interceptors: Vec<Part<Arc<dyn Interceptor>>>,
    pub selector: Part<Selector>,
}

/// The way from a source to its channels.
#[derive(Clone)]
pub struct Routing {
    pub interceptors: Vec<InterceptorSpec>,
    pub selector: SelectorSpec,
}

impl SourceDraft {
    /// `None` if any of it is wrong or lacks the value of a reference.
    pub fn routing(&self) -> Option<Routing> {
        let interceptors = self.interceptors.iter().map(|part| {
            let interceptor = part.sound()?.clone();
            Some(InterceptorSpec { kind: part.kind, settings: part.settings.clone(), interceptor })
        });
        let Selector { rule, optional } = self.selector.sound()?;
        let settings = self.selector.settings.clone();
        let selector = SelectorSpec { settings, rule: rule.clone(), optional: optional.clone() };
        Some(Routing { interceptors: interceptors.collect::<Option<_>>()?, selector })
    }
}

pub struct Drafter<'a, 'b> {
    pub grammar: &'a Grammar,
    pub reader: &'a mut Reader<'b>,
}

impl Drafter<'_, '_> {
    pub fn draft(&mut self, root: &Node) -> Draft {
        let grammar = self.grammar;
        let own = root.select(|key| !SECTIONS.contains(&key) && !key.starts_with("x-"));
        let top_level = self.reader.read(&grammar.top_level, &own, &[], &SECTIONS);
        let dead_letters = root.get("dead_letters").cloned().unwrap_or_default();
        let key = child(&[], "dead_letters");
        let top = (root, &top_level);
        Draft {
            dead_letters: self.reader.read(&grammar.dead_letters, &dead_letters, &key, &[]),
            sources: self.section(top, "sources", Self::source),
            channels: self.section(top, "channels", |this, node, key| {
                this.wired(&grammar.channels, &grammar.channel_wiring, node, key, &[])
            }),
            sinks: self.section(top, "sinks", |this, node, key| {
                this.wired(&grammar.sinks, &grammar.consumer_wiring, node, key, &[])
            }),
            groups: self.section(top, "sink_groups", |this, node, key| {
                this.wired(&grammar.groups, &grammar.consumer_wiring, node, key, &[])
            }),
            top_level,
        }
    }

    fn section<T>(
        &mut self,
        (root, top_level): (&Node, &Part<TopLevel>),
        title: &str,
        mut read: impl FnMut(&mut Self, &Node, &[String]) -> T,
    ) -> Section<T> {
        let key = child(&[], title);
        let mut section =
            Section { named: BTreeMap::new(), is_whole: !top_level.doubts.cover(&key) };
        let mistake = match root.get(title).map(|node| &node.content) {
            Some(Content::Map(entries)) if !entries.is_empty() => {
                for (name, node) in entries {
                    let key = child(&key, name);
                    if !names::is_valid(name) {
                        let finding = Finding::at_key(&key, format!("`{name}` cannot be a name"));
                        self.reader.report.add(finding.help(names::NAME_RULE));
                    }
                    section.named.insert(name.clone(), read(self, node, &key));
                }
                return section;
            }
            Some(Content::List(_) | Content::Scalar { .. }) => {
                Finding::at_key(&key, format!("expected a map of {title} by name"))
                    .help("give each a name, such as `main: {type: ...}`")
            }
            _ if title == "sink_groups" || !section.is_whole => return section,
            _ => Finding::at_key(&key, format!("the pipeline has no `{title}`"))
                .help("a pipeline needs at least one source, one channel and one sink"),
        };
        self.reader.report.add(mistake);
        Section { is_whole: false, ..section }
    }

    /// `nested` are the keys that hold components of their own.
    fn wired<Built, Wiring>(
        &mut self,
        kind: &Kind<Built>,
        form: &Form<Wiring>,
        node: &Node,
        key: &[String],
        nested: &[&str],
    ) -> Wired<Built, Wiring> {
        let keys: Vec<_> = form.shape().keys().collect();
        let own = self.reader.component(kind, node, key, &[&keys, nested].concat());
        let wiring = match node.content {
            Content::Scalar { .. } | Content::List(_) => Part::unreadable(key),
            _ => self.reader.read(form, &node.select(|key| keys.contains(&key)), key, &[]),
        };
        Wired { own, wiring }
    }

    fn source(&mut self, node: &Node, key: &[String]) -> SourceDraft {
        let grammar = self.grammar;
        let nested = ["interceptors", "selector"];
        let source = self.wired(&grammar.sources, &grammar.source_wiring, node, key, &nested);
        let interceptors = self.interceptors(node.get("interceptors"), child(key, "interceptors"));
        let selector = self.selector(node, &source);
        SourceDraft { source, interceptors, selector }
    }

    fn interceptors(
        &mut self,
        list: Option<&Node>,
        key: KeyPath,
    ) -> Vec<Part<Arc<dyn Interceptor>>> {
        match list.map(|node| &node.content) {
            None | Some(Content::Nothing) => Vec::new(),
            Some(Content::List(items)) => (items.iter().enumerate())
                .map(|(index, item)| {
                    self.reader.component(
                        &self.grammar.interceptors,
                        item,
                        &child(&key, index),
                        &[],
                    )
                })
                .collect(),
            Some(_) => {
                let finding = Finding::at_key(&key, "expected a list of interceptors");
                self.reader.report.add(finding.help("write a list: `[{type: ...}]`"));
                vec![Part::unreadable(&key)]
            }
        }
    }

    fn selector(&mut self, node: &Node, source: &Wired<Input, SourceWiring>) -> Part<Selector> {
        let key = &source.own.key;
        let (short_key, long_key) = (child(key, "channels"), child(key, "selector"));
        let short = source.wiring.built.as_ref().and_then(|wiring| wiring.channels.as_ref());
        let is_doubted = |name| {
            let name = child(&[], name);
            source.own.doubts.cover(&name) || source.wiring.doubts.touch(&name)
        };
        let mistake = match (short, node.get("selector")) {
            (None, Some(long)) => {
                return self.reader.component(&self.grammar.selectors, long, &long_key, &[]);
            }
            (Some(_), Some(_)) => {
                Finding::at_key(&long_key, "the source has both `channels` and `selector`")
                    .related(&short_key)
                    .help("remove one; `channels` is short for a `replicating` selector")
            }
            (Some(_), None) if !source.wiring.doubts.touch(&child(&[], "channels")) => {
                let form = &self.grammar.selectors.forms[Replicating::TYPE];
                let short = node.select(|key| key == "channels");
                return self.reader.read(form, &short, key, &[]).typed(Replicating::TYPE);
            }
            _ if is_doubted("channels") || is_doubted("selector") => return Part::unreadable(key),
            _ => Finding::at_key(key, "the source sends its events to no channel")
                .help("add `channels: [NAME]`, or a `selector`"),
        };
        self.reader.report.add(mistake);
        Part::unreadable(key)
    }
}
