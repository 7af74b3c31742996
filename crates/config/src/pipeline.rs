//! A compiled pipeline: what `validate`, `test`, `plan` and `run` all work from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use flowctl_plugin::{Input, Interceptor, Output, Redactor};
use serde::{Deserialize, Serialize};

use crate::Footprint;

/// Everything that a pipeline is compiled from, but for the values of its references. It holds
/// no secret, so the runner stores it as the last good copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineFile {
    /// The file's stem.
    pub name: String,
    /// Absolute, with links unresolved.
    pub path: PathBuf,
    pub text: String,
    /// Scripts and the like that plugins read. Those listed are not read from disk again.
    pub includes: BTreeMap<PathBuf, Vec<u8>>,
}

pub struct Pipeline {
    /// With `includes` filled in.
    pub file: PipelineFile,
    /// Twelve hex digits over the settings as shown and the includes. The pipeline's name,
    /// comments, key order and the values of references do not count.
    pub version: String,
    pub renamed_from: Option<String>,
    pub sources: BTreeMap<String, SourceSpec>,
    pub channels: BTreeMap<String, ChannelSpec>,
    /// Every sink, members of groups too.
    pub sinks: BTreeMap<String, SinkSpec>,
    /// No group has the name of a sink.
    pub groups: BTreeMap<String, GroupSpec>,
    pub dead_letters: DeadLettersSpec,
    pub redactor: Redactor,
    pub footprint: Footprint,
}

/// One part's settings, for comparing and showing.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// As written, with `type`, without `renamed_from`, references unsubstituted and URLs
    /// without their user part.
    pub shown: serde_json::Value,
    /// Equal exactly when the part would behave the same: it covers the substituted values, the
    /// includes and the pipeline's folder, and not key order. It is never shown or stored.
    pub fingerprint: u128,
}

#[derive(Clone)]
pub struct SourceSpec {
    pub kind: &'static str,
    pub renamed_from: Option<String>,
    /// Without `interceptors`, `selector` and `channels`.
    pub settings: Settings,
    pub input: Input,
    pub interceptors: Vec<InterceptorSpec>,
    pub selector: SelectorSpec,
}

#[derive(Clone)]
pub struct InterceptorSpec {
    pub kind: &'static str,
    pub settings: Settings,
    pub interceptor: Arc<dyn Interceptor>,
}

#[derive(Clone)]
pub struct SelectorSpec {
    /// In the long form, also where the file has `channels: [...]`.
    pub settings: Settings,
    pub rule: SelectorRule,
    /// Those of the rule's channels that drop events when full.
    pub optional: Vec<String>,
}

/// No list of channels names one twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SelectorRule {
    Replicating {
        channels: Vec<String>,
    },
    Multiplexing {
        header: String,
        mapping: BTreeMap<String, Vec<String>>,
        /// `None` makes dead letters of unmatched events. An empty list drops them.
        default: Option<Vec<String>>,
    },
    LoadBalance {
        channels: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    File,
    Memory,
}

#[derive(Clone)]
pub struct ChannelSpec {
    pub kind: ChannelKind,
    pub renamed_from: Option<String>,
    pub settings: Settings,
    pub max_bytes: u64,
    /// Absolute.
    pub directory: Option<PathBuf>,
    /// The name of the one sink or group that reads the channel.
    pub consumer: String,
}

#[derive(Clone)]
pub struct SinkSpec {
    pub kind: &'static str,
    /// Without `channel`.
    pub settings: Settings,
    pub output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPolicy {
    Failover,
    RoundRobin,
    Random,
}

#[derive(Clone)]
pub struct GroupSpec {
    /// Without `channel`.
    pub settings: Settings,
    pub policy: GroupPolicy,
    /// In order of preference.
    pub members: Vec<String>,
    /// How long a member may take over one write before it counts as hung.
    pub timeout: std::time::Duration,
}

#[derive(Clone)]
pub struct DeadLettersSpec {
    pub settings: Settings,
    pub max_bytes: u64,
}
