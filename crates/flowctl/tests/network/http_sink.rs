use std::io::Write;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flowctl_testkit::http::{Message, Reply, Server};
use flowctl_testkit::{Runner, assert_exactly_once, connect, free_address, numbered_lines};

use crate::{OUTPUT, Site};

fn posting_to(server: &Server, settings: &str) -> Site {
    let sink = format!("type: http, url: 'http://{}/in?a=b', {settings}", server.address);
    Site { sink, ..Site::new() }
}

fn start_with(site: &Site, lines: &str) -> Runner {
    let runner = site.start("type: netcat");
    connect(site.address).write_all(lines.as_bytes()).unwrap();
    let count = lines.lines().count();
    runner.wait_for_status("the events", |it| it.source("p/in")["received"] == count);
    runner
}

fn wait_for_problem(runner: &Runner, text: &str) {
    runner.wait_for_status(text, |it| it.sink("p/out")["problem"].to_string().contains(text));
}

/// A server whose status the test sets.
fn switchable(status: u16) -> (Server, Arc<AtomicU16>) {
    let switch = Arc::new(AtomicU16::new(status));
    let status = switch.clone();
    (Server::start(move |_| status.load(Ordering::SeqCst).into()), switch)
}

#[test]
fn wrong_credentials_403_404_and_the_like_keep_the_events_and_alert() {
    let (server, status) = switchable(401);
    let site = posting_to(&server, "");
    let runner = start_with(&site, &numbered_lines(0..100));
    for next in [401, 403, 404, 302, 500] {
        status.store(next, Ordering::SeqCst);
        wait_for_problem(&runner, &format!("answered {next}"));
        assert_eq!(runner.status().channel("p/queue")["queued"], 100);
    }
    site.sandbox.flowctl(&["status", "--check"]).assert_code(1);
    status.store(200, Ordering::SeqCst);
    assert_eq!(runner.finish().channel("p/queue")["dead_lettered"], 0);
    assert_exactly_once(&server.accepted(), 0..100);
}

#[test]
fn retry_after_is_obeyed_and_what_was_accepted_is_not_sent_again() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let record = times.clone();
    let server = Server::start(move |_| {
        let mut times = record.lock().unwrap();
        times.push(Instant::now());
        let status = if [1, 4].contains(&times.len()) { 429 } else { 200 };
        Reply { headers: "Retry-After: 2\r\n".into(), ..status.into() }
    });
    let site = posting_to(&server, "max_request_size: 200B, headers: {Content-Type: a/b}");
    start_with(&site, &numbered_lines(0..100)).finish();
    assert_exactly_once(&server.accepted(), 0..100);
    let times = times.lock().unwrap();
    assert!([0, 3].iter().all(|&at| times[at + 1] - times[at] >= Duration::from_secs(2)));
    for (Message { first_line, headers, body }, _) in server.seen().iter() {
        assert_eq!((&**first_line, &*headers["content-type"]), ("POST /in?a=b HTTP/1.1", "a/b"));
        assert!(body.len() <= 200);
    }
}

#[test]
fn refused_events_become_dead_letters_alone_and_secrets_are_never_shown() {
    let server = Server::start(|request| match String::from_utf8_lossy(&request.body) {
        body if body.contains("poison") => {
            let Message { first_line, headers, .. } = request;
            let body = format!("bad {first_line} {} {}", headers["authorization"], headers["x-id"]);
            Reply { body, ..400.into() }
        }
        body if body.len() > 5000 => 413.into(),
        _ => 200.into(),
    });
    let url = format!("http://me:hunter2hunter2@{}/hook/s3cr3tpath", server.address);
    let sink = format!("type: http, url: '{url}', headers: {{X-Id: 'Key s3cr3tid'}}");
    let site = Site { sink, ..Site::new() };
    let (before, after) = (numbered_lines(0..400), numbered_lines(400..1000));
    let runner = start_with(&site, &format!("{before}poison\n{after}{}\n", "x".repeat(6000)));
    runner.wait_until_drained();
    let letters = site.sandbox.flowctl(&["dead-letters", "export", "p"]).assert_success();
    let letters = letters.assert_says("400 Bad Request: bad POST").assert_says("413");
    let shown = [letters.stdout, runner.log(), runner.status().0.to_string()].concat();
    assert_eq!(runner.finish().channel("p/queue")["dead_lettered"], 2);
    assert_exactly_once(&server.accepted(), 0..1000);

    let basic = "bWU6aHVudGVyMmh1bnRlcjI=";
    assert_eq!(server.seen()[0].0.headers["authorization"], format!("Basic {basic}"));
    assert!(["hunter2", "s3cr3t", basic].iter().all(|secret| !shown.contains(secret)), "{shown}");
}

