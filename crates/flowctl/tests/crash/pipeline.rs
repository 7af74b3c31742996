//! The pipeline under test, and its random edits.

use fastrand::Rng;
use serde_json::{Value, json};

pub const CHANNELS: [&str; 3] = ["a", "b", "c"];
pub const LANES: usize = 5;

/// Stands for the dead letters among an event's destinations.
pub const UNROUTED: &str = "unrouted";

/// Two routings, by lane. Neither gives a lane a part of what the other does, so half a batch
/// can never pass for a whole one.
pub const ROUTINGS: [[&[&str]; LANES]; 2] = [
    [&["a"], &["b", "c"], &["a", "b", "c"], &[UNROUTED], &[]],
    [&["b", "c"], &["a"], &["a", "b", "c"], &["a", "b"], &[]],
];

#[derive(Clone, Debug)]
pub struct Pipeline {
    routing: usize,
    channels: [Value; 3],
    sinks: [Value; 3],
    /// Whether `c` is ever a memory channel.
    pub uses_memory: bool,
}

impl Pipeline {
    pub fn new(rng: &mut Rng, uses_memory: bool) -> Self {
        let channels = CHANNELS.map(|name| channel(rng, uses_memory && name == "c"));
        let sinks = CHANNELS.map(|name| sink(rng, name));
        Self { routing: rng.usize(..2), channels, sinks, uses_memory }
    }

    /// Changes the routing, or a channel.
    pub fn edit_upstream(&mut self, rng: &mut Rng) {
        match rng.usize(..6) {
            index @ 0..3 => self.channels[index] = channel(rng, self.uses_memory && index == 2),
            _ => self.routing = 1 - self.routing,
        }
    }

    /// Changes a sink's type, path, format or limits.
    pub fn edit_sink(&mut self, rng: &mut Rng) {
        let index = rng.usize(..3);
        self.sinks[index] = sink(rng, CHANNELS[index]);
    }

    /// JSON is YAML too.
    pub fn text(&self) -> String {
        let routed = ROUTINGS[self.routing].iter().enumerate().filter(|(_, to)| **to != [UNROUTED]);
        let mapping: Value = routed.map(|(lane, to)| (lane.to_string(), json!(to))).collect();
        let selector = json!({"type": "multiplexing", "header": "lane", "mapping": mapping});
        let source = |origin| json!({"type": "numbered", "origin": origin, "selector": selector});
        let named =
            |values: &[Value; 3]| CHANNELS.into_iter().zip(values.clone()).collect::<Value>();
        json!({
            "sources": {"log": source("log"), "wire": source("wire")},
            "channels": named(&self.channels),
            "sinks": named(&self.sinks),
        })
        .to_string()
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Small channels fill up, and go through many segments.
fn channel(rng: &mut Rng, may_be_memory: bool) -> Value {
    let kind = if may_be_memory && rng.u8(..4) != 0 { "memory" } else { "file" };
    let mut channel = json!({"type": kind, "max_size": pick(rng, &["8KiB", "32KiB", "1MiB"])});
    if kind == "file" && rng.u8(..6) == 0 {
        channel["directory"] = json!(format!("/elsewhere/{}", rng.u32(..)));
    }
    channel
}

fn sink(rng: &mut Rng, channel: &str) -> Value {
    let folder = format!("/out/{channel}/{}", rng.u8(..3));
    let mut sink = if rng.bool() {
        json!({"type": "file", "path": folder + pick(rng, &["/%{name}.log", "/%{name}/log", "/all"])})
    } else {
        json!({
            "type": "file_roll",
            "directory": folder + pick(rng, &["/rolled/%{name}", "/rolled"]),
            "compression": pick(rng, &["none", "none", "gzip", "zstd"]),
            "roll": {"count": pick(rng, &[4, 25, 1000]), "interval": pick(rng, &["300ms", "2s", "1h"])},
        })
    };
    sink["channel"] = json!(channel);
    sink["format"] = json!(pick(rng, &["text", "text", "json"]));
    sink["max_open_files"] = json!(pick(rng, &[1, 2, 100]));
    sink
}
