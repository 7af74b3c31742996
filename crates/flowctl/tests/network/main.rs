//! Listeners, TLS, UDP, syslog and HTTP, through the binary.
#![allow(clippy::unwrap_used)]

mod access;
mod http_sink;
mod http_source;
mod senders;
mod syslog;
mod tls;
mod udp;

use std::io::{ErrorKind, Read};
use std::net::SocketAddr;

use flowctl_testkit::{Runner, Sandbox, free_address, sandbox};
use serde_json::Value;

const OUTPUT: &str = "out/all.log";
const MIB: u64 = 1 << 20;

/// The pipeline `p`: the listener `in`, the channel `queue`, and the sink `out`.
struct Site {
    sandbox: Sandbox,
    address: SocketAddr,
    channel: &'static str,
    sink: String,
}

impl Site {
    fn new() -> Self {
        let sink = format!("type: file, path: ../{OUTPUT}");
        Self { sandbox: sandbox!(), address: free_address(), channel: "", sink }
    }

    /// Writes events as JSON, for [`Self::events`].
    fn with_headers() -> Self {
        let site = Self::new();
        Self { sink: format!("{}, format: json", site.sink), ..site }
    }

    fn pipeline(&self, source: &str) -> String {
        let Self { address, channel, sink, .. } = self;
        format!(
            "
            sources:
              in: {{listen: '{address}', channels: [queue], {source}}}
            channels:
              queue: {{{channel}}}
            sinks:
              out: {{channel: queue, {sink}}}
            "
        )
    }

    fn save(&self, source: &str) {
        self.sandbox.save("p.yaml", &self.pipeline(source));
    }

    /// Starts a runner that reloads only on request.
    fn start(&self, source: &str) -> Runner {
        self.save(source);
        self.sandbox.launch().arg("--no-watch").start()
    }

    fn output(&self) -> Vec<u8> {
        self.sandbox.read(OUTPUT)
    }

    fn events(&self) -> Vec<Value> {
        self.sandbox.text(OUTPUT).lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn counter(runner: &Runner, name: &str) -> u64 {
    runner.status().source("p/in")["counters"][name].as_u64().unwrap_or(0)
}

#[track_caller]
fn assert_closed(stream: &mut impl Read) {
    let outcome = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(!matches!(outcome, Err(ErrorKind::WouldBlock | ErrorKind::TimedOut)), "still open");
}
