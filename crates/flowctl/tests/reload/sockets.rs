//! Sockets and connections outlive their source.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use flowctl_testkit::{
    Traffic, assert_exactly_once, connect, free_address, numbered_lines, sandbox,
};

use crate::{Web, output};

#[test]
fn a_replaced_source_takes_over_a_connection_in_the_middle_of_a_line() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    let mut sender = connect(web.address);
    let lines = numbered_lines(0..2);
    let (before, after) = lines.split_at(lines.len() - 8);
    sender.write_all(before.as_bytes()).unwrap();
    runner.wait_for_lines("out/a.log", 1);

    Web { source: ", ack: true", ..web }.save(&sandbox);
    runner.reload().assert_says("source in replaced").assert_says("1 connection: kept open");
    sender.write_all(after.as_bytes()).unwrap();
    assert_eq!(BufReader::new(&sender).lines().next().unwrap().unwrap(), "OK");
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..2);
}

#[test]
fn a_port_moves_to_another_file_in_two_saves_with_its_senders() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    let flow = Traffic::per_second(20_000).send_to(web.address);
    runner.wait_for_lines("out/a.log", 1000);

    std::fs::remove_file(sandbox.path("pipelines/web.yaml")).unwrap();
    runner.reload().assert_says("closed after 5 s, unless another source takes the address");
    let late = connect(web.address);
    sandbox.save("moved.yaml", &Web { path: "b.log", ..web }.yaml());
    runner.reload();
    runner.wait_for_lines("out/b.log", 1000);
    runner.wait_for_status("both senders", |it| it.source("moved/in")["connections"] == 2);

    drop(late);
    let last = flowctl_testkit::numbered_line(flow.stop().count - 1);
    runner.wait_until("the last line", || sandbox.text("out/b.log").contains(&last));
    runner.finish();
    let all = output(&sandbox, &["a.log", "b.log"]);
    assert_exactly_once(&all, 0..last[5..15].parse::<u64>().unwrap() + 1);
}

#[test]
fn a_source_that_moves_keeps_its_senders_and_frees_its_old_port() {
    let (sandbox, old) = (sandbox!(), Web::new());
    old.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    let mut sender = connect(old.address);
    runner.wait_for_status("the sender", |it| it.source("web/in")["connections"] == 1);

    let new = Web { address: free_address(), ..old };
    new.save(&sandbox);
    runner.reload();
    new.send(&runner, 0..10);
    runner.wait_until("the old port to close", || TcpStream::connect(old.address).is_err());
    sender.write_all(numbered_lines(10..20).as_bytes()).unwrap();
    runner.wait_for_lines("out/a.log", 20);

    old.save(&sandbox);
    runner.reload();
    old.send(&runner, 20..30);
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..30);
}

#[test]
fn a_source_can_move_to_an_address_that_overlaps_its_own() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    // The same loopback address as IPv6 writes it, which collides as `0.0.0.0` would.
    let overlapping = format!("[::ffff:127.0.0.1]:{}", web.address.port()).parse().unwrap();
    Web { address: overlapping, ..web }.save(&sandbox);
    runner.reload();
    assert!(TcpListener::bind(web.address).is_err(), "the port must stay ours alone");
    web.send(&runner, 0..10);
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..10);
}

#[test]
fn a_taken_port_rejects_the_edit_before_anything_stops_and_is_tried_again() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.start();
    let moved = Web { address: free_address(), path: "b.log", ..web };
    let squatter = TcpListener::bind(moved.address).unwrap();

    moved.save(&sandbox);
    for command in ["plan", "reload"] {
        sandbox
            .flowctl(&[command])
            .assert_code(1)
            .assert_says("web.yaml:2")
            .assert_says("Address already in use");
    }
    web.send(&runner, 0..10);
    runner.wait_for_lines("out/a.log", 10);

    drop(squatter);
    runner.wait_for_status("the edit", |it| it.pipeline("web")["last_reload"]["applied"] == true);
    moved.send(&runner, 10..20);
    runner.finish();
    assert_exactly_once(&output(&sandbox, &["a.log", "b.log"]), 0..20);
}

#[test]
fn files_that_conflict_are_held_back_together_and_others_apply() {
    let (sandbox, first, second, third) = (sandbox!(), Web::new(), Web::new(), Web::new());
    let save = |name: &str, web: &Web| sandbox.save(&format!("{name}.yaml"), &web.yaml());
    for (name, web) in [("first", &first), ("second", &second), ("third", &third)] {
        save(name, web);
    }
    let runner = sandbox.launch().arg("--no-watch").start();
    let rejected = || {
        let outcome = sandbox.flowctl(&["reload", "--json"]).json();
        outcome["rejected"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };

    let contested = Web::new();
    save("first", &contested);
    save("second", &contested);
    save("third", &Web { path: "b.log", ..third });
    assert_eq!(rejected(), ["first", "second"]);
    assert_eq!(runner.status().sink("third/out")["starts"], 2);

    // The second takes the port that the first would give up, if its file were valid.
    sandbox.save("first.yaml", "sources: [");
    save("second", &first);
    assert_eq!(rejected(), ["first", "second"]);

    save("first", &second);
    assert!(rejected().is_empty());
    Traffic::numbered(0..10).send_to(first.address).finish();
    runner.wait_for_status("the swapped port", |it| it.source("second/in")["received"] == 10);
    runner.finish();
}
