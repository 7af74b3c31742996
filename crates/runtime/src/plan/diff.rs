//! The difference between two sets of pipelines, as a pure function.

use std::collections::BTreeMap;

use flowctl_config::{ChannelSpec, Pipeline, Settings, SourceSpec};

use super::{Action, Change, Kind, PipelineChange, Pipelines, SettingChange, settings};

/// What turning `running` into `wanted` keeps, changes, adds and removes.
pub fn diff(running: &Pipelines, wanted: &Pipelines) -> Vec<PipelineChange> {
    let pairs = pair(
        running,
        wanted,
        |new| new.renamed_from.as_ref(),
        |old, new| old.version == new.version,
    );
    let change = |pair: Pair<'_, std::sync::Arc<Pipeline>>| {
        let components = components(pair.old.map(|old| &**old), pair.new.map(|new| &**new));
        PipelineChange {
            name: pair.name.clone(),
            renamed_from: pair.renamed_from.cloned(),
            action: pair.action(components.iter().any(Change::is_change), Action::Updated),
            old_version: pair.old.map(|old| old.version.clone()),
            new_version: pair.new.map(|new| new.version.clone()),
            components,
        }
    };
    pairs.into_iter().map(change).collect()
}

/// Whether two versions of a pipeline would behave alike.
pub fn is_unchanged(old: &Pipeline, new: &Pipeline) -> bool {
    std::ptr::eq(old, new) || !components(Some(old), Some(new)).iter().any(Change::is_change)
}

fn components(old: Option<&Pipeline>, new: Option<&Pipeline>) -> Vec<Change> {
    let same = |old: &Settings, new: &Settings| old.fingerprint == new.fingerprint;

    let sinks =
        pair_in(old, new, |all| &all.sinks, |_| None, |a, b| same(&a.settings, &b.settings));
    let groups =
        pair_in(old, new, |all| &all.groups, |_| None, |a, b| same(&a.settings, &b.settings));
    let consumers: Vec<_> = (sinks
        .iter()
        .map(|pair| pair.change(Kind::Sink, Action::Replaced, |it| &it.settings)))
    .chain(
        groups.iter().map(|pair| pair.change(Kind::SinkGroup, Action::Updated, |it| &it.settings)),
    )
    .collect();

    // A channel that takes another's place before the same consumer carries on its backlog.
    let same_consumer = |old: &ChannelSpec, new: &ChannelSpec| {
        let renamed = |it: &Change| it.name == new.consumer && it.old_name() == old.consumer;
        old.consumer == new.consumer || consumers.iter().any(renamed)
    };
    let channels =
        pair_in(old, new, |all| &all.channels, |it| it.renamed_from.as_ref(), same_consumer);
    let channels = channels.iter().map(|pair| {
        let mut change = pair.change(Kind::Channel, Action::Updated, |it| &it.settings);
        if let Some((old, new)) =
            pair.old.zip(pair.new).filter(|(old, new)| !same_consumer(old, new))
        {
            let [old, new] = [old, new].map(|channel| Some(channel.consumer.clone().into()));
            change.settings.push(SettingChange { key: "read by".to_owned(), old, new });
            change.action = Action::Updated;
        }
        change
    });

    let sources = pair_in(
        old,
        new,
        |all| &all.sources,
        |it| it.renamed_from.as_ref(),
        |a, b| same(&a.settings, &b.settings),
    );
    let mut changes: Vec<_> = sources.iter().flat_map(source_changes).chain(channels).collect();
    changes.extend(consumers);

    let name = String::new();
    let dead_letters = Pair { name: &name, renamed_from: None, old, new };
    changes.push(
        dead_letters.change(Kind::DeadLetters, Action::Updated, |it| &it.dead_letters.settings),
    );
    changes
}

