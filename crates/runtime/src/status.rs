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

impl PipelineStatus {
    /// Each reason why the pipeline is not healthy.
    pub fn troubles(&self) -> Vec<String> {
        let rejected = self.last_reload.iter().flat_map(|last| last.errors.clone());
        let sources = self.sources.iter().map(|(name, source)| ("source", name, &source.activity));
        let sinks = self.sinks.iter().map(|(name, sink)| ("sink", name, sink));
        let failing = sources.chain(sinks).filter_map(|(kind, name, activity)| {
            Some(format!("{kind} {name}: {}", activity.problem.as_ref()?.message))
        });
        let channels = self.channels.iter().filter_map(|(name, channel)| {
            Some(format!("channel {name}: {}", channel.stats.problem.as_ref()?))
        });
        // The channel refuses the batch that would overfill it, so it is full a little early.
        let ChannelStats { queued, queued_bytes, max_bytes, problem, .. } = &self.dead_letters;
        let dead_letters = match problem {
            Some(problem) => Some(format!("dead letters: {problem}")),
            None => (*queued > 0 && *queued_bytes >= max_bytes / 10 * 9).then(|| {
                "the dead letters are full; replay or discard them with `flowctl dead-letters`"
                    .to_owned()
            }),
        };
        rejected.chain(failing).chain(channels).chain(dead_letters).collect()
    }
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

impl SourceLedger {
    /// With what full optional channels dropped.
    pub fn dropped_in_all(&self) -> u64 {
        self.dropped.values().chain(self.branches.values().map(|branch| &branch.dropped_full)).sum()
    }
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
