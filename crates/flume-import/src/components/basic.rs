//! The sources and sinks that are for trying things out.

use super::Role::{Sink, Source};
use super::{BATCHES, Kind};
use crate::part::Part;

pub const KINDS: &[Kind] = &[
    (Source, &["seq", "source.SequenceGeneratorSource"], sequence),
    (Source, &["source.StressSource"], stress),
    (Sink, &["logger", "sink.LoggerSink"], logger),
    (Sink, &["null", "sink.NullSink"], null),
];

const MAX_STRESS_BYTES: u64 = 64 << 10;

fn sequence(part: &mut Part) {
    part.becomes("generator");
    let count = part.number("totalEvents");
    generate(part, count, None);
}

fn stress(part: &mut Part) {
    part.becomes("generator");
    match part.number("size").unwrap_or(500) {
        size @ ..=MAX_STRESS_BYTES => part.set("body", "x".repeat(size as usize)),
        _ => part.refuse("size", "is too large to write out as a `body`"),
    }
    part.differs("a body is made of `x`, not of the byte 0x7F");
    let limits = ["maxTotalEvents", "maxSuccessfulEvents"].map(|key| part.number(key));
    let rate = part.number("maxEventsPerSecond").filter(|rate| *rate > 0);
    generate(part, limits.into_iter().flatten().min(), rate);
}

fn generate(part: &mut Part, count: Option<u64>, rate: Option<u64>) {
    part.set_if("count", count);
    part.set_if("rate", rate);
    if count.or(rate).is_none() {
        part.differs("with no `count` or `rate`, it makes one event a second");
    }
    part.differs("its counter is saved, and does not start again with the runner");
    part.unneeded(&["batchSize", "backoffSleepIncrement", "maxBackoffSleep"], BATCHES);
}

fn logger(part: &mut Part) {
    part.becomes("logger");
    part.differs("each event is printed whole, as text, on standard output");
    part.unneeded(&["maxBytesToLog"], "the whole body is printed");
}

fn null(part: &mut Part) {
    part.becomes("discard");
    part.unneeded(&["batchSize"], BATCHES);
    part.unneeded(&["logEveryNEvents"], "`flowctl status` shows the count");
}
