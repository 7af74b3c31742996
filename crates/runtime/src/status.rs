//! What `flowctl status` reports. `--json` prints these types as they are.

use std::collections::BTreeMap;

use flowctl_channel::ChannelStats;
use flowctl_plugin::{InputStatus, Problem};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub started_millis: i64,
    /// False if any pipeline is unhealthy, or anything is listed in `problems`.
    pub healthy: bool,
    /// What is wrong outside any one pipeline, such as an unreadable folder.
    pub problems: Vec<String>,
    pub pipelines: BTreeMap<String, PipelineStatus>,
    /// Channels that hold events and that no pipeline reads, by `pipeline/channel`.
    pub stranded: BTreeMap<String, ChannelStats>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PipelineStatus {
    pub file: String,
    /// The running version's hash. `None` if no version of the file was ever valid.
    pub version: Option<String>,
    /// The file on disk is not what runs.
    pub disk_differs: bool,
    pub healthy: bool,
    pub last_reload: Option<LastReload>,
    pub sources: BTreeMap<String, SourceStatus>,
    pub channels: BTreeMap<String, ChannelStatus>,
    /// Sinks and sink groups.
    pub sinks: BTreeMap<String, Activity>,
    pub dead_letters: ChannelStats,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastReload {
    pub at_millis: i64,
    pub applied: bool,
    /// Why the edit was rejected, one line for each mistake.
    pub errors: Vec<String>,
}

/// What every source and sink reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    #[serde(rename = "type")]
    pub kind: String,
    /// How often an edit has started the component, its first start included.
    pub starts: u64,
    pub paused: bool,
    pub problem: Option<Problem>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    #[serde(flatten)]
    pub activity: Activity,
    #[serde(flatten)]
    pub ledger: SourceLedger,
    /// Open connections, for a source that listens.
    pub connections: Option<u64>,
    pub inputs: Vec<InputStatus>,
}

/// `received + added = routed + filtered + dead_lettered + dropped`, at every instant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLedger {
    pub received: u64,
    /// Events made by splitting others.
    pub added: u64,
    /// Events that the selector gave to at least one branch.
    pub routed: u64,
    /// By interceptor.
    pub filtered: BTreeMap<String, u64>,
    /// By interceptor, or `selector`.
    pub dead_lettered: BTreeMap<String, u64>,
    /// By reason.
    pub dropped: BTreeMap<String, u64>,
    /// By channel.
    pub branches: BTreeMap<String, Branch>,
}

/// What a source gave to one channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    pub entered: u64,
    /// Dropped because the channel is optional and was full.
    pub dropped_full: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelStatus {
    #[serde(rename = "type")]
    pub kind: String,
    pub consumer: String,
    /// An edit removed the channel, and it is delivering what it still holds.
    pub draining: bool,
    #[serde(flatten)]
    pub stats: ChannelStats,
}
