use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;

use flowctl_testkit::{Finished, Runner, Sandbox, Traffic, free_address, sandbox};

pub const OUTPUT: &str = "out/p.log";

/// Pipeline `p`: a source that confirms each line, the channel `queue`, and the file sink `out`.
pub struct Relay {
    pub sandbox: Sandbox,
    pub address: SocketAddr,
}

impl Relay {
    pub fn new(channel: &str) -> Self {
        let relay = Self { sandbox: sandbox!(), address: free_address() };
        relay.save(channel);
        relay
    }

    pub fn save(&self, channel: &str) {
        self.sandbox.save("p.yaml", &relay_yaml(self.address, channel, OUTPUT));
    }

    /// Starts a runner whose sink is held, and queues these lines.
    pub fn with_backlog(&self, numbers: Range<u64>) -> Runner {
        let runner = self.sandbox.start();
        run(&self.sandbox, "pause p/out").assert_success();
        send(self.address, numbers);
        runner
    }
}

pub fn relay_yaml(address: SocketAddr, channel: &str, output: &str) -> String {
    format!(
        "
        sources:
          in: {{type: netcat, listen: '{address}', ack: true, channels: [queue]}}
        channels:
          queue: {channel}
        sinks:
          out: {{type: file, channel: queue, path: ../{output}}}
        "
    )
}

/// Returns once every line is confirmed.
#[track_caller]
pub fn send(address: SocketAddr, numbers: Range<u64>) {
    let sent = Traffic::numbered(numbers.clone()).send_to(address).finish();
    assert_eq!(sent.acknowledged, numbers.end - numbers.start);
}

/// Runs a subcommand whose arguments hold no spaces.
pub fn run(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.flowctl(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
pub fn queued(sandbox: &Sandbox, channel: &str) -> u64 {
    run(sandbox, "channel list --json").assert_success().json()[channel]["queued"].as_u64().unwrap()
}

pub fn segments(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut files = sandbox.files("data/channels");
    files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    files
}

/// Every file of the data directory, and its content.
pub fn stored_files(sandbox: &Sandbox) -> Vec<(PathBuf, Vec<u8>)> {
    let files = sandbox.files("data").into_iter().filter(|path| path.is_file());
    files.map(|path| (path.clone(), sandbox.read(path))).collect()
}

/// Runs a test twice: with its commands answered by the runner, and with the runner stopped.
pub fn up_and_down(test: impl Fn(&dyn Fn(Runner) -> Option<Runner>)) {
    test(&Some);
    test(&|runner| {
        runner.stop().assert_success();
        None
    });
}
