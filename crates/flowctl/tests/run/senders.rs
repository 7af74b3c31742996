use std::io::Write;
use std::net::SocketAddr;

use flowctl_testkit::{
    Audit, Runner, Sandbox, Traffic, assert_exactly_once, connect, free_address, numbered_line,
    numbered_lines, sandbox,
};

const MIB: u64 = 1 << 20;

fn start(sandbox: &Sandbox, source: &str, channel: &str) -> (Runner, SocketAddr) {
    let address = free_address();
    sandbox.save(
        "web.yaml",
        &format!(
            "
        sources: {{in: {{type: netcat, listen: '{address}', channels: [queue], {source}}}}}
        channels: {{queue: {{{channel}}}}}
        sinks: {{out: {{type: file, channel: queue, path: ../out/all.log}}}}
    "
        ),
    );
    (sandbox.start(), address)
}

#[test]
fn a_sender_that_writes_and_closes_loses_nothing_and_bytes_pass_unchanged() {
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "", "");
    let sent =
        [numbered_lines(0..100_000).as_bytes(), b"\xff\xfe\x00 not UTF-8\nno line end"].concat();
    connect(address).write_all(&sent).unwrap();
    runner.wait_for_lines("out/all.log", 100_002);
    runner.finish();
    assert!(sandbox.read("out/all.log") == [&sent[..], b"\n"].concat());
}

#[test]
fn a_stop_takes_in_what_was_sent_even_when_the_channel_is_full() {
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "", "type: memory, max_size: 64KiB");
    sandbox.flowctl(&["pause", "web/out"]).assert_success();
    let mut sender = connect(address);
    sender.write_all(numbered_lines(0..4_000).as_bytes()).unwrap();
    runner.wait_for_status("a full channel", |it| it.channel("web/queue")["queued"] != 0);
    sender.write_all(numbered_lines(4_000..8_000).as_bytes()).unwrap();
    runner.stop().assert_success();

    sandbox.start().finish();
    assert_exactly_once(&sandbox.read("out/all.log"), 0..8_000);
}

#[test]
fn a_sender_that_never_reads_its_replies_is_not_held_up() {
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "ack: true", "type: memory");
    let mut sender = connect(address);
    // Their replies are more than the kernel and the runner together will keep.
    sender.write_all(&vec![b'\n'; 10_000_000]).unwrap();
    runner.wait_for_status("every line", |it| it.source("web/in")["received"] == 10_000_000);
    assert_eq!(Traffic::numbered(0..10).send_to(address).finish().acknowledged, 10);
    assert_eq!(runner.finish().source("web/in")["counters"]["senders_not_reading_replies"], 1);
}

#[test]
fn an_endless_line_is_split_and_counted_in_bounded_memory() {
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "", "");
    let idle = runner.process().rss();
    let mut sender = connect(address);
    (0..200).for_each(|_| sender.write_all(&vec![b'x'; MIB as usize]).unwrap());
    drop(sender);
    runner.wait_for_status("every piece", |it| it.channel("web/queue")["delivered"] == 200);

    let grown = runner.process().peak_rss() - idle;
    assert!(grown < 64 * MIB, "memory grew by {grown} bytes");
    assert!(runner.finish().source("web/in")["counters"]["lines_split"].as_u64() >= Some(1));
    assert_eq!(sandbox.path("out/all.log").metadata().unwrap().len(), 200 * (MIB + 1));
}

#[test]
fn ten_thousand_idle_connections_cost_little_and_still_work() {
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "", "type: memory");
    let idle = runner.process().rss();

    // Each has begun a line, which the runner must hold.
    let begin = |number| {
        let mut sender = connect(address);
        sender.write_all(numbered_line(number).as_bytes()).unwrap();
        sender
    };
    let senders: Vec<_> = (0..10_000).map(begin).collect();
    runner.wait_for_status("the senders", |it| it.source("web/in")["connections"] == 10_000);
    let grown = runner.process().rss() - idle;
    println!("10,000 connections took {grown} bytes");
    assert!(grown < 32 * MIB);

    senders.iter().for_each(|mut sender| sender.write_all(b"\n").unwrap());
    runner.wait_for_lines("out/all.log", 10_000);
    runner.finish();
    Audit::of(&sandbox.read("out/all.log"), 0..10_000).in_any_order().assert_exactly_once();
}

#[test]
fn senders_that_stall_in_long_lines_do_not_shut_others_out() {
    let sandbox = sandbox!();
    let (runner, address) = start(&sandbox, "", "type: memory");
    let stall = |_| {
        let mut sender = connect(address);
        sender.write_all(&[b'x'; 20_000]).unwrap();
        sender
    };
    let stalled: Vec<_> = (0..40).map(stall).collect();
    Traffic::numbered(0..50_000).send_to(address).finish();
    runner.wait_until("the other sender's lines", || {
        sandbox.text("out/all.log").contains(&numbered_line(49_999))
    });

    drop(stalled);
    runner.wait_for_lines("out/all.log", 50_040);
    runner.finish();
    let output = sandbox.text("out/all.log");
    let (long, numbered): (Vec<_>, Vec<_>) =
        output.split_inclusive('\n').partition(|line| line.starts_with('x'));
    assert_eq!(long.concat().len(), 40 * 20_001);
    assert_exactly_once(numbered.concat().as_bytes(), 0..50_000);
}
