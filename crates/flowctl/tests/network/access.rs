//! `allow` and `max_connections`.

use std::io::Write;
use std::net::TcpStream;

use flowctl_testkit::{assert_exactly_once, connect, numbered_lines};

use crate::{OUTPUT, Site, assert_closed, counter};

#[test]
fn a_narrowed_list_closes_open_connections_and_keeps_what_they_had_sent() {
    let site = Site::new();
    let runner = site.start("type: netcat, allow: [127.0.0.0/8]");
    let mut sender = connect(site.address);
    sender.write_all(numbered_lines(0..1).as_bytes()).unwrap();
    runner.wait_for_lines(OUTPUT, 1);

    site.save("type: netcat, allow: [127.0.0.1]");
    runner.reload();
    sender.write_all(numbered_lines(1..1000).as_bytes()).unwrap();
    site.save("type: netcat, allow: [127.0.0.2]");
    runner.reload().assert_says("unless `allow` or `tls` now refuses");
    assert_closed(&mut sender);
    runner.wait_for_log("closed a connection from 127.0.0.1: `allow` no longer lists it");

    for _ in 0..50 {
        let mut stranger = connect(site.address);
        let _ = stranger.write_all(b"not allowed\n");
        assert_closed(&mut stranger);
    }
    runner.wait_until("the refusals", || counter(&runner, "connections_refused") == 51);
    assert_eq!(runner.log().matches("closed a connection").count(), 10);
    runner.finish();
    assert_exactly_once(&site.output(), 0..1000);
}

#[test]
fn a_connection_beyond_the_limit_is_closed_until_another_ends() {
    let site = Site::new();
    let runner = site.start("type: netcat, max_connections: 2");
    let open =
        |count| runner.wait_for_status("senders", |it| it.source("p/in")["connections"] == count);
    let send = |mut sender: &TcpStream, number| {
        sender.write_all(numbered_lines(number..number + 1).as_bytes()).unwrap();
        runner.wait_for_lines(OUTPUT, number + 1);
    };
    let (first, second) = (connect(site.address), connect(site.address));
    assert_closed(&mut connect(site.address));
    runner.wait_for_log("`max_connections` are open already");
    send(&first, 0);
    drop(second);
    open(1);
    send(&connect(site.address), 1);
    runner.finish();
    assert_exactly_once(&site.output(), 0..2);
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_cause() {
    let site = Site::new();
    site.sandbox.write("pipelines/tls/text.pem", "no certificate");
    for (source, cause) in [
        ("type: netcat, allow: [example.com]", "names are not looked up"),
        ("type: netcat, protocol: udp, ack: true", "`ack` needs TCP"),
        ("type: syslog, protocol: udp, tls: {cert: a, key: b}", "`tls` needs TCP"),
        ("type: http, tls: {cert: tls/text.pem, key: tls/text.pem}", "holds no certificate"),
        ("type: http, token: ' '", "not empty"),
    ] {
        site.save(source);
        site.sandbox.flowctl(&["validate"]).assert_code(1).assert_says(cause);
    }
}
