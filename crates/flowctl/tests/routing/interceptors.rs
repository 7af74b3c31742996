use std::net::SocketAddr;

use flowctl_testkit::conformance::send_lines;
use flowctl_testkit::{Runner, Sandbox, Status, free_address, sandbox};
use serde_json::json;

use crate::{count, events};

/// A pipeline from a socket, through these interceptors, to `out/events` as JSON.
pub fn pipeline(address: SocketAddr, interceptors: &[&str]) -> String {
    format!(
        "
        sources:
          in: {{type: netcat, listen: '{address}', channels: [queue], interceptors: [{}]}}
        channels:
          queue: {{}}
        sinks:
          out: {{type: file, channel: queue, path: ../out/events, format: json}}
        ",
        interceptors.join(", ")
    )
}

/// Sends lines to a new runner, and waits until it has routed them all.
pub fn send_through(sandbox: &Sandbox, interceptors: &[&str], lines: &[&str]) -> Runner {
    let address = free_address();
    sandbox.save("p.yaml", &pipeline(address, interceptors));
    let runner = sandbox.start();
    send_lines(address, &Vec::from_iter(lines.iter().map(|&line| line.into())));
    wait_until_stored(&runner, lines.len() as u64);
    runner
}

pub fn wait_until_stored(runner: &Runner, lines: u64) -> Status {
    runner.wait_for_status("the lines to be stored", |status| {
        count(&status.source("p/in")["received"]) >= lines && status.ledger_faults().is_empty()
    })
}

#[test]
fn all_native_interceptors_work_in_list_order() {
    let sandbox = sandbox!();
    let interceptors = [
        "{type: regex_filter, regex: '^#', exclude: true}",
        "{type: static, headers: {env: prod, version: 1.10}}",
        "{type: timestamp, header: received}",
        "{type: host}",
        "{type: uuid, prefix: id-}",
        "{type: json_extractor, fields: {tmp_time: meta.time, tmp_url: url, status: status}}",
        "{type: parse_time, header: tmp_time, format: '%F %T', time_zone: Asia/Shanghai}",
        "{type: regex_extractor, header: tmp_url, regex: '//(?<site>[^/]+)'}",
        "{type: match, rules: [{when: {header: status, equals: 304}, drop: true},
            {when: {header: site, ends_with: .test}, set: {partition: 0}}]}",
        r"{type: search_replace, regex: 'card=\d+(?<end>\d{4})', replacement: 'card=*${end}'}",
        "{type: remove_header, regex: ^tmp_}",
    ];
    let line = |status| {
        let url = "http://shop.test/pay?card=1234567890";
        json!({"meta": {"time": "2024-03-01 07:59:59"}, "url": url, "status": status}).to_string()
    };
    let started = flowctl_event::now_millis();
    let status =
        send_through(&sandbox, &interceptors, &["# note", &line(304), &line(200)]).finish();

    let filtered = json!({"interceptors[0].regex_filter": 1, "interceptors[8].match": 1});
    assert_eq!(status.source("p/in")["filtered"], filtered);
    let [event] = &mut events(&sandbox, "out/events")[..] else { panic!("one event should pass") };
    assert_eq!(event["body"], line(200).replace("123456", "*"));
    let mut take = |name| event["headers"].as_object_mut().unwrap().remove(name).unwrap();
    assert!(take("received").as_str().unwrap().parse::<i64>().unwrap() >= started);
    assert_eq!(take("host"), *rustix::system::uname().nodename().to_string_lossy());
    assert_eq!(take("id").as_str().unwrap().strip_prefix("id-").unwrap().len(), 36);
    let rest = json!({"env": "prod", "version": "1.10", "status": "200",
        "timestamp": "1709251199000", "site": "shop.test", "partition": "0"});
    assert_eq!(event["headers"], rest);
}

#[test]
fn bad_json_and_bad_times_are_dead_lettered_kept_or_dropped_and_the_batch_goes_on() {
    let lines = [r#"{"t":1}"#, r#"{"t":"#, r#"{"t":"noon"}"#, r#"{"t":4}"#];
    for (rule, passed, counter) in [
        ("", &[0, 3][..], "dead_lettered"),
        (", on_invalid: drop", &[0, 3], "filtered"),
        (", on_invalid: keep", &[0, 1, 2, 3], ""),
    ] {
        let sandbox = sandbox!();
        let json = format!("{{type: json_extractor, fields: {{t: t}}{rule}}}");
        let time = format!("{{type: parse_time, header: t, format: unix_seconds{rule}}}");
        let runner = send_through(&sandbox, &[&json, &time], &lines);
        if rule.is_empty() {
            let listed = sandbox.flowctl(&["dead-letters", "list", "p"]).assert_success();
            listed.assert_says("invalid JSON: EOF").assert_says("no time in header `t`");
        }
        let status = runner.finish();

        let bodies = events(&sandbox, "out/events").into_iter().map(|event| event["body"].clone());
        assert_eq!(Vec::from_iter(bodies), Vec::from_iter(passed.iter().map(|&at| lines[at])));
        if !counter.is_empty() {
            let one_each =
                json!({"interceptors[0].json_extractor": 1, "interceptors[1].parse_time": 1});
            assert_eq!(status.source("p/in")[counter], one_each);
        }
    }
}

#[test]
fn look_around_is_refused_with_a_hint() {
    let sandbox = sandbox!();
    for interceptor in [
        "{type: regex_filter, regex: 'a(?!b)'}",
        "{type: regex_extractor, regex: '(?<=a)(?<b>b)'}",
        r"{type: search_replace, regex: '(a)\1'}",
        "{type: match, rules: [{when: {not: {regex: '(?=a)'}}, drop: true}]}",
    ] {
        sandbox.save("p.yaml", &pipeline(free_address(), &[interceptor]));
        sandbox
            .flowctl(&["validate"])
            .assert_code(1)
            .assert_says("p.yaml:2:")
            .assert_says("linear time");
    }
}

#[test]
fn a_regex_that_would_backtrack_for_ever_takes_linear_time() {
    let (sandbox, line) = (sandbox!(), "a".repeat(200_000));
    let interceptors = [
        "{type: regex_extractor, regex: '^(?<run>(a+)+)b'}",
        "{type: regex_filter, regex: '(a|aa)*c', exclude: true}",
    ];
    send_through(&sandbox, &interceptors, &[&line]).finish();
    assert_eq!(events(&sandbox, "out/events"), [json!({"headers": {}, "body": line})]);
}

#[test]
fn an_event_that_is_read_again_keeps_its_uuid() {
    let sandbox = sandbox!();
    sandbox.write("in/app.log", "same\nsame\n");
    // The stalled memory channel holds the position back, so a crash reads the file again.
    let pipeline = "
        sources:
          in: {type: taildir, paths: [../in/app.log], interceptors: [{type: uuid}], channels: [a, b]}
        channels:
          a: {type: memory}
          b: {type: memory}
        sinks:
          out: {type: logger, channel: a, format: '%{id}'}
          stalled: {type: exec, channel: b, command: [test, -e, ../up]}
        ";
    sandbox.save("p.yaml", pipeline);
    let runner = sandbox.start();
    runner.wait_until("two ids", || runner.stdout().lines().count() == 2);
    let first = runner.kill().stdout;

    sandbox.save("p.yaml", &pipeline.replace("[test, -e, ../up]", "[wc]"));
    let runner = sandbox.start();
    runner.wait_until("the same ids", || runner.stdout() == first);
    runner.finish();
    assert_ne!(first.lines().next(), first.lines().last());
}
