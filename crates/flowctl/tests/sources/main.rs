//! The taildir, spooldir and netcat sources, through the binary.
#![allow(clippy::unwrap_used)]

mod bad_input;
mod content;
mod logrotate;
mod netcat;
mod reload;
mod rotation;
mod scale;
mod spooldir;
mod starting;

use std::io::Write;
use std::path::Path;

use flowctl_testkit::{Runner, Sandbox, Status, sandbox};
use serde_json::Value;

const OUT: &str = "out/all.log";

/// A pipeline `p` whose source `in` has these settings, and whose sink `out` writes [`OUT`].
fn pipeline(source: &str, channel: &str, format: &str) -> String {
    format!(
        "sources:\n  in: {{{source}, channels: [queue]}}\nchannels:\n  queue: {{{channel}}}\n\
         sinks:\n  out: {{type: file, channel: queue, path: ../{OUT}, format: {format}}}\n"
    )
}

fn with_source(source: &str, channel: &str, format: &str) -> Sandbox {
    let sandbox = sandbox!();
    sandbox.save("p.yaml", &pipeline(source, channel, format));
    sandbox
}

fn tailing(settings: &str) -> Sandbox {
    with_source(&format!("type: taildir, {settings}"), "", "text")
}

/// Its channel is full after a few thousand lines.
fn tailing_into_small_channel(settings: &str) -> Sandbox {
    with_source(&format!("type: taildir, {settings}"), "type: memory, max_size: 1MiB", "text")
}

fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    std::fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
}

fn remove(sandbox: &Sandbox, path: &str) {
    std::fs::remove_file(sandbox.path(path)).unwrap();
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    archive.write_all(content.as_ref()).unwrap();
    archive.finish().unwrap()
}

/// What `status` says about the file with this name.
fn input<'a>(status: &'a Status, name: &str) -> &'a Value {
    let inputs = status.source("p/in")["inputs"].as_array().unwrap();
    let is_named = |input: &&Value| Path::new(input["name"].as_str().unwrap()).ends_with(name);
    inputs.iter().find(is_named).unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_for_note(runner: &Runner, name: &str, note: &str) -> Status {
    runner.wait_for_status(&format!("the note `{note}` on {name}"), |status| {
        input(status, name)["note"].as_str().is_some_and(|text| text.contains(note))
    })
}

fn counter(status: &Status, name: &str) -> u64 {
    status.source("p/in")["counters"][name].as_u64().unwrap_or(0)
}

/// The events in [`OUT`], when the sink's format is `json`.
fn events(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.text(OUT).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bodies(sandbox: &Sandbox) -> Vec<String> {
    events(sandbox).iter().map(|event| event["body"].as_str().unwrap().to_owned()).collect()
}

fn sorted_lines(sandbox: &Sandbox) -> Vec<String> {
    let mut lines: Vec<_> = sandbox.text(OUT).lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Waits for `count` lines, and stops. A run to the end of all files must then add nothing.
#[track_caller]
fn finish(sandbox: &Sandbox, runner: Runner, count: u64) -> Status {
    runner.wait_for_lines(OUT, count);
    let status = runner.finish();
    let delivered = sandbox.read(OUT).len();
    sandbox.run_once().assert_success();
    assert_eq!(sandbox.read(OUT).len(), delivered, "another run delivered more");
    status
}
