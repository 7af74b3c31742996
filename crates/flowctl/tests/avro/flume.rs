//! Real Flume 1.11 between two runners, so that it is both their receiver and their sender.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Range;
use std::process::Command;

use flowctl_testkit::avro::{Client, Collector, Event, OK};
use flowctl_testkit::flume::{Flume, read_folder};
use flowctl_testkit::{
    Authority, Finished, Runner, Sandbox, assert_exactly_once, count_lines, free_address,
    numbered_line, numbered_lines, sandbox,
};

/// One way through: the test, the first runner, Flume, the second runner, and the test again.
struct Lane {
    name: String,
    is_deflated: bool,
    has_tls: bool,
    entry: SocketAddr,
    flume: SocketAddr,
    second: SocketAddr,
    exit: SocketAddr,
    collector: Collector,
}

impl Lane {
    fn new((is_deflated, has_tls): (bool, bool)) -> Self {
        let [entry, flume, second, exit] = [(); 4].map(|()| free_address());
        let name = format!("deflate_{is_deflated}_tls_{has_tls}");
        let collector = Collector::start(exit, |_, _| true);
        Self { name, is_deflated, has_tls, entry, flume, second, exit, collector }
    }

    fn compression(&self) -> &str {
        if self.is_deflated { "deflate" } else { "none" }
    }

    fn settings(&self, tls: &str) -> String {
        format!("compression: {}, {}", self.compression(), if self.has_tls { tls } else { "" })
    }

    fn save(&self, host: &Sandbox, source: &str, sink: &str) {
        let pipeline = format!(
            "
            sources:
              in: {{type: avro, channels: [queue], {source}}}
            channels:
              queue: {{}}
            sinks:
              out: {{type: avro, channel: queue, {sink}}}
            "
        );
        host.save(&format!("{}.yaml", self.name), &pipeline);
    }

    /// The channel is on disk, so that Flume keeps what it has confirmed through a kill.
    fn properties(&self) -> String {
        let Self { name, has_tls, .. } = self;
        let (compression, port, next) = (self.compression(), self.flume.port(), self.second.port());
        format!(
            "
            a.channels.{name}.type = file
            a.channels.{name}.checkpointDir = {name}/checkpoint
            a.channels.{name}.dataDirs = {name}/data
            a.channels.{name}.capacity = 20000
            a.channels.{name}.transactionCapacity = 1000
            a.channels.{name}.minimumRequiredSpace = 1048576
            a.sources.{name}.type = avro
            a.sources.{name}.channels = {name}
            a.sources.{name}.bind = 127.0.0.1
            a.sources.{name}.port = {port}
            a.sources.{name}.compression-type = {compression}
            a.sources.{name}.ssl = {has_tls}
            a.sources.{name}.keystore = keys.p12
            a.sources.{name}.keystore-password = secret
            a.sources.{name}.keystore-type = PKCS12
            a.sinks.{name}.type = avro
            a.sinks.{name}.channel = {name}
            a.sinks.{name}.hostname = 127.0.0.1
            a.sinks.{name}.port = {next}
            a.sinks.{name}.compression-type = {compression}
            a.sinks.{name}.ssl = {has_tls}
            a.sinks.{name}.truststore = keys.p12
            a.sinks.{name}.truststore-password = secret
            a.sinks.{name}.truststore-type = PKCS12
            "
        )
    }
}

/// Gives all three hosts the same certificate. Java trusts that of a key in its trust store.
fn hand_out_keys(hosts: [&Sandbox; 3]) {
    let authority = Authority::new();
    let identity = authority.issue(&["localhost", "127.0.0.1"]);
    for host in hosts {
        host.write("ca.pem", authority.pem());
        host.write("cert.pem", &identity.cert);
        host.write("key.pem", &identity.key);
    }
    let export = "pkcs12 -export -in cert.pem -inkey key.pem -out keys.p12 -passout pass:secret";
    let mut openssl = Command::new("openssl");
    Finished::of(openssl.args(export.split(' ')).current_dir(hosts[1].root())).assert_success();
}

/// Bodies of every byte and of many of Flume's buffers, and headers that stay, vary, come and go.
fn event(number: u64) -> Event {
    let ending = match number % 100 {
        0 => (0..=255).cycle().take(40_000).collect(),
        _ => vec![number as u8, 0, b'\n', 0xff],
    };
    let event = Event::new([numbered_line(number).into_bytes(), ending].concat());
    let event = event.with("host", "主机").with("number", number.to_string());
    if number.is_multiple_of(3) { event.with("third", "") } else { event }
}

