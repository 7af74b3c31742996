//! The generator, the logger and discard, and the `netcat-logger` example.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use flowctl_testkit::{
    Audit, Finished, Runner, Sandbox, connect, count_lines, free_address, sandbox,
};

const EXAMPLE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../pipelines/examples/netcat-logger");
const TO_FILE: &str = "type: file, path: ../out/events";

fn save(sandbox: &Sandbox, source: &str, sink: &str) {
    let text = format!(
        "
        sources: {{in: {{{source}, channels: [queue]}}}}
        channels: {{queue: {{}}}}
        sinks: {{out: {{{sink}, channel: queue}}}}
        "
    );
    sandbox.save("p.yaml", &text);
}

fn start_example(sandbox: &Sandbox) -> (Runner, SocketAddr) {
    let address = free_address();
    (sandbox.launch().arg(EXAMPLE).env("LISTEN", address.to_string()).start(), address)
}

#[test]
fn netcat_logger_answers_each_line_and_shows_text_as_text() {
    let (runner, address) = start_example(&sandbox!());
    let mut stream = connect(address);
    for line in ["hello\r\n".as_bytes(), "你好，世界\n".as_bytes(), b"\x1b[2J\xff\n", b"\n"] {
        let mut reply = [0; 3];
        stream.write_all(line).unwrap();
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"OK\n");
    }
    runner.wait_until_drained();
    assert_eq!(runner.stdout(), "{} hello\n{} 你好，世界\n{} \\x1b[2J\\xff\n{} \n");
    runner.finish();
}

#[test]
#[ignore = "needs nc (netcat-openbsd)"]
fn netcat_logger_works_with_real_nc() {
    let sandbox = sandbox!();
    let (runner, address) = start_example(&sandbox);
    let typed = std::fs::File::open(sandbox.write("typed", "one\n二\n")).unwrap();
    let mut nc = Command::new("nc");
    nc.args(["-N", "-w", "30", "127.0.0.1", &address.port().to_string()]).stdin(typed);
    assert_eq!(Finished::of(&mut nc).assert_success().stdout, "OK\nOK\n");
    runner.wait_until_drained();
    assert_eq!(runner.stdout(), "{} one\n{} 二\n");
    runner.finish();
}

#[test]
fn the_logger_prints_in_each_format() {
    for (format, expected) in [
        ("'%{headers} ::: %{body}'", "{author=李\\t} ::: n0\\u{9b}\n"),
        ("'%{author}|%{absent}|%{absent:-none}'", "李\\t||none\n"),
        ("text", "n0\\u{9b}\n"),
        ("json", "{\"headers\":{\"author\":\"李\\t\"},\"body\":\"n0\\u009b\"}\n"),
    ] {
        let sandbox = sandbox!();
        let source = r#"type: generator, count: 1, body: "n%{counter}\x9b", interceptors: [{type: static, headers: {author: "李\t"}}]"#;
        save(&sandbox, source, &format!("type: logger, format: {format}"));
        assert_eq!(sandbox.run_once().assert_success().stdout, expected);
    }
}

#[test]
fn a_blocked_or_closed_stdout_holds_up_only_the_logger_and_loses_nothing() {
    for closed in [false, true] {
        let sandbox = sandbox!();
        save(&sandbox, "type: generator, count: 100000", "type: logger, format: text");
        let (reader, writer) = std::io::pipe().unwrap();
        let _unread = (!closed).then_some(reader);
        let runner = sandbox.launch().stdout(writer).start();
        let status = runner.wait_for_status("all events to be queued", |status| {
            status.channel("p/queue")["entered"] == 100_000
                && status.sink("p/out")["problem"].is_object() >= closed
        });
        runner.stop().assert_success();

        let delivered = status.channel("p/queue")["delivered"].as_u64().unwrap();
        assert!(delivered < 20_000, "a pipe cannot hold {delivered} events");
        let rest = sandbox.run_once().assert_success().stdout;
        let numbers: Vec<u64> = rest.lines().map(|line| line.parse().unwrap()).collect();
        assert!(numbers[0] <= if closed { 0 } else { 20_000 });
        Audit::of_numbers(numbers.clone(), numbers[0]..100_000).assert_exactly_once();
    }
}

#[test]
fn the_generator_neither_repeats_nor_skips_through_edits_restarts_and_kills() {
    let sandbox = sandbox!();
    let generate = |word| {
        let source = format!("type: generator, rate: 5000, body: '{word} %{{counter}}'");
        save(&sandbox, &source, TO_FILE);
    };
    let wait_for = |runner: &Runner, word| {
        runner.wait_until(word, || sandbox.text("out/events").contains(word));
    };
    generate("first");
    let runner = sandbox.start();
    wait_for(&runner, "first");
    generate("edited");
    wait_for(&runner, "edited");
    runner.stop().assert_success();
    generate("restarted");
    let runner = sandbox.start();
    wait_for(&runner, "restarted");
    runner.kill();
    generate("killed");
    let runner = sandbox.start();
    wait_for(&runner, "killed");
    sandbox.flowctl(&["pause", "p/in"]).assert_success();
    runner.finish();

    let output = sandbox.text("out/events");
    let numbers = output.lines().map(|line| line.split_once(' ').unwrap().1.parse().unwrap());
    Audit::of_numbers(numbers, 0..count_lines(output.as_bytes())).assert_exactly_once();
}

#[test]
fn the_generator_keeps_its_rate_and_its_count() {
    let sandbox = sandbox!();
    save(&sandbox, "type: generator, count: 51, rate: 100, body: '%{uuid} %Y'", TO_FILE);
    let start = Instant::now();
    sandbox.run_once().assert_success();
    assert!(start.elapsed() >= Duration::from_millis(500));
    sandbox.run_once().assert_success();

    let output = sandbox.text("out/events");
    assert_eq!(output.lines().count(), 51);
    assert_eq!(output.lines().collect::<HashSet<_>>().len(), 51);
    assert!(output.lines().all(|line| line.len() == 41 && line[36..].starts_with(" 20")));
}

#[test]
fn once_passes_over_a_generator_without_an_end() {
    let sandbox = sandbox!();
    save(&sandbox, "type: generator", "type: logger");
    assert_eq!(sandbox.run_once().assert_success().stdout, "");
}

#[test]
fn discard_confirms_everything() {
    let sandbox = sandbox!();
    save(&sandbox, "type: generator, count: 30000", "type: discard");
    let runner = sandbox.start();
    runner.wait_for_status("delivery", |status| status.channel("p/queue")["delivered"] == 30_000);
    runner.finish();
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (source, sink, complaint) in [
        ("type: generator, rate: 0", "type: discard", "`rate` must be at least"),
        ("type: generator, body: '%{count}'", "type: discard", "has no `%{count}`"),
        ("type: generator", "type: logger, format: yaml", "shows nothing of the event"),
    ] {
        let sandbox = sandbox!();
        save(&sandbox, source, sink);
        sandbox.flowctl(&["validate"]).assert_code(1).assert_says(complaint);
    }
}
