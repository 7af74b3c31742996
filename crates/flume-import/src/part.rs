//! One component on its way from Flume's keys to ours.

use std::collections::HashSet;
use std::time::Duration;

use crate::properties::Property;
use crate::report::{Note, Topic, list};
use crate::settings::{Settings, distinct};
use crate::text::{Bare, Piece, Scope, Text};
use crate::yaml::{Map, Node};
use crate::{java, names};

/// Marks a gap. No component has such a key or type, so `validate` rejects the file.
pub const GAP: &str = "TODO";
/// Lists multiply, as each of a source's ports gets each of its interceptors.
const MAX_LISTED: usize = 1000;

/// Reading a key takes it, and reports it as carried over. A key that is never taken is a gap.
/// So is a value that cannot be read, and the reader then gets `None` or its default.
pub struct Part<'a> {
    scope: &'a Scope,
    /// Such as `source r1`.
    subject: String,
    /// The words that its variables' names begin with.
    stem: String,
    pub settings: Settings,
    out: Map,
    /// What else it becomes, for a source or an interceptor.
    pub extras: Extras,
    /// Flume's type and ours. Ours is [`GAP`] if there is none.
    types: Option<(String, &'static str)>,
    carried: Vec<String>,
    notes: Vec<Note>,
}

#[derive(Default)]
pub struct Extras {
    /// Makes several sources of one. They share all that was `set`.
    pub forks: Vec<Fork>,
    /// The interceptors that follow this one.
    pub followers: Vec<Map>,
}

pub struct Fork {
    pub suffix: String,
    pub settings: Map,
    pub headers: Map,
}

/// Reading.
impl<'a> Part<'a> {
    pub fn new(scope: &'a Scope, subject: String, stem: String, settings: Settings) -> Self {
        let (out, extras, carried, notes) = Default::default();
        Self { scope, subject, stem, settings, out, extras, types: None, carried, notes }
    }

    /// Hands all keys under `prefix` to a component of their own.
    pub fn child(&mut self, prefix: &str, subject: String, name: &str) -> Self {
        let settings = self.settings.take_under(prefix);
        Self::new(self.scope, subject, format!("{} {name}", self.stem), settings)
    }

    fn take(&mut self, key: &str) -> Option<Property> {
        let property = self.settings.take(key)?;
        self.carried.push(key.to_owned());
        Some(property)
    }

    fn expand(&mut self, key: &str, value: &str, bare: Bare) -> Option<Text> {
        let text = self.scope.expand(value, bare).map_err(|why| self.refuse(key, why)).ok()?;
        for piece in text.pieces() {
            if let Piece::Variable { name, default: None } = piece {
                self.note(Topic::Variable, format!("`${{{name}}}`, which `{key}` refers to"));
            }
        }
        Some(text)
    }

    /// Free text. A ` #note` after it is kept, since Flume ran with it.
    pub fn text(&mut self, key: &str) -> Option<Text> {
        self.free_text(key, Bare::Variable)
    }

    pub fn free_text(&mut self, key: &str, bare: Bare) -> Option<Text> {
        let Property { value, line, lost_backslash, .. } = self.take(key)?;
        if without_note(&value) != value {
            self.differs(format!(
                "line {line}: the `#` and what follows it are kept as part of `{key}`, as Flume \
                 reads them; remove them if they are a comment"
            ));
        }
        if value.trim() != value {
            self.differs(format!(
                "line {line}: `{key}` begins or ends with a no-break or wide space, which is kept, \
                 as Flume reads it"
            ));
        }
        self.warn_of_backslash(key, line, lost_backslash);
        self.expand(key, &value, bare)
    }

    /// A name, an address or a path. A ` #note` after it is dropped, since Flume failed with it.
    pub fn value(&mut self, key: &str) -> Option<Text> {
        let Property { value, line, lost_backslash, .. } = self.take(key)?;
        if without_note(&value) != value {
            self.differs(format!(
                "line {line}: the `#` note after `{key}` is left out; Flume reads it as part of \
                 the value"
            ));
        }
        self.warn_of_backslash(key, line, lost_backslash);
        // Text that was copied from a web page has no-break spaces, which Flume does not trim.
        self.expand(key, without_note(&value).trim(), Bare::Variable)
    }

    fn warn_of_backslash(&mut self, key: &str, line: usize, was_lost: bool) {
        if was_lost {
            self.differs(format!(
                "line {line}: Java drops a single backslash, so `{key}` is imported without it, as \
                 Flume ran it; check that this is what was meant"
            ));
        }
    }

    fn known_now(&mut self, key: &str, text: Option<Text>) -> Option<String> {
        let literal = text?.literal().map(str::to_owned);
        if literal.is_none() {
            self.refuse(key, "holds a variable, but its value is needed to convert it");
        }
        literal
    }

