use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

use flowctl_codec::Compression;
use flowctl_testkit::http::{Message, post};
use flowctl_testkit::{Audit, assert_exactly_once, connect, numbered_line, numbered_lines};
use serde_json::{Value, json};

use crate::{MIB, Site, assert_closed, counter};

struct Sender(BufReader<TcpStream>);

impl Sender {
    fn to(site: &Site) -> Self {
        Self(BufReader::new(connect(site.address)))
    }

    fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    fn status(&mut self) -> u16 {
        Message::read(&mut self.0).unwrap().status()
    }
}

fn array(numbers: Range<u64>) -> Vec<u8> {
    numbers.map(|it| json!({"body": numbered_line(it)})).collect::<Value>().to_string().into()
}

fn lines(numbers: Range<u64>) -> Vec<u8> {
    post("", numbered_lines(numbers).as_bytes())
}

#[test]
fn pipelined_requests_are_answered_in_order_through_an_edit_and_survive_a_kill() {
    let site = Site::new();
    let runner = site.start("type: http");
    site.sandbox.flowctl(&["pause", "p/out"]).assert_success();
    let mut sender = Sender::to(&site);
    let mut half_bad = array(900..1000);
    half_bad.truncate(half_bad.len() / 2);
    let last = post("Expect: 100-continue\r\n", &array(100..200));
    let (before, after) = last.split_at(last.len() - 50);
    sender.write(&[&post("", &array(0..100)), &post("", &half_bad), before].concat());
    assert_eq!([sender.status(), sender.status(), sender.status()], [200, 400, 100]);

    site.save("type: http, max_request_size: 1MiB");
    runner.reload().assert_says("source in replaced");
    assert_eq!(sender.write(after).status(), 200);
    runner.kill();
    site.sandbox.start().finish();
    assert_exactly_once(&site.output(), 0..200);
}

#[test]
fn a_full_channel_answers_503_and_takes_no_part_of_the_request() {
    let site = Site { channel: "type: memory, max_size: 64KiB", ..Site::new() };
    let runner = site.start("type: http, format: lines");
    site.sandbox.flowctl(&["pause", "p/out"]).assert_success();
    let mut sender = Sender::to(&site);
    assert_eq!(sender.write(&lines(0..1500)).status(), 200);
    assert_eq!(sender.write(&lines(1500..3000)).status(), 503);
    assert_eq!(runner.status().source("p/in")["received"], 1500);
    assert_eq!(counter(&runner, "requests_refused_full"), 1);

    site.sandbox.flowctl(&["resume", "p/out"]).assert_success();
    runner.wait_until_drained();
    assert_eq!(sender.write(&lines(1500..3000)).status(), 200);
    runner.finish();
    assert_exactly_once(&site.output(), 0..3000);
}

#[test]
fn a_request_that_a_stop_cuts_short_gets_no_status_that_would_end_its_retries() {
    let site = Site::new();
    let runner = site.start("type: http, format: lines");
    let mut sender = Sender::to(&site);
    assert_eq!(sender.write(&[&lines(0..10), &lines(10..20)[..100]].concat()).status(), 200);
    runner.finish();
    assert!(Message::read(&mut sender.0).is_err());
    assert_exactly_once(&site.output(), 0..10);
}

#[test]
fn only_the_right_token_is_let_in() {
    let site = Site::new();
    site.sandbox.write("in/token", "open-sesame\n");
    let runner = site.start("type: http, token: '${file:../in/token}'");
    let status = |header: &str| Sender::to(&site).write(&post(header, &array(0..1))).status();
    for wrong in ["Bearer open-sesam", "Bearer open-sesame1", "Basic open-sesame", "Bearer "] {
        assert_eq!(status(&format!("Authorization: {wrong}\r\n")), 401);
    }
    assert_eq!([status(""), status("authorization: bearer open-sesame\r\n")], [401, 200]);
    assert!(!runner.log().contains("open-sesam"));
    runner.finish();
    assert_exactly_once(&site.output(), 0..1);
}

#[test]
fn garbage_a_lying_length_and_a_bomb_cost_only_their_own_request() {
    let site = Site::new();
    let runner = site.start("type: http, format: lines");
    let (idle, mut honest) = (runner.process().rss(), Sender::to(&site));
    let member = Compression::Gzip.member(vec![vec![b'x'; 1 << 20].into()]).unwrap().concat();
    for (bytes, status) in [
        (b"\x16\x03\x01 garbage\n".to_vec(), 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 4000000000\r\n\r\nshort\n".to_vec(), 413),
        // This sender reads only once it has written everything.
        (post("", &vec![b'x'; 12 << 20]), 413),
        (post("Content-Encoding: gzip\r\nConnection: close\r\n", &member.repeat(1000)), 413),
    ] {
        let mut sender = Sender::to(&site);
        assert_eq!(sender.write(&bytes).status(), status);
        assert_closed(&mut sender.0);
    }
    Sender::to(&site).write(&lines(50..100)[..500]);
    runner.wait_for_log("a request was cut short");
    assert_eq!(honest.write(&lines(0..10)).status(), 200);
    assert!(runner.process().peak_rss() < idle + 40 * MIB);
    runner.finish();
    assert_exactly_once(&site.output(), 0..10);
}

#[test]
fn on_a_crowded_listener_stalled_requests_are_cut_and_a_slow_one_is_not() {
    let site = Site::new();
    let runner = site.start("type: http, format: lines");
    let (request, mut slow) = (lines(0..4000), Sender::to(&site));
    let mut pieces = request.chunks(500);
    pieces.by_ref().take(20).for_each(|piece| _ = slow.write(piece));
    // More than there are large buffers, so that some always wait for one.
    let stall = |_| {
        let mut sender = Sender::to(&site);
        sender.write(&lines(9000..9900)[..4200]);
        sender
    };
    let mut stalled: Vec<_> = (0..70).map(stall).collect();
    for piece in pieces {
        slow.write(piece);
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(slow.status(), 200);
    assert_eq!(stalled[0].status(), 408);
    drop(stalled);
    runner.finish();
    Audit::of(&site.output(), 0..4000).assert_exactly_once();
}
