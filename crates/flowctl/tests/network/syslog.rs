use std::io::Write;
use std::net::UdpSocket;

use flowctl_testkit::connect;
use serde_json::json;

use crate::{MIB, OUTPUT, Site, assert_closed, counter};

#[test]
fn a_datagram_is_one_message_and_one_that_does_not_parse_is_whole() {
    let site = Site::with_headers();
    let runner = site.start("type: syslog, protocol: udp, keep_fields: true");
    let parsed = "<34>1 2003-10-11T22:14:15.003Z box su - - - two\nlines";
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for datagram in [parsed, "<999>what\0"] {
        socket.send_to(datagram.as_bytes(), site.address).unwrap();
    }
    runner.wait_for_lines(OUTPUT, 2);
    assert_eq!(counter(&runner, "messages_not_parsed"), 1);
    runner.finish();
    let headers = json!({
        "Facility": "4", "Severity": "2", "priority": "34", "version": "1",
        "timestamp": "1065910455003", "host": "box", "app_name": "su",
    });
    let invalid = json!({"headers": {"flume.syslog.status": "Invalid"}, "body": "<999>what"});
    assert_eq!(site.events(), [json!({"headers": headers, "body": parsed}), invalid]);
}

#[test]
fn a_lying_length_or_an_endless_line_costs_only_its_connection() {
    let site = Site::new();
    let runner = site.start("type: syslog");
    let idle = runner.process().rss();
    let mut honest = connect(site.address);
    honest.write_all(b"28 <13>Oct 11 22:14:15 box").unwrap();

    let mut liar = connect(site.address);
    liar.write_all(b"<13>Oct 11 22:14:15 box before\n2000000000 <13>x").unwrap();
    assert_closed(&mut liar);
    runner.wait_for_log("declares 2000000000 bytes");
    runner.wait_for_lines(OUTPUT, 1);
    honest.write_all(b" late").unwrap();
    runner.wait_for_lines(OUTPUT, 2);

    let mut endless = connect(site.address);
    (0..100).for_each(|_| endless.write_all(&[b'x'; 1 << 20]).unwrap());
    drop(endless);
    runner.wait_for_status("the pieces", |it| it.source("p/in")["received"] == 102);
    assert!(runner.process().peak_rss() < idle + 64 * MIB);
    runner.finish();
    assert!(site.output().starts_with(b"before\nlate\nxxx"));
}
