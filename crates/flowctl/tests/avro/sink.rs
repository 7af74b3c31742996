//! The sink against peers that are strict, slow, silent or gone.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flowctl_testkit::avro::{Client, Collector, Event, OK};
use flowctl_testkit::{Audit, Sandbox, assert_exactly_once, free_address, numbered_lines, sandbox};

fn save(sandbox: &Sandbox, peer: SocketAddr, channel: &str, sink: &str) {
    let pipeline = format!(
        "
        sources:
          in: {{type: taildir, paths: [../in/app.log], channels: [queue]}}
        channels:
          queue: {{type: {channel}}}
        sinks:
          out: {{type: avro, channel: queue, address: 'localhost:{}', {sink}}}
        ",
        peer.port()
    );
    sandbox.save("p.yaml", &pipeline);
}

/// A pipeline that has `lines` numbered lines to send to the returned address.
fn with_lines(lines: u64, channel: &str, sink: &str) -> (Sandbox, SocketAddr) {
    let (sandbox, peer) = (sandbox!(), free_address());
    sandbox.write("in/app.log", numbered_lines(0..lines));
    save(&sandbox, peer, channel, sink);
    (sandbox, peer)
}

fn taken(collector: &Collector) -> usize {
    collector.call_sizes().iter().sum()
}

#[test]
fn calls_are_as_large_as_the_peer_takes() {
    for (capacity, settings, largest) in [
        (100, "", 100..=100),
        (30, "", 10..=10),
        (1000, "", 1000..=1000),
        (usize::MAX, "", 5000..=usize::MAX),
        (usize::MAX, "batch_size: 250", 250..=250),
    ] {
        let (sandbox, peer) = with_lines(30_000, "memory", settings);
        let refusals = Arc::new(AtomicUsize::new(0));
        let counter = refusals.clone();
        let collector = Collector::start(peer, move |_, events| {
            counter.fetch_add((events.len() > capacity).into(), SeqCst);
            events.len() <= capacity
        });
        let runner = sandbox.start();
        runner.wait_until("all events", || taken(&collector) >= 30_000);
        runner.finish();
        assert_exactly_once(&collector.lines(), 0..30_000);
        assert!(largest.contains(collector.call_sizes().iter().max().unwrap()), "{capacity}");
        assert!(refusals.load(SeqCst) <= 2);
    }
}

#[test]
fn an_outage_an_edit_and_a_stop_in_the_middle_of_a_batch_repeat_nothing() {
    for channel in ["file", "memory"] {
        // The lines are one batch, of which the peer takes a few calls at a time.
        let (sandbox, peer) = with_lines(5000, channel, "");
        let room = Arc::new(AtomicUsize::new(0));
        let shared = room.clone();
        let collector = Collector::start(peer, move |collector, events| {
            events.len() <= 100 && taken(collector) + events.len() <= shared.load(SeqCst)
        });
        let let_in = |runner: &flowctl_testkit::Runner, events| {
            room.store(events, SeqCst);
            runner.wait_until("the peer to fill up", || taken(&collector) == events);
        };
        let runner = sandbox.start();
        let_in(&runner, 350);
        runner.wait_for_log("its channel is full");
        let_in(&runner, 700);
        save(&sandbox, peer, channel, "timeout: 20s");
        runner.reload();
        let_in(&runner, 1234);
        runner.stop().assert_success();
        let runner = sandbox.start();
        let_in(&runner, 5000);
        assert_eq!(runner.finish().channel("p/queue")["delivered"], 5000);
        assert_exactly_once(&collector.lines(), 0..5000);
    }
}

#[test]
fn the_rest_of_a_batch_goes_to_the_sink_that_replaces_this_one() {
    let (sandbox, peer) = with_lines(1000, "file", "");
    let collector = Collector::start(peer, |it, events| taken(it) + events.len() <= 300);
    let runner = sandbox.start();
    runner.wait_until("the peer to fill up", || taken(&collector) == 300);
    let pipeline = sandbox.text("pipelines/p.yaml");
    let (kept, _) = pipeline.split_once("type: avro").unwrap();
    sandbox.save("p.yaml", &format!("{kept}type: file, channel: queue, path: ../out/rest}}"));
    runner.reload();
    runner.finish();
    assert_exactly_once(&[collector.lines(), sandbox.read("out/rest")].concat(), 0..1000);
}

#[test]
fn a_call_that_gets_no_answer_is_sent_again_and_counted() {
    let (sandbox, peer) = with_lines(1000, "file", "timeout: 1s, batch_size: 100");
    let calls = AtomicUsize::new(0);
    let collector = Collector::start(peer, move |_, _| {
        let hangs = calls.fetch_add(1, SeqCst) == 3;
        hangs.then(|| std::thread::sleep(Duration::from_secs(600))).is_none()
    });
    let runner = sandbox.start();
    runner.wait_for_log("no answer within 1s");
    let status = runner.finish();
    let counted = status.sink("p/out")["counters"]["possibly_repeated"].as_u64().unwrap();
    let repeated = Audit::of(&collector.lines(), 0..1000).assert_at_least_once();
    assert!(counted >= 100 && repeated <= counted - 100, "{repeated} of {counted}");
}

#[test]
fn headers_and_bodies_pass_byte_for_byte() {
    let (sandbox, address, peer) = (sandbox!(), free_address(), free_address());
    let pipeline = format!(
        "
        sources:
          in: {{type: avro, listen: '{address}', channels: [queue]}}
        channels:
          queue: {{}}
        sinks:
          out: {{type: avro, channel: queue, address: '{peer}'}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
    let (collector, runner) = (Collector::start(peer, |_, _| true), sandbox.start());
    let events = [
        Event::new(Vec::from_iter(0..=255)).with("all", "same").with("主机", b"\xff\x00\xc3"),
        Event::new("").with("all", "same").with("", ""),
        Event::new(vec![b'\n'; 5 << 20]).with("all", "same"),
    ];
    assert_eq!(Client::connect(address).append(&events), OK);
    runner.finish();
    assert!(collector.events() == events);
}

#[test]
fn validate_connect_tells_a_collector_from_anything_else_and_sends_no_event() {
    let (sandbox, peer) = with_lines(10, "file", "");
    let check = || sandbox.flowctl(&["validate", "--connect"]);
    check().assert_code(1).assert_says("cannot connect to localhost");
    let collector = Collector::start(peer, |_, _| true);
    check().assert_success();
    assert_eq!(taken(&collector), 0);

    let web_server = TcpListener::bind(free_address()).unwrap();
    save(&sandbox, web_server.local_addr().unwrap(), "file", "");
    let answering = std::thread::spawn(move || {
        let (mut stream, _) = web_server.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").map(|()| stream).unwrap()
    });
    check().assert_code(1).assert_says("not Avro RPC");
    answering.join().unwrap();
}

#[test]
fn moving_a_channel_leaves_out_what_the_peer_has_taken() {
    let (sandbox, peer) = with_lines(1000, "file", "");
    let collector = Collector::start(peer, |it, events| taken(it) + events.len() <= 300);
    let spare = "
        sources: {none: {type: taildir, paths: [../in/none.log], channels: [queue]}}
        channels: {queue: {}}
        sinks: {out: {type: file, channel: queue, path: ../out/moved.log}}
    ";
    sandbox.save("spare.yaml", spare);
    let runner = sandbox.start();
    runner.wait_for_log("its channel is full");

    sandbox.flowctl(&["channel", "move", "p/queue", "spare/queue", "--yes"]).assert_success();
    runner.finish();
    assert_exactly_once(&[collector.lines(), sandbox.read("out/moved.log")].concat(), 0..1000);
}
