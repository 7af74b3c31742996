//! The channels that are local to an agent.

use super::Kind;
use super::Role::Channel;
use crate::part::Part;
use crate::report::Topic;
use crate::yaml::Node;

pub const KINDS: &[Kind] = &[
    (Channel, &["memory", "channel.MemoryChannel", "channel.PseudoTxnMemoryChannel"], memory),
    (Channel, &["file", "channel.file.FileChannel"], file),
    (Channel, &["spillablememory", "channel.SpillableMemoryChannel"], spillable),
    (Channel, &["jdbc", "channel.jdbc.JdbcChannel"], jdbc),
];

/// Flume counts events and flowctl bytes. Few log lines are larger than this.
const BYTES_PER_EVENT: u64 = 1024;
/// Flume's smaller capacities would not hold one of our batches.
const MIN_BYTES: u64 = 32 << 20;

fn memory(part: &mut Part) {
    part.becomes("memory");
    let events = part.number("capacity").unwrap_or(100);
    let limit = part.number("byteCapacity").filter(|bytes| *bytes > 0);
    size(part, events, limit);
    part.unneeded(&["byteCapacityBufferPercentage"], "`max_size` counts headers too");
    part.loses(
        "a stop or a crash loses what is queued; here a stop saves it, and `type: file` survives \
         a crash too",
    );
}

fn file(part: &mut Part) {
    let events = part.number("capacity").unwrap_or(1_000_000);
    on_disk(part, events);
}

fn spillable(part: &mut Part) {
    let in_memory = part.number("memoryCapacity").unwrap_or(10_000);
    let overflow = part.number("overflowCapacity").unwrap_or(100_000_000);
    on_disk(part, in_memory.saturating_add(overflow));
    let tuning = ["capacity", "overflow*", "byteCapacity*", "avgEventSize"];
    part.unneeded(&tuning, "a sink that keeps up takes a `file` channel's events from memory");
    part.loses("a stop or a crash loses the events that are in memory");
}

fn jdbc(part: &mut Part) {
    let events = part.number("maximum.capacity").filter(|events| *events > 0);
    on_disk(part, events.unwrap_or(1_000_000));
    let database = ["db.*", "driver.*", "connection.*", "create.*", "transaction.*", "sysprop.*"];
    part.unneeded(&[&database[..], &["maximum.connections"]].concat(), "there is no database");
}

fn on_disk(part: &mut Part, events: u64) {
    part.becomes("file");
    size(part, events, None);
    part.differs("it starts empty, so let Flume drain its own channel first");
    if !part.flag("fsyncPerTransaction", true) {
        part.loses("without `fsyncPerTransaction`, a power loss takes confirmed events");
    }
    let folders =
        "the channel is in the data directory; `directory` puts it in another, empty folder";
    part.dismiss(Topic::Differs, &["dataDirs"], folders);
    let checkpoints = [
        "checkpoint*",
        "useDualCheckpoints",
        "backupCheckpointDir",
        "compressBackupCheckpoint",
        "use-fast-replay",
        "use-log-replay-v1",
    ];
    part.unneeded(&checkpoints, "there are no checkpoints to replay");
    part.unneeded(&["fsyncInterval"], "an event is synced before it is confirmed");
    part.unneeded(&["maxFileSize", "minimumRequiredSpace"], "`max_size` bounds the disk space");
    part.dismiss(
        Topic::Gap,
        &["encryption.*"],
        "put the channel's `directory` on an encrypted volume",
    );
}

fn size(part: &mut Part, events: u64, limit: Option<u64>) {
    let bytes = events.saturating_mul(BYTES_PER_EVENT).min(limit.unwrap_or(u64::MAX));
    part.set("max_size", Node::size(bytes.max(MIN_BYTES)));
    let capped = if limit.is_some() { ", at most `byteCapacity`" } else { "" };
    part.differs(format!("`max_size` is {events} events of 1KiB{capped}, and at least 32MiB"));
    part.unneeded(&["transactionCapacity"], super::BATCHES);
    part.unneeded(&["keep-alive"], "a full channel holds its sources back until there is room");
}
