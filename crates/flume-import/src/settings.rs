//! The properties that nothing has taken yet.

use std::collections::{BTreeMap, HashSet};

use crate::properties::Property;
use crate::report::{Note, Topic};
use crate::text::{Scope, names_a_secret};

const LISTS: [&str; 5] = ["sources", "channels", "sinks", "sinkgroups", "configfilters"];

/// By what is left of each key, below the agent or component that holds them.
#[derive(Default)]
pub struct Settings(BTreeMap<String, Property>);

impl Settings {
    /// As in Flume, the last of a repeated key wins and an empty value is no value.
    pub fn new(properties: Vec<Property>) -> (Self, Vec<Note>) {
        let mut by_key = BTreeMap::new();
        let mut notes = Vec::new();
        for property in properties {
            let line = property.line;
            if let Some(earlier) = by_key.insert(property.key.clone(), property) {
                notes.push(ignored(&earlier, &format!("is given again on line {line}")));
            }
        }
        let empty = by_key.extract_if(.., |_, it| it.value.is_empty());
        notes.extend(empty.map(|(_, it)| ignored(&it, "has no value")));
        (Self(by_key), notes)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Property)> {
        self.0.iter()
    }

    /// Those that list a component, in the file's order.
    pub fn agents(&self) -> Vec<String> {
        let keys = self.keys_under("");
        let split = keys.iter().filter_map(|key| key.split_once('.'));
        distinct(split.filter(|(_, rest)| LISTS[..3].contains(rest)).map(|(agent, _)| agent))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn take(&mut self, key: &str) -> Option<Property> {
        self.0.remove(key)
    }

    /// The keys that start with `prefix`, in the file's order.
    pub fn keys_under(&self, prefix: &str) -> Vec<String> {
        let from = self.0.range(prefix.to_owned()..);
        let mut found: Vec<_> = from.take_while(|(key, _)| key.starts_with(prefix)).collect();
        found.sort_by_key(|(_, property)| property.line);
        found.into_iter().map(|(key, _)| key.clone()).collect()
    }

    /// Takes every `name.rest`, as `rest`.
    pub fn take_under(&mut self, name: &str) -> Self {
        let taken = self.0.extract_if(format!("{name}.")..format!("{name}/"), |_, _| true);
        Self(taken.map(|(key, it)| (key[name.len() + 1..].to_owned(), it)).collect())
    }

    /// Reports what is left, which Flume does not read either.
    pub fn into_ignored(self, scope: &Scope) -> Vec<Note> {
        let mut left: Vec<_> = self.0.into_values().collect();
        left.sort_by_key(|property| property.line);
        let note = |it: &Property| match scope.was_used(&it.key) {
            true => Note::new(Topic::Carried, line(it), format!("`{}`, where it is used", it.key)),
            false => ignored(it, "belongs to no listed component"),
        };
        left.iter().map(note).collect()
    }
}

fn line(property: &Property) -> String {
    format!("line {}", property.line)
}

/// A line that lacks its `=` is all key, and other text may be the second half of a password.
fn ignored(property: &Property, why: &str) -> Note {
    let Property { key, value, .. } = property;
    let text = match key.split('.').nth(1).is_some_and(|kind| LISTS.contains(&kind)) {
        true if value.is_empty() && names_a_secret(key) => format!("this key {why}"),
        true => format!("`{key}` {why}"),
        false => "this is not a setting of an agent".to_owned(),
    };
    Note::new(Topic::Ignored, line(property), text)
}

/// Each once, in order.
pub fn distinct<'a>(all: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut seen = HashSet::new();
    all.into_iter().filter(|it| seen.insert(*it)).map(str::to_owned).collect()
}