    /// A [`Self::value`] that the conversion depends on.
    pub fn word(&mut self, key: &str) -> Option<String> {
        let value = self.value(key);
        self.known_now(key, value)
    }

    /// Free text in which flowctl substitutes nothing.
    pub fn verbatim(&mut self, key: &str) -> Option<String> {
        let text = self.free_text(key, Bare::Literal);
        self.known_now(key, text)
    }

    /// A word in lower case, less the package of Flume's own classes.
    pub fn choice(&mut self, key: &str, default: &str) -> String {
        short_name(self.word(key).as_deref().unwrap_or(default))
    }

    pub fn words(&mut self, key: &str) -> Vec<String> {
        let mut words = distinct(self.word(key).unwrap_or_default().split_whitespace());
        if words.len() > MAX_LISTED {
            self.refuse(key, &format!("lists more than {MAX_LISTED} names"));
            words.truncate(MAX_LISTED);
        }
        words
    }

    pub fn number(&mut self, key: &str) -> Option<u64> {
        // Flume's negative numbers mean that there is no limit.
        let number = self.word(key)?.parse::<i64>();
        number.map_err(|_| self.refuse(key, "is not a whole number")).ok()?.try_into().ok()
    }

    pub fn millis(&mut self, key: &str, default: u64) -> Duration {
        Duration::from_millis(self.number(key).unwrap_or(default))
    }

    /// As in Flume, all but `true` is false.
    pub fn flag(&mut self, key: &str, default: bool) -> bool {
        let Some(Property { value, line, .. }) = self.take(key) else { return default };
        let text = self.expand(key, without_note(&value), Bare::Variable);
        let Some(word) = self.known_now(key, text) else { return default };
        let is_true = word.eq_ignore_ascii_case("true") && without_note(&value) == value;
        if !is_true && !word.eq_ignore_ascii_case("false") {
            self.differs(format!(
                "line {line}: `{key}` is imported as false, as Flume ran it: only `true`, with no \
                 note after it, is true"
            ));
        }
        is_true
    }

    /// A regular expression, translated. See [`java::regex`] for `groups`.
    pub fn regex(&mut self, key: &str, groups: &[String]) -> Option<String> {
        let pattern = self.verbatim(key)?;
        self.translate_regex(key, &pattern, groups)
    }

    pub fn translate_regex(&mut self, key: &str, regex: &str, groups: &[String]) -> Option<String> {
        let refusal = |what| format!("has {what}; rewrite it, or use `match` or a `script`");
        java::regex(regex, groups).map_err(|what| self.refuse(key, &refusal(what))).ok()
    }

    /// Flume starts a relative path at its working directory, and flowctl at the pipeline file.
    pub fn anchor(&mut self, path: Text) -> Text {
        match path.pieces().first() {
            Some(Piece::Variable { name, default }) => {
                if default.as_ref().is_some_and(|it| !it.starts_with(['/', '$'])) {
                    self.differs(format!("a relative `{name}` starts at this file's folder"));
                }
                path
            }
            Some(Piece::Literal(start)) if start.starts_with('/') => path,
            _ => {
                let folder = self.shared_variable("FLUME_WORKING_DIR", "the folder Flume ran in");
                folder.and("/").join(path)
            }
        }
    }