#[test]
fn an_edit_in_the_middle_of_a_batch_repeats_nothing() {
    let accepted = AtomicU16::new(0);
    let server = Server::start(move |request| match request.headers.contains_key("key") {
        false if accepted.fetch_add(1, Ordering::SeqCst) >= 5 => 403.into(),
        _ => 200.into(),
    });
    let mut site = posting_to(&server, "batch_size: 7");
    let runner = start_with(&site, &numbered_lines(0..100));
    wait_for_problem(&runner, "answered 403");
    site.sink += ", headers: {Key: right}";
    site.save("type: netcat");
    runner.reload();
    runner.finish();
    assert_exactly_once(&server.accepted(), 0..100);
}

#[test]
fn the_right_event_is_refused_late_in_a_batch_also_in_a_group() {
    for (own, group) in [
        ("channel: queue, ", ""),
        ("", "sink_groups: {all: {type: failover, channel: queue, sinks: [out]}}"),
    ] {
        let is_poison = |request: &Message| request.body.contains(&b'!');
        let server = Server::start(move |it| if is_poison(it) { 422 } else { 200 }.into());
        let site = posting_to(&server, "batch_size: 7");
        let pipeline = site.pipeline("type: netcat").replace("channel: queue, ", own);
        site.sandbox.save("p.yaml", &(pipeline + group));
        let runner = site.sandbox.start();
        let lines = format!("{}poison!\n{}", numbered_lines(0..30), numbered_lines(30..50));
        connect(site.address).write_all(lines.as_bytes()).unwrap();
        runner.wait_for_status("a dead letter", |it| it.channel("p/queue")["dead_lettered"] == 1);
        site.sandbox.flowctl(&["dead-letters", "export", "p"]).assert_says("poison!");
        runner.finish();
        assert_exactly_once(&server.accepted(), 0..50);
    }
}

#[test]
fn a_server_that_refuses_everything_is_reported_and_the_backlog_is_kept() {
    let (server, status) = switchable(400);
    let site = posting_to(&server, "");
    let runner = start_with(&site, &numbered_lines(0..20_000));
    wait_for_problem(&runner, "were all refused");
    status.store(200, Ordering::SeqCst);
    let refused = runner.finish().channel("p/queue")["dead_lettered"].as_u64().unwrap();
    assert!((100..200).contains(&refused), "{refused}");
    assert_exactly_once(&server.accepted(), refused..20_000);
}

#[test]
fn flumes_format_carries_headers_and_binary_bodies_to_the_http_source() {
    let collector = Site::with_headers();
    let url = format!("http://localhost:{}", collector.address.port());
    let sink = format!("type: http, url: '{url}', format: flume, compression: gzip");
    let agent = Site { sink, ..Site::new() };
    let sending = agent.start("type: netcat, client_ip_header: ip");
    connect(agent.address).write_all(b"\xff\x00\n\"quoted\"\n").unwrap();
    wait_for_problem(&sending, "cannot connect to the server");
    agent.sandbox.flowctl(&["validate", "--connect"]).assert_code(1).assert_says("refused");

    let receiving = collector.start("type: http");
    agent.sandbox.flowctl(&["validate", "--connect"]).assert_success();
    receiving.wait_for_lines(OUTPUT, 2);
    sending.finish();
    receiving.finish();
    assert_eq!(
        collector.sandbox.text(OUTPUT).replace(r#"{"headers":{"ip":"127.0.0.1"},"#, ""),
        "\"body_base64\":\"/wA=\"}\n\"body\":\"\\\"quoted\\\"\"}\n"
    );
}

#[test]
fn validate_connects_only_when_asked_and_finds_wrong_credentials() {
    let (server, _) = switchable(401);
    let site = posting_to(&server, "");
    site.save("type: netcat");
    site.sandbox.flowctl(&["validate"]).assert_success();
    assert!(server.seen().is_empty());
    site.sandbox.flowctl(&["validate", "--connect"]).assert_code(1).assert_says("answered 401");
    assert!(server.seen().iter().all(|(request, _)| request.first_line.starts_with("HEAD")));
}

#[test]
fn a_server_that_never_answers_is_given_up_on_and_the_doubt_is_counted() {
    let address = free_address();
    let _silent = std::net::TcpListener::bind(address).unwrap();
    let sink = format!("type: http, url: 'http://{address}', timeout: 200ms");
    let runner = start_with(&Site { sink, ..Site::new() }, &numbered_lines(0..10));
    wait_for_problem(&runner, "did not answer within 200ms");
    let status = runner.status();
    assert!(status.sink("p/out")["counters"]["possibly_repeated"].as_u64() >= Some(10));
    assert_eq!(status.channel("p/queue")["queued"], 10);
    status.check_ledger();
}
