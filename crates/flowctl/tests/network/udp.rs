use std::net::UdpSocket;
use std::ops::Range;

use flowctl_testkit::{assert_exactly_once, numbered_line};
use serde_json::json;

use crate::{OUTPUT, Site, counter};

const SOURCE: &str = "type: netcat, protocol: udp";

fn send(site: &Site, numbers: Range<u64>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    numbers.for_each(|it| _ = socket.send_to(numbered_line(it).as_bytes(), site.address).unwrap());
}

#[test]
fn the_socket_survives_edits_a_move_to_another_file_and_a_stop() {
    let site = Site::new();
    let runner = site.start(SOURCE);
    for round in 0..10 {
        site.save(&format!("{SOURCE}, max_line_size: {}KiB", round + 1));
        std::thread::scope(|scope| {
            scope.spawn(|| send(&site, round * 100..round * 100 + 100));
            runner.reload().assert_says("source in replaced");
        });
    }
    runner.wait_for_lines(OUTPUT, 1000);

    std::fs::remove_file(site.sandbox.path("pipelines/p.yaml")).unwrap();
    runner.reload();
    send(&site, 1000..1100);
    site.sandbox.save("other.yaml", &site.pipeline(SOURCE));
    runner.reload();
    runner.wait_for_lines(OUTPUT, 1100);

    site.sandbox.flowctl(&["pause", "other/in"]).assert_success();
    send(&site, 1100..1200);
    runner.stop().assert_success();
    site.sandbox.start().finish();
    assert_exactly_once(&site.output(), 0..1200);
}

#[test]
fn tcp_and_udp_share_a_port_and_two_udp_sources_do_not() {
    let site = Site::new();
    site.sandbox.save("q.yaml", &site.pipeline(SOURCE).replace("all.log", "q.log"));
    site.save(SOURCE);
    site.sandbox.flowctl(&["validate"]).assert_code(1).assert_says("listen on the same address");
    let runner = site.start("type: netcat");
    send(&site, 0..10);
    runner.wait_for_lines("out/q.log", 10);
    flowctl_testkit::Traffic::numbered(0..5).send_to(site.address).finish();
    runner.wait_for_lines(OUTPUT, 5);
    runner.finish();
}

#[test]
fn each_line_of_a_datagram_is_an_event_of_its_own_sender() {
    let site = Site::with_headers();
    let runner = site.start(&format!("{SOURCE}, client_ip_header: ip, allow: [127.0.0.0/30]"));
    for (host, datagram) in [(1, "a\r\nb"), (4, "stranger"), (2, ""), (2, "c\n")] {
        let socket = UdpSocket::bind(format!("127.0.0.{host}:0")).unwrap();
        socket.send_to(datagram.as_bytes(), site.address).unwrap();
    }
    runner.wait_for_lines(OUTPUT, 3);
    assert_eq!(counter(&runner, "datagrams_refused"), 1);
    runner.finish();
    let event = |(ip, body)| json!({"headers": {"ip": ip}, "body": body});
    assert_eq!(
        site.events(),
        [("127.0.0.1", "a"), ("127.0.0.1", "b"), ("127.0.0.2", "c")].map(event)
    );
}

#[test]
fn every_datagram_is_received_or_counted_as_dropped() {
    const SENT: u64 = 1000;
    let site = Site { sink: "type: discard".into(), channel: "type: memory", ..Site::new() };
    let runner = site.start(SOURCE);
    site.sandbox.flowctl(&["pause", "p/in"]).assert_success();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    (0..SENT).for_each(|_| _ = socket.send_to(&[b'x'; 60_000], site.address).unwrap());
    runner.wait_for_log("the kernel dropped");
    site.sandbox.flowctl(&["resume", "p/in"]).assert_success();
    runner.wait_until("the books to balance", || {
        let received = runner.status().source("p/in")["received"].as_u64().unwrap();
        received > 0 && received + counter(&runner, "datagrams_dropped") == SENT
    });
    runner.finish();
}
