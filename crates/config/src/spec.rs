//! The settings that belong to no plugin: the top level, the wiring, selectors, channels and groups.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flowctl_plugin::settings::{Duration, Size};
use flowctl_plugin::{BuildContext, Claim, Plugin, SettingError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ChannelKind, GroupPolicy, SelectorRule, TestCase};

/// One flowctl pipeline.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopLevel {
    /// The pipeline's former name. Its channels, positions and dead letters carry over.
    pub renamed_from: Option<String>,
    /// Example events and what should become of them, for `flowctl test`.
    #[serde(default)]
    pub tests: Vec<TestCase>,
}

/// The store of events that can never be delivered.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetters {
    /// The disk space that dead letters may take. When it is used up, the pipeline pushes back.
    #[serde(default = "gibibyte")]
    max_size: Size,
}

impl DeadLetters {
    pub fn max_bytes(self) -> Result<u64, SettingError> {
        room(self.max_size)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceWiring {
    /// The channels that get every event. Short for a `replicating` selector.
    #[schemars(length(min = 1))]
    pub channels: Option<Vec<String>>,
    /// The source's former name. Its positions carry over.
    pub renamed_from: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChannelWiring {
    /// The channel's former name. Its events carry over.
    pub renamed_from: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsumerWiring {
    /// The channel to deliver from. A group names it for its members, which name none.
    pub channel: Option<String>,
}

pub struct Selector {
    pub rule: SelectorRule,
    pub optional: Vec<String>,
}

/// Copies every event to each of its channels.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replicating {
    /// The channels that get every event.
    #[schemars(length(min = 1))]
    channels: Vec<String>,
    /// Those of the channels that drop events when full, instead of holding the source back.
    #[serde(default)]
    optional: Vec<String>,
}

impl Plugin for Replicating {
    const TYPE: &'static str = "replicating";
    type Built = Selector;

    fn build(self, _: &mut BuildContext) -> Result<Selector, SettingError> {
        let Self { channels, optional } = self;
        Ok(Selector { rule: SelectorRule::Replicating { channels }, optional })
    }
}

/// Chooses an event's channels by the value of one header.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Multiplexing {
    /// The header to read.
    #[schemars(length(min = 1))]
    header: String,
    /// The channels for each value of the header. Keys are read as written, and `[]` drops.
    mapping: BTreeMap<String, Vec<String>>,
    /// The channels for all other events. Left out, they become dead letters; `[]` drops them.
    default: Option<Vec<String>>,
    /// Those of the channels that drop events when full, instead of holding the source back.
    #[serde(default)]
    optional: Vec<String>,
}

impl Plugin for Multiplexing {
    const TYPE: &'static str = "multiplexing";
    type Built = Selector;

    fn build(self, _: &mut BuildContext) -> Result<Selector, SettingError> {
        let Self { header, mapping, default, optional } = self;
        Ok(Selector { rule: SelectorRule::Multiplexing { header, mapping, default }, optional })
    }
}

/// Spreads events over its channels; each event goes to one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BalancingSelector {
    /// The channels that take turns.
    #[schemars(length(min = 1))]
    channels: Vec<String>,
    /// Those of the channels that drop events when full, instead of holding the source back.
    #[serde(default)]
    optional: Vec<String>,
}

impl Plugin for BalancingSelector {
    const TYPE: &'static str = "load_balance";
    type Built = Selector;

    fn build(self, _: &mut BuildContext) -> Result<Selector, SettingError> {
        let Self { channels, optional } = self;
        Ok(Selector { rule: SelectorRule::LoadBalance { channels }, optional })
    }
}

pub struct Channel {
    pub kind: ChannelKind,
    pub max_bytes: u64,
    pub directory: Option<PathBuf>,
}

/// Keeps events on disk, where they survive a crash or a power loss. This is the default type.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileChannel {
    /// The disk space that waiting events may take. A full channel holds its sources back.
    #[serde(default = "gibibyte")]
    max_size: Size,
    /// A folder for this channel alone. Left out, the channel lives in the data directory.
    #[schemars(length(min = 1))]
    directory: Option<String>,
}

impl Plugin for FileChannel {
    const TYPE: &'static str = "file";
    type Built = Channel;

    fn build(self, context: &mut BuildContext) -> Result<Channel, SettingError> {
        let directory = self.directory.map(|directory| context.path(directory));
        if let Some(directory) = &directory {
            context.claim("directory", Claim::Folder(directory.clone()));
        }
        Ok(Channel { kind: ChannelKind::File, max_bytes: room(self.max_size)?, directory })
    }
}

/// Keeps events in memory. A clean stop saves them; a crash loses those that their source cannot
/// read again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryChannel {
    /// The memory that waiting events may take. A full channel holds its sources back.
    #[serde(default = "memory_size")]
    max_size: Size,
}

impl Plugin for MemoryChannel {
    const TYPE: &'static str = "memory";
    type Built = Channel;

    fn build(self, _: &mut BuildContext) -> Result<Channel, SettingError> {
        Ok(Channel { kind: ChannelKind::Memory, max_bytes: room(self.max_size)?, directory: None })
    }
}

pub struct Group {
    pub policy: GroupPolicy,
    pub members: Vec<String>,
    pub timeout: std::time::Duration,
}

impl Group {
    fn new(
        policy: GroupPolicy,
        members: Vec<String>,
        Duration(timeout): Duration,
    ) -> Result<Self, SettingError> {
        if timeout.is_zero() {
            return Err(SettingError::new("timeout", "the timeout must be longer than zero"));
        }
        Ok(Self { policy, members, timeout })
    }
}

/// Delivers through the first of its sinks that works, and returns to an earlier one that recovers.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failover {
    /// The members, in order of preference.
    #[schemars(length(min = 1))]
    sinks: Vec<String>,
    /// How long a member may take over one write before it counts as hung.
    #[serde(default = "member_timeout")]
    timeout: Duration,
}

impl Plugin for Failover {
    const TYPE: &'static str = "failover";
    type Built = Group;

    fn build(self, _: &mut BuildContext) -> Result<Group, SettingError> {
        Group::new(GroupPolicy::Failover, self.sinks, self.timeout)
    }
}

/// Shares events among those of its sinks that work; each event goes to one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BalancingGroup {
    /// The members.
    #[schemars(length(min = 1))]
    sinks: Vec<String>,
    /// How the member for each batch is chosen.
    #[serde(default)]
    strategy: Strategy,
    /// How long a member may take over one write before it counts as hung.
    #[serde(default = "member_timeout")]
    timeout: Duration,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    RoundRobin,
    Random,
}

impl Plugin for BalancingGroup {
    const TYPE: &'static str = "load_balance";
    type Built = Group;

    fn build(self, _: &mut BuildContext) -> Result<Group, SettingError> {
        let policy = match self.strategy {
            Strategy::RoundRobin => GroupPolicy::RoundRobin,
            Strategy::Random => GroupPolicy::Random,
        };
        Group::new(policy, self.sinks, self.timeout)
    }
}

fn room(Size(bytes): Size) -> Result<u64, SettingError> {
    match bytes {
        0 => Err(SettingError::new("max_size", "the size must be larger than zero")),
        _ => Ok(bytes),
    }
}

fn gibibyte() -> Size {
    Size::mib(1024)
}

fn memory_size() -> Size {
    Size::mib(32)
}

fn member_timeout() -> Duration {
    Duration::secs(10)
}