    /// The first of `keys` that is given, for a setting that was renamed. The rest are dropped.
    pub fn either(&mut self, keys: &[&'static str]) -> &'static str {
        let given = keys.iter().position(|key| self.settings.has(key)).unwrap_or(0);
        self.unneeded(&keys[given + 1..], &format!("`{}` overrides it", keys[given]));
        keys[given]
    }

    /// Makes a gap of each key that is not given.
    pub fn require(&mut self, keys: &[&str]) {
        for key in keys {
            if !self.settings.has(key) {
                self.gap(format!("`{key}` is missing, and Flume needs it too"));
            }
        }
    }
}

/// Writing.
impl Part<'_> {
    /// Says what Flume's `type` was, once it has been read.
    pub fn was(&mut self, flume_type: &str) {
        self.carried.retain(|key| key != "type");
        self.types = Some((flume_type.to_owned(), GAP));
    }

    pub fn becomes(&mut self, our_type: &'static str) {
        self.types.get_or_insert_default().1 = our_type;
        self.set("type", our_type);
    }

    pub fn is_converted(&self) -> bool {
        self.types.as_ref().is_none_or(|(_, ours)| *ours != GAP)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Node>) {
        self.out.set(key, value);
    }

    pub fn set_if(&mut self, key: &str, value: Option<impl Into<Node>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Carries free text over, if it is given.
    pub fn copy(&mut self, from: &str, to: &str) {
        let text = self.text(from);
        self.set_if(to, text);
    }

    /// Carries a boolean over, given its default in Flume and in flowctl.
    pub fn copy_flag(&mut self, (from, default): (&str, bool), (to, ours): (&str, bool)) {
        let flag = self.flag(from, default);
        self.set_if(to, (flag != ours).then_some(flag));
    }

    /// A reference to something that the file does not hold, or that ours should not.
    pub fn variable(&mut self, suffix: &str, meaning: &str) -> Text {
        self.shared_variable(&names::variable(&format!("{} {suffix}", self.stem)), meaning)
    }

    pub fn shared_variable(&mut self, name: &str, meaning: &str) -> Text {
        self.note(Topic::Variable, format!("`${{{name}}}`, {meaning}"));
        Text::variable(name.to_owned())
    }

    pub fn hide_secrets(&mut self, key: &str, text: Text) -> Text {
        let mut count = 0;
        text.without_secrets(|| {
            count += 1;
            self.variable(&format!("secret {count}"), &format!("secret number {count} in `{key}`"))
        })
    }
}

/// Reporting.
impl Part<'_> {
    pub fn note(&mut self, topic: Topic, text: impl Into<String>) {
        self.notes.push(Note::new(topic, &self.subject, text));
    }

    pub fn differs(&mut self, text: impl Into<String>) {
        self.note(Topic::Differs, text);
    }

    pub fn loses(&mut self, text: impl Into<String>) {
        self.note(Topic::Loses, text);
    }

    pub fn gap(&mut self, text: impl Into<String>) {
        self.note(Topic::Gap, text);
    }

    /// Makes a gap of a key that has been read.
    pub fn refuse(&mut self, key: &str, why: &str) {
        self.carried.pop_if(|last| last == key);
        self.gap(format!("`{key}` {why}"));
    }

    /// Takes those of `keys` that are given, and reports them. `a.*` is all under `a.`.
    pub fn dismiss(&mut self, topic: Topic, keys: &[&str], why: &str) {
        let given = |key: &&str| match key.strip_suffix('*') {
            Some(prefix) => self.settings.keys_under(prefix),
            None => Vec::from_iter(self.settings.has(key).then(|| key.to_string())),
        };
        let given: Vec<_> = keys.iter().flat_map(given).collect();
        given.iter().for_each(|key| drop(self.settings.take(key)));
        if !given.is_empty() {
            self.note(topic, format!("{}: {why}", list(&given)));
        }
    }

    pub fn unneeded(&mut self, keys: &[&str], why: &str) {
        self.dismiss(Topic::Unneeded, keys, why);
    }

    /// Makes a gap of the whole component. Its remaining keys are named when it is finished.
    pub fn give_up(&mut self, why: String) {
        self.becomes(GAP);
        self.gap(why);
    }

    /// Adds its notes to `report`, and returns its settings with their comments and gaps.
    pub fn finish(mut self, report: &mut Vec<Note>) -> Map {
        let left = self.settings.keys_under("");
        if self.is_converted() {
            for (key, property) in std::mem::take(&mut self.settings).iter() {
                self.gap(format!("`{key}` on line {} has no counterpart", property.line));
            }
        } else if let Some(gap) = self.notes.iter_mut().find(|note| note.topic == Topic::Gap) {
            let keys = [&self.carried[..], &left].concat();
            gap.text.extend((!keys.is_empty()).then(|| format!(" (its keys: {})", list(&keys))));
        }
        let change = self.types.as_ref().filter(|(flume, _)| !flume.is_empty());
        let change = change.map(|(flume, ours)| format!("`{flume}` as `{ours}`"));
        let keys = (!self.carried.is_empty()).then(|| list(&self.carried));
        let carried = Vec::from_iter(change.into_iter().chain(keys)).join(", with ");
        if self.is_converted() && !carried.is_empty() {
            self.note(Topic::Carried, carried);
        }

        let mut seen = HashSet::new();
        self.notes.retain(|note| seen.insert(note.text.clone()));
        let on = |topic| self.notes.iter().filter(move |it| it.topic == topic).map(|it| &it.text);
        self.out.comments.extend(on(Topic::Differs).map(|text| format!("Note: {text}.")));
        self.out.comments.extend(on(Topic::Variable).map(|text| format!("Set {text}.")));
        self.out.comments.extend(on(Topic::Gap).map(|text| format!("{GAP}: {text}.")));
        if self.is_converted() && on(Topic::Gap).next().is_some() {
            self.out.set(GAP, "settle what the comment above says, then delete this line");
        }
        report.append(&mut self.notes);
        self.out
    }
}

/// How a type is compared: `org.apache.flume.sink.NullSink` is `sink.nullsink`.
pub fn short_name(written: &str) -> String {
    let lower = written.to_ascii_lowercase();
    lower.strip_prefix("org.apache.flume.").unwrap_or(&lower).to_owned()
}

fn without_note(value: &str) -> &str {
    let mut before = value.match_indices('#').map(|(at, _)| &value[..at]);
    before.find(|before| before.ends_with(char::is_whitespace)).map_or(value, str::trim_end)
}
