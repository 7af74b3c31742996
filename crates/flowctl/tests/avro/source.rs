//! What the source confirms, and what bad senders cost.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

use flate2::write::{ZlibDecoder, ZlibEncoder};
use flowctl_testkit::avro::{Client, Event, FAILED, OK, append_batch, frame, handshake};
use flowctl_testkit::{
    Runner, Sandbox, assert_exactly_once, connect, free_address, numbered_line, sandbox, scaled,
};

fn save(sandbox: &Sandbox, address: SocketAddr, source: &str, channel: &str) {
    let pipeline = format!(
        "
        sources:
          in: {{type: avro, listen: '{address}', channels: [queue], {source}}}
        channels:
          queue: {{{channel}}}
        sinks:
          out: {{type: file, channel: queue, path: ../out/events}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
}

fn start(source: &str, channel: &str) -> (Sandbox, SocketAddr, Runner) {
    let (sandbox, address) = (sandbox!(), free_address());
    save(&sandbox, address, source, channel);
    let runner = sandbox.start();
    (sandbox, address, runner)
}

fn numbered(numbers: Range<u64>) -> Vec<Event> {
    numbers.map(|number| Event::new(numbered_line(number))).collect()
}

/// The runner may close the connection before it has read it all.
fn assert_closed_without_a_reply(address: SocketAddr, bytes: &[u8]) {
    let (mut stream, mut reply) = (connect(address), Vec::new());
    let _ = stream.write_all(bytes);
    let outcome = stream.read_to_end(&mut reply).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
}

fn deflated(plain: &[u8]) -> Vec<u8> {
    let mut zlib = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(plain).and_then(|()| zlib.flush()).unwrap();
    zlib.get_ref().clone()
}

/// Reads a deflated stream until it has held `count` replies that say `OK`.
fn await_deflated_oks(stream: &mut TcpStream, zlib: &mut ZlibDecoder<Vec<u8>>, count: usize) {
    loop {
        let mut plain = &zlib.get_ref()[..];
        let replies = std::iter::from_fn(|| flowctl_testkit::avro::read_frame(&mut plain).ok());
        if replies.filter(|(_, reply)| reply.ends_with(OK)).count() == count {
            return;
        }
        let mut bytes = [0; 4096];
        let length = stream.read(&mut bytes).unwrap();
        assert!(length > 0, "the connection was closed");
        zlib.write_all(&bytes[..length]).and_then(|()| zlib.flush()).unwrap();
    }
}

#[test]
fn what_was_confirmed_survives_a_kill() {
    let (sandbox, address, mut runner) = start("", "");
    let kills = scaled(50);
    for round in 0..kills {
        sandbox.flowctl(&["pause", "p/out"]).assert_success();
        assert_eq!(Client::connect(address).append(&numbered(round * 500..round * 500 + 500)), OK);
        runner.kill();
        runner = sandbox.start();
    }
    runner.finish();
    assert_exactly_once(&sandbox.read("out/events"), 0..kills * 500);
}

#[test]
fn garbage_and_lying_lengths_cost_their_connection_alone() {
    let (sandbox, address, runner) = start("", "");
    let mut honest = Client::connect(address);
    let words = |words: [u32; 3]| words.map(u32::to_be_bytes).concat();
    let attacks = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        words([1, 1, u32::MAX]),
        words([1, 1, 16 << 20]),
        words([1, u32::MAX, 0]),
        words([1, 0, 0]),
        frame(1, b"not a handshake"),
        frame(1, &vec![0; 17 << 20]),
        deflated(&frame(1, &[handshake(), append_batch(&numbered(0..9))].concat())),
    ];
    for (number, attack) in (0..).zip(&attacks) {
        assert_closed_without_a_reply(address, attack);
        assert_eq!(honest.append(&numbered(number..number + 1)), OK);
    }
    // These promise much, and the next two send all but the end of a call and leave or stay.
    let liar = |_| {
        let mut stream = connect(address);
        stream.write_all(&words([1, 1, 15 << 20])).map(|()| stream).unwrap()
    };
    let _liars: Vec<_> = (0..100).map(liar).collect();
    let most = frame(1, &append_batch(&numbered(0..1000)));
    let mut stalled = Client::connect(address);
    Client::connect(address).0.write_all(&most[..most.len() - 1]).unwrap();
    stalled.0.write_all(&most[..most.len() - 1]).unwrap();
    assert_eq!(honest.append(&numbered(8..9)), OK);

    assert!(runner.process().peak_rss() < 128 << 20);
    assert!(runner.log().contains("not Avro RPC"));
    let status = runner.finish();
    assert_eq!(status.source("p/in")["counters"]["connections_refused"], attacks.len());
    assert_exactly_once(&sandbox.read("out/events"), 0..9);
}

#[test]
fn a_deflate_bomb_costs_its_connection_alone() {
    let (sandbox, address, runner) = start("compression: deflate, max_request_size: 4MiB", "");
    let before = runner.process().peak_rss();
    // A megabyte of input that would be a gigabyte, in buffers that are each under the limit.
    let head = deflated(&[1u32, 1024].map(u32::to_be_bytes).concat());
    let buffer = deflated(&[&(1u32 << 20).to_be_bytes()[..], &vec![0; 1 << 20]].concat());
    assert_closed_without_a_reply(address, &[head, buffer[2..].repeat(1024)].concat());
    runner.wait_for_log("max_request_size");
    assert_closed_without_a_reply(address, &frame(1, &handshake()));

    let mut honest = connect(address);
    let call = [handshake(), append_batch(&numbered(0..10))].concat();
    honest.write_all(&deflated(&frame(1, &call))).unwrap();
    await_deflated_oks(&mut honest, &mut ZlibDecoder::new(Vec::new()), 1);
    assert!(runner.process().peak_rss() < before + (32 << 20));
    runner.finish();
    assert_exactly_once(&sandbox.read("out/events"), 0..10);
}

#[test]
fn a_bad_call_is_refused_whole_and_its_connection_goes_on() {
    let (sandbox, address, runner) = start("", "");
    let mut client = Client::connect(address);
    let named = |(number, event): (usize, Event)| event.with(format!("name-{number}"), "x");
    let many_names: Vec<_> = numbered(0..100_000).into_iter().enumerate().map(named).collect();
    let whole = append_batch(&numbered(0..1000));
    for (call, cause) in [
        (&append_batch(&many_names)[..], "over 1024 different header names"),
        (&whole[..whole.len() - 9], "ends in the middle"),
        (b"\x00\x16appendBatch\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00\x00", "ends in the middle"),
        (b"\x00\x08ping", "only `append` and `appendBatch`"),
    ] {
        client.send(call);
        let reply = client.reply();
        assert!(reply[1] == 1 && String::from_utf8_lossy(&reply).contains(cause), "{reply:?}");
    }
    assert_eq!(client.append(&many_names[..1000]), OK);
    assert!(runner.process().peak_rss() < 128 << 20);
    assert_eq!(runner.finish().source("p/in")["counters"]["bad_requests"], 4);
    assert_exactly_once(&sandbox.read("out/events"), 0..1000);
}

#[test]
fn a_call_that_the_channel_cannot_hold_is_refused_whole() {
    let (sandbox, address, runner) = start("", "type: memory, max_size: 1MiB");
    sandbox.flowctl(&["pause", "p/out"]).assert_success();
    let mut client = Client::connect(address);
    assert_eq!(client.append(&numbered(0..10)), OK);
    assert_eq!(client.append(&numbered(10..50_000)), FAILED);
    assert_eq!(runner.status().channel("p/queue")["queued"], 10);

    // An empty channel takes any one call, or its sender would never get further.
    sandbox.flowctl(&["resume", "p/out"]).assert_success();
    assert_eq!(client.append(&numbered(10..50_000)), OK);
    runner.finish();
    assert_exactly_once(&sandbox.read("out/events"), 0..50_000);
}

#[test]
fn the_handshake_and_the_deflate_stream_survive_edits_in_the_middle_of_a_call() {
    let (sandbox, address, runner) = start("compression: deflate", "");
    let (mut stream, mut replies) = (connect(address), ZlibDecoder::new(Vec::new()));
    let mut zlib = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    let mut greeting = handshake();
    let edits = ["compression: deflate, max_request_size: 8MiB", "compression: none"];
    for (round, edit) in (0..).zip(edits) {
        // Three calls in one write, which the sender need not follow with anything.
        for first in (round * 300..).step_by(100).take(3) {
            let call = [std::mem::take(&mut greeting), append_batch(&numbered(first..first + 100))];
            zlib.write_all(&frame(1, &call.concat())).unwrap();
        }
        zlib.flush().unwrap();
        let bytes = std::mem::take(zlib.get_mut());
        stream.write_all(&bytes[..bytes.len() / 2]).unwrap();
        save(&sandbox, address, edit, "");
        runner.reload();
        stream.write_all(&bytes[bytes.len() / 2..]).unwrap();
        await_deflated_oks(&mut stream, &mut replies, 3 * (round as usize + 1));
    }
    assert_eq!(runner.finish().source("p/in")["starts"], 3);
    assert_exactly_once(&sandbox.read("out/events"), 0..600);
}
