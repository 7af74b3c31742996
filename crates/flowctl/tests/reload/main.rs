//! An edit is safe: it takes effect at once, replaces only what changed, and loses nothing.
#![allow(clippy::unwrap_used)]

mod channels;
mod commands;
mod files;
mod live;
mod model;
mod outage;
mod sockets;

use std::net::SocketAddr;

use flowctl_testkit::{Runner, Sandbox, Traffic, free_address};
use serde_json::Value;

/// A netcat source `in`, a channel `queue` and a file sink `out`, each part open to editing.
#[derive(Clone)]
struct Web {
    address: SocketAddr,
    /// More settings for the source, each with a comma before it.
    source: &'static str,
    channel_name: &'static str,
    channel: &'static str,
    sink_name: &'static str,
    /// Under `out/`.
    path: &'static str,
}

impl Web {
    fn new() -> Self {
        let address = free_address();
        Self {
            address,
            source: "",
            channel_name: "queue",
            channel: "",
            sink_name: "out",
            path: "a.log",
        }
    }

    fn yaml(&self) -> String {
        let Self { address, source, channel_name, channel, sink_name, path } = self;
        format!(
            "sources:\n  in: {{type: netcat, listen: '{address}', channels: [{channel_name}]{source}}}\n\
             channels:\n  {channel_name}: {{{channel}}}\n\
             sinks:\n  {sink_name}: {{type: file, channel: {channel_name}, path: '../out/{path}'}}\n"
        )
    }

    fn save(&self, sandbox: &Sandbox) {
        sandbox.save("web.yaml", &self.yaml());
    }

    /// Sends these lines, and waits until `web/in` has taken them.
    fn send(&self, runner: &Runner, numbers: std::ops::Range<u64>) {
        let before = runner.status().source("web/in")["received"].as_u64().unwrap();
        let sent = Traffic::numbered(numbers).send_to(self.address).finish().count;
        runner.wait_for_status("the lines to be received", |it| {
            it.source("web/in")["received"] == before + sent
        });
    }
}

/// A path for [`Web`] at which every write fails.
fn failing_path(sandbox: &Sandbox) -> &'static str {
    sandbox.write("out/not-a-folder", "");
    "not-a-folder/a.log"
}

/// A path for [`Web`] at which a write hangs for ever: a pipe that nobody reads.
fn hanging_path(sandbox: &Sandbox) -> &'static str {
    let _ = rustix::fs::mkfifoat(rustix::fs::CWD, sandbox.path("out/pipe"), 0o600.into());
    "pipe"
}

/// These files under `out/`, end to end.
fn output(sandbox: &Sandbox, files: &[&str]) -> Vec<u8> {
    files.iter().flat_map(|file| sandbox.read(format!("out/{file}"))).collect()
}

/// One component's entry in the JSON of a plan.
fn planned<'a>(plan: &'a Value, kind: &str, name: &str) -> &'a Value {
    let pipelines = plan["pipelines"].as_array().unwrap().iter();
    let mut components = pipelines.flat_map(|pipeline| pipeline["components"].as_array().unwrap());
    components
        .find(|it| it["kind"] == kind && it["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {plan:#}"))
}