/// What has come through, without repeats, and with its headers in the order of their names.
fn arrived(lane: &Lane) -> Vec<Event> {
    let (mut events, mut seen) = (lane.collector.events(), BTreeSet::new());
    events.retain(|event| seen.insert(event.body.clone()));
    events.iter_mut().for_each(|event| event.headers.sort());
    events
}

#[test]
#[ignore = "needs Java, Maven and openssl"]
fn events_pass_both_ways_with_and_without_deflate_and_tls_through_restarts() {
    let (first_host, flume_host, second_host) = (sandbox!(), sandbox!(), sandbox!());
    hand_out_keys([&first_host, &flume_host, &second_host]);
    let lanes = [(false, false), (true, false), (false, true), (true, true)].map(Lane::new);
    let names = Vec::from_iter(lanes.iter().map(|lane| &*lane.name)).join(" ");
    let mut properties = format!("a.sources = {names}\na.channels = {names}\na.sinks = {names}");
    for lane in &lanes {
        let Lane { entry, flume, second, exit, .. } = lane;
        let client = lane.settings("tls: {ca: ../ca.pem}");
        let server = lane.settings("tls: {cert: ../cert.pem, key: ../key.pem}");
        lane.save(
            &first_host,
            &format!("listen: '{entry}'"),
            &format!("address: '{flume}', {client}"),
        );
        lane.save(
            &second_host,
            &format!("listen: '{second}', {server}"),
            &format!("address: '{exit}'"),
        );
        properties += &lane.properties();
    }
    let flume = Flume::new(&flume_host, "a", &properties);
    let send = |numbers: Range<u64>| {
        let events = Vec::from_iter(numbers.map(event));
        lanes.iter().for_each(|lane| assert_eq!(Client::connect(lane.entry).append(&events), OK));
    };
    let expect = |runner: &Runner, count: u64| {
        for lane in &lanes {
            let what = format!("{count} events through {}", lane.name);
            runner.wait_until(&what, || arrived(lane).len() as u64 >= count);
            assert!(arrived(lane) == Vec::from_iter((0..count).map(event)), "{what} differ");
        }
    };

    let (first, second, agent) = (first_host.start(), second_host.start(), flume.start());
    send(0..3000);
    expect(&first, 3000);
    for lane in &lanes {
        assert_eq!(lane.collector.events().len(), 3000, "nothing is repeated without a kill");
    }

    send(3000..4000);
    first.kill();
    second.kill();
    let (first, second) = (first_host.start(), second_host.start());
    expect(&second, 4000);

    send(4000..5000);
    agent.kill();
    send(5000..6000);
    let _agent = flume.start();
    expect(&first, 6000);
    first.finish();
    second.finish();
}

#[test]
#[ignore = "needs Java and Maven"]
fn an_untuned_sink_delivers_to_an_untuned_flume() {
    let (sandbox, peer) = (sandbox!(), free_address());
    let properties = format!(
        "
        a.sources = r
        a.channels = c
        a.sinks = k
        a.sources.r.type = avro
        a.sources.r.bind = 127.0.0.1
        a.sources.r.port = {}
        a.sources.r.channels = c
        a.channels.c.type = memory
        a.sinks.k.type = file_roll
        a.sinks.k.channel = c
        a.sinks.k.sink.directory = out
        a.sinks.k.sink.rollInterval = 0
        a.sinks.k.sink.serializer = header_and_text
        ",
        peer.port()
    );
    let pipeline = format!(
        r"
        sources:
          in:
            type: taildir
            paths: [../in/app.log]
            interceptors: [{{type: regex_extractor, regex: '(?-u)^(?<raw>\xff)'}}]
            channels: [queue]
        channels:
          queue: {{}}
        sinks:
          out: {{type: avro, channel: queue, address: '{peer}'}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
    sandbox.write("in/app.log", [numbered_lines(0..20_000).as_bytes(), b"\xff\n"].concat());
    let agent = Flume::new(&sandbox, "a", &properties).listening_on([peer]).start();
    sandbox.flowctl(&["validate", "--connect"]).assert_success();
    let runner = sandbox.start();
    agent.wait_until("the lines", || count_lines(&read_folder(&sandbox, "out")) > 20_000);
    runner.finish();

    // Flume reads a header that is not UTF-8 as text, and leaves the body alone.
    let last = ["{raw=\u{fffd}} ".as_bytes(), b"\xff\n"].concat();
    let written = read_folder(&sandbox, "out");
    let lines = String::from_utf8_lossy(written.strip_suffix(&last[..]).unwrap());
    assert_exactly_once(lines.replace("{} ", "").as_bytes(), 0..20_000);
    let refusals = agent.log().matches("Unable to process event batch").count();
    assert!((1..10).contains(&refusals), "Flume refused {refusals} calls");
}
