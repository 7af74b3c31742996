//! The `avro` source and sink: the RPC that joins Flume's agents.

mod frame;
mod incoming;
mod rpc;
mod sink;
mod source;

use flowctl_plugin::Registry;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub fn register(registry: &mut Registry) {
    registry.source::<source::AvroSource>().sink::<sink::AvroSink>();
}

/// The most that the sink puts in a call of several events, and so the least that a source takes.
const CALL_BYTES: usize = 4 << 20;

/// How a connection is compressed. It is not negotiated, so both ends must be set alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AvroCompression")]
#[serde(rename_all = "snake_case")]
enum Compression {
    /// No compression.
    #[default]
    None,
    /// Flume's `compression-type = deflate`.
    Deflate,
}