/// A source's reading and its routing change apart from each other.
fn source_changes(pair: &Pair<SourceSpec>) -> Vec<Change> {
    let mut changes = vec![pair.change(Kind::Source, Action::Replaced, |it| &it.settings)];
    if let Some((old, new)) = pair.old.zip(pair.new) {
        let steps = (0..old.interceptors.len().max(new.interceptors.len())).flat_map(|index| {
            let [old, new] =
                [old, new].map(|source| source.interceptors.get(index).map(|it| &it.settings));
            settings::changes(&format!("[{index}]"), old, new)
        });
        let selector =
            settings::changes("", Some(&old.selector.settings), Some(&new.selector.settings));
        for (kind, settings) in [(Kind::Interceptors, steps.collect()), (Kind::Selector, selector)]
        {
            if !Vec::is_empty(&settings) {
                let (name, action) = (pair.name.clone(), Action::Replaced);
                changes.push(Change {
                    kind,
                    name,
                    renamed_from: None,
                    action,
                    settings,
                    stakes: Vec::new(),
                });
            }
        }
    }
    changes
}

/// The two versions of one thing. At least one is there.
struct Pair<'a, T> {
    name: &'a String,
    renamed_from: Option<&'a String>,
    old: Option<&'a T>,
    new: Option<&'a T>,
}

impl<T> Pair<'_, T> {
    fn action(&self, differs: bool, if_so: Action) -> Action {
        match (self.old, self.new) {
            (None, _) => Action::Added,
            (_, None) => Action::Removed,
            _ if differs => if_so,
            _ => Action::Kept,
        }
    }

    fn change(
        &self,
        kind: Kind,
        if_different: Action,
        settings: impl Fn(&T) -> &Settings,
    ) -> Change {
        let compare = |(old, new)| settings::changes("", Some(settings(old)), Some(settings(new)));
        let settings = self.old.zip(self.new).map(compare).unwrap_or_default();
        Change {
            kind,
            name: self.name.clone(),
            renamed_from: self.renamed_from.cloned(),
            action: self.action(!settings.is_empty(), if_different),
            settings,
            stakes: Vec::new(),
        }
    }
}

fn pair_in<'a, T>(
    old: Option<&'a Pipeline>,
    new: Option<&'a Pipeline>,
    part: impl Fn(&'a Pipeline) -> &'a BTreeMap<String, T>,
    renamed_from: impl Fn(&T) -> Option<&String>,
    alike: impl Fn(&T, &T) -> bool,
) -> Vec<Pair<'a, T>> {
    pair(old.into_iter().flat_map(&part), new.into_iter().flat_map(&part), renamed_from, alike)
}

/// Matches new things with old: by name, else by `renamed_from`, else with one that has gone and
/// is `alike`.
fn pair<'a, T>(
    old: impl IntoIterator<Item = (&'a String, &'a T)>,
    new: impl IntoIterator<Item = (&'a String, &'a T)>,
    renamed_from: impl Fn(&T) -> Option<&String>,
    alike: impl Fn(&T, &T) -> bool,
) -> Vec<Pair<'a, T>> {
    let mut gone: BTreeMap<_, _> = old.into_iter().collect();
    let by_name =
        |(name, new)| Pair { name, renamed_from: None, old: gone.remove(name), new: Some(new) };
    let mut pairs: Vec<_> = new.into_iter().map(by_name).collect();

    let mut rename = |is_it: &dyn Fn(&String, &T, &T) -> bool| {
        for pair in pairs.iter_mut().filter(|pair| pair.old.is_none()) {
            let found = pair
                .new
                .and_then(|new| gone.extract_if(.., |name, old| is_it(name, old, new)).next());
            (pair.renamed_from, pair.old) = found.unzip();
        }
    };
    rename(&|name, _, new| renamed_from(new) == Some(name));
    rename(&|_, old, new| alike(old, new));

    pairs.extend(gone.into_iter().map(|(name, old)| Pair {
        name,
        renamed_from: None,
        old: Some(old),
        new: None,
    }));
    pairs
}
