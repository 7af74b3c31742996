//! Flume, with the fastest settings found for each workload.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use flowctl_testkit::flume::{Agent, Flume};
use flowctl_testkit::{Sandbox, wait_until};

use crate::Result;
use crate::input::Content;
use crate::workloads::{Reader, Workload};

/// More than a sink's last batch, which is not full and so is written only after 3 s of silence.
pub const BATCH_BYTES: u64 = 256 << 10;

/// Through its file channel, Flume would take a minute over the whole input.
pub fn share_of_input(workload: &Workload) -> u64 {
    if workload.channel == "file" { 10 } else { 1 }
}

pub struct Agents {
    pub agents: Vec<Agent>,
    pub outputs: Vec<PathBuf>,
}

/// Returns once the agents wait for input, which must not be there yet.
pub fn start(workload: &Workload, sandbox: &Sandbox, address: SocketAddr) -> Result<Agents> {
    let (host, port, root) = (address.ip(), address.port(), sandbox.root().display());
    let folders: Vec<_> = (0..workload.outputs()).map(|n| format!("out/{n}")).collect();
    folders.iter().try_for_each(|folder| fs::create_dir(sandbox.path(folder)))?;
    let file_roll = |folder| {
        format!("type=file_roll sink.directory={folder} sink.rollInterval=0 sink.batchSize=1000")
    };
    let mut sinks: Vec<_> = folders.iter().map(file_roll).collect();
    let launch = |source: &str, sinks: &[String]| {
        Flume::new(sandbox, "a", &properties(workload, source, sinks)).at_full_speed()
    };

    let mut agents = Vec::new();
    if workload.hops {
        let source = format!("type=avro\nbind={host}\nport={port}");
        agents.push(launch(&source, &sinks).listening_on([address]).start());
        sinks = vec![format!("type=avro hostname={host} port={port} batch-size=1000")];
    }
    agents.push(match workload.reader {
        Reader::Tcp if workload.content == Content::Posts => {
            let source = format!("type=http\nbind={host}\nport={port}");
            launch(&source, &sinks).listening_on([address]).start()
        }
        // Its fastest TCP source. A line that is not syslog passes whole.
        Reader::Tcp => {
            let source = format!(
                "type=multiport_syslogtcp\nhost={host}\nports={port}\nbatchSize=1000
                 readBufferBytes=262144\nkeepFields=all"
            );
            launch(&source, &sinks).listening_on([address]).start()
        }
        Reader::Files(_) => {
            let source = format!(
                "type=TAILDIR\nfilegroups=g\nfilegroups.g={root}/in/0.log\nbatchSize=1000
                 cachePatternMatching=false\nbackoffSleepIncrement=1\nmaxBackoffSleep=1"
            );
            let agent = launch(&source, &sinks).start();
            agent.wait_for_log("Component type: SOURCE, name: r started");
            agent
        }
    });

    let outputs = || Vec::from_iter(folders.iter().flat_map(|folder| sandbox.files(folder)));
    wait_until("Flume to open its files", || outputs().len() == folders.len());
    Ok(Agents { agents, outputs: outputs() })
}

/// `source` has a setting on each line, and each of `sinks` has spaces between its settings.
fn properties(workload: &Workload, source: &str, sinks: &[String]) -> String {
    let channel = match workload.channel {
        "file" => "type=file transactionCapacity=1000",
        _ => "type=memory capacity=20000 transactionCapacity=1000 byteCapacity=0",
    };
    let routing = r#"interceptors=i
        interceptors.i.type=regex_extractor
        interceptors.i.regex=" ([0-9])[0-9]{2}[ ]
        interceptors.i.serializers=s
        interceptors.i.serializers.s.name=class
        selector.type=multiplexing
        selector.header=class
        selector.mapping.2=c0
        selector.mapping.3=c1
        selector.default=c2"#;
    let names = Vec::from_iter((0..sinks.len()).map(|n| format!("c{n}"))).join(" ");
    let mut lines = vec![format!("a.sources=r\na.sources.r.channels={names}")];
    lines.push(format!("a.channels={names}\na.sinks={names}"));
    let source = source.lines().chain(routing.lines().filter(|_| workload.routed));
    lines.extend(source.map(|setting| format!("a.sources.r.{}", setting.trim_start())));
    for (n, sink) in sinks.iter().enumerate() {
        lines.push(format!("a.sinks.c{n}.channel=c{n}"));
        lines.extend(channel.split(' ').map(|setting| format!("a.channels.c{n}.{setting}")));
        lines.extend(sink.split(' ').map(|setting| format!("a.sinks.c{n}.{setting}")));
    }
    lines.join("\n")
}
