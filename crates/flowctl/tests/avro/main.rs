//! Avro RPC: the source, the sink, the examples that use them, and real Flume at the other end.
#![allow(clippy::unwrap_used)]

mod examples;
mod flume;
mod sink;
mod source;
