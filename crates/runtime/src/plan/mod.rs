//! What a reload would do. `flowctl plan` prints a [`Plan`], and the runner applies the same one.

mod diff;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use diff::{diff, is_unchanged};
use flowctl_config::{Diagnostic, Pipeline};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Compiled pipelines, by name.
pub type Pipelines = BTreeMap<String, Arc<Pipeline>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub pipelines: Vec<PipelineChange>,
    /// Files that cannot be applied, by pipeline. Whatever runs under those names is kept.
    pub rejected: BTreeMap<String, Vec<Diagnostic>>,
    /// What is wrong outside any one pipeline, such as an unreadable folder.
    pub problems: Vec<Diagnostic>,
}

impl Plan {
    pub fn is_clean(&self) -> bool {
        self.rejected.is_empty() && self.problems.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = &PipelineChange> {
        self.pipelines.iter().filter(|pipeline| pipeline.is_change())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Kept,
    /// Changed in place, without being stopped.
    Updated,
    Replaced,
    Added,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PipelineChange {
    pub name: String,
    pub renamed_from: Option<String>,
    pub action: Action,
    pub old_version: Option<String>,
    pub new_version: Option<String>,
    pub components: Vec<Change>,
}

impl PipelineChange {
    pub fn is_change(&self) -> bool {
        self.action != Action::Kept || self.renamed_from.is_some()
    }

    pub fn old_name(&self) -> &str {
        self.renamed_from.as_deref().unwrap_or(&self.name)
    }

    /// What happens to a component that the new version has.
    pub fn of(&self, kind: Kind, name: &str) -> Option<&Change> {
        let is_it = |change: &&Change| change.kind == kind && change.name == name;
        self.components.iter().filter(|change| change.action != Action::Removed).find(is_it)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Source,
    /// Those of the source with this name, as is the selector.
    Interceptors,
    Selector,
    Channel,
    Sink,
    SinkGroup,
    DeadLetters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub kind: Kind,
    pub name: String,
    pub renamed_from: Option<String>,
    pub action: Action,
    pub settings: Vec<SettingChange>,
    /// The events, positions and connections that the change touches.
    pub stakes: Vec<Stake>,
}

impl Change {
    /// Every pipeline has dead letters, so their coming and going is news only if there are some.
    pub fn is_worth_telling(&self) -> bool {
        let is_routine = self.kind == Kind::DeadLetters && self.action != Action::Updated;
        (self.is_change() && !is_routine) || !self.stakes.is_empty()
    }

    pub fn is_change(&self) -> bool {
        self.action != Action::Kept || self.renamed_from.is_some()
    }

    pub fn old_name(&self) -> &str {
        self.renamed_from.as_deref().unwrap_or(&self.name)
    }
}

/// Values are as written in the file. With neither, a value that the file refers to changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    pub key: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stake {
    pub what: Held,
    pub count: u64,
    /// What becomes of them, in words.
    pub fate: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Held {
    Events,
    Positions,
    Connections,
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Kept => "kept",
            Self::Updated => "updated",
            Self::Replaced => "replaced",
            Self::Added => "added",
            Self::Removed => "removed",
        })
    }
}

/// Such as `sink out replaced`.
impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, action, .. } = self;
        match self.kind {
            Kind::Source => write!(out, "source {name} {action}"),
            Kind::Interceptors => write!(out, "interceptors of {name} {action}"),
            Kind::Selector => write!(out, "selector of {name} {action}"),
            Kind::Channel => write!(out, "channel {name} {action}"),
            Kind::Sink => write!(out, "sink {name} {action}"),
            Kind::SinkGroup => write!(out, "sink group {name} {action}"),
            Kind::DeadLetters => write!(out, "dead letters {action}"),
        }?;
        self.renamed_from.iter().try_for_each(|old| write!(out, ", renamed from {old}"))
    }
}

impl fmt::Display for SettingChange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let show =
            |value: &Option<Value>| value.as_ref().map_or("(not set)".into(), Value::to_string);
        match self {
            Self { old: None, new: None, .. } => {
                out.write_str("a variable or file that it refers to changed")
            }
            Self { key, old, new } => write!(out, "{key}: {} -> {}", show(old), show(new)),
        }
    }
}

impl fmt::Display for Stake {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let noun = match self.what {
            Held::Events => "queued event",
            Held::Positions => "position",
            Held::Connections => "connection",
        };
        write!(
            out,
            "{} {noun}{}: {}",
            self.count,
            if self.count == 1 { "" } else { "s" },
            self.fate
        )
    }
}
