//! Paths, formats, caps, and the events that can have no path.

use flowctl_testkit::{Audit, numbered_line, sandbox};

use crate::{deliver, names, save_pipeline, unpack_all, wait_for_intake};

#[test]
fn times_come_from_the_header_in_the_zone_and_rounded() {
    let sandbox = sandbox!();
    let sink = "type: file, path: '../out/%Y-%m-%d/%H%M.log', time_zone: Asia/Shanghai, round: 10m";
    let input = "timestamp=1109891125123 a\ntimestamp=1109891399999 b\ntimestamp=1109891400000 c\n";
    assert_eq!(deliver(&sandbox, sink, input), 0);
    assert_eq!(names(&sandbox), ["2005-03-04/0700.log", "2005-03-04/0710.log"]);
    assert_eq!(sandbox.text("out/2005-03-04/0710.log"), "timestamp=1109891400000 c\n");
}

#[test]
fn without_the_header_the_time_is_that_of_receipt() {
    let sandbox = sandbox!();
    let before = flowctl_event::now_millis();
    deliver(&sandbox, "type: file, path: '../out/%t'", "a\n");
    let millis: i64 = names(&sandbox)[0].parse().unwrap();
    assert!((before..=flowctl_event::now_millis()).contains(&millis));
}

#[test]
fn a_header_cannot_leave_the_folder_or_hide_its_file() {
    let sandbox = sandbox!();
    let input = "name=../up\nname=_tmp\nname=a%2Fb\nname=日志\nname=\nnone\n";
    assert_eq!(deliver(&sandbox, "type: file, path: '../out/%{name:-other}'", input), 0);
    assert_eq!(names(&sandbox), ["%2E.%2Fup", "%5Ftmp", "a%252Fb", "other", "日志"]);
    assert_eq!(sandbox.text("out/other"), "name=\nnone\n");
}

#[test]
fn a_percent_sign_in_the_pipelines_folder_is_no_escape() {
    let sandbox = sandbox!();
    let pipeline = "
        sources: {in: {type: generator, count: 2, channels: [queue]}}
        channels: {queue: {}}
        sinks: {out: {type: file, channel: queue, path: out.log}}
    ";
    sandbox.write("100%d/p.yaml", flowctl_testkit::dedent(pipeline));
    sandbox.flowctl(&["run", "--once", "100%d"]).assert_success();
    assert_eq!(sandbox.text("100%d/out.log"), "0\n1\n");
}

#[test]
fn events_without_a_usable_path_are_dead_letters_and_their_batch_goes_on() {
    for sink in [
        "type: file, path: '../out/%{name}/%Y.log'",
        "type: file_roll, directory: '../out/%{name}', prefix: '%Y'",
    ] {
        let sandbox = sandbox!();
        sandbox.write("out/taken", "");
        let long = "x".repeat(300);
        let input = format!("name=a 1\nnameless\nname={long}\nname=taken\nname=a 2\n");
        assert_eq!(deliver(&sandbox, sink, input), 3);
        assert_eq!(unpack_all(&sandbox, "out"), b"name=a 1\nname=a 2\n");
        sandbox
            .flowctl(&["dead-letters", "list", "p"])
            .assert_success()
            .assert_says("header `name` is missing")
            .assert_says("over 255 bytes")
            .assert_says("in the way");
    }
}

#[test]
fn a_dead_letter_is_delivered_when_replayed_after_the_cure() {
    let sandbox = sandbox!();
    assert_eq!(deliver(&sandbox, "type: file, path: '../out/%Y'", "timestamp=noon\n"), 1);
    assert_eq!(names(&sandbox), [""; 0]);
    save_pipeline(&sandbox, "type: file, path: ../out/all");
    let runner = sandbox.start();
    sandbox.flowctl(&["dead-letters", "replay", "p"]).assert_success();
    runner.wait_for_lines("out/all", 1);
    assert_eq!(runner.finish().pipeline("p")["dead_letters"]["queued"], 0);
    assert_eq!(sandbox.text("out/all"), "timestamp=noon\n");
}

#[test]
fn json_holds_headers_and_bodies_that_are_not_text() {
    let sandbox = sandbox!();
    deliver(&sandbox, "type: file, path: ../out/all, format: json", b"name=a \"b\"\n\xff\n");
    assert_eq!(
        sandbox.text("out/all").lines().collect::<Vec<_>>(),
        [
            r#"{"headers":{"name":"a"},"body":"name=a \"b\""}"#,
            r#"{"headers":{},"body_base64":"/w=="}"#
        ]
    );
}

const SINKS_BY_NAME: [&str; 2] = [
    "type: file, path: '../out/%{name}'",
    "type: file_roll, directory: ../out, prefix: '%{name}', compression: gzip",
];

#[test]
fn more_files_than_descriptors_are_written_without_splitting_any() {
    for sink in SINKS_BY_NAME {
        let sandbox = sandbox!();
        save_pipeline(&sandbox, &format!("{sink}, max_open_files: 16"));
        let runner = sandbox.launch().descriptor_limit(64).start();
        for round in 0..2 {
            let line = |n| format!("name={} {}\n", n % 100, numbered_line(n));
            sandbox
                .append("in/log", (round * 500..(round + 1) * 500).map(line).collect::<String>());
            wait_for_intake(&runner, (round + 1) * 500);
            runner.wait_until_drained();
        }
        assert!(!runner.log().contains("Too many open files"), "{}", runner.log());
        runner.finish();
        assert_eq!(names(&sandbox).len(), 100);
        let text = String::from_utf8(unpack_all(&sandbox, "out")).unwrap();
        let lines: String =
            text.split_inclusive('\n').map(|it| it.split_once(' ').unwrap().1).collect();
        Audit::of(lines.as_bytes(), 0..1000).in_any_order().assert_exactly_once();
    }
}

#[test]
fn paths_beyond_the_hourly_cap_are_dead_letters_and_known_ones_go_on() {
    for sink in SINKS_BY_NAME {
        let sandbox = sandbox!();
        let sink = format!("{sink}, max_new_files_per_hour: 2");
        assert_eq!(deliver(&sandbox, &sink, "name=a\nname=b\nname=c\nname=a\nname=d\n"), 2);
        assert_eq!(unpack_all(&sandbox, "out"), b"name=a\nname=a\nname=b\n");
    }
}

#[test]
fn validate_names_each_mistake() {
    let sandbox = sandbox!();
    for (sink, message) in [
        ("type: file, path: 'out/%F'", "`%F` is not an escape"),
        ("type: file, path: 'out/%{a'", "no closing `}`"),
        ("type: file, path: 'out/'", "without a file name"),
        ("type: file, path: ''", "the path is empty"),
        ("type: file, path: a, time_zone: GMT+8", "unknown time zone"),
        ("type: file, path: a, round: 90m", "cannot be rounded"),
        ("type: file_roll, directory: 'hdfs://a/b'", "expected a local path"),
        ("type: file_roll, directory: a, prefix: b/c", "folders go in `directory`"),
        ("type: file_roll, directory: a, suffix: '%Y'", "a suffix is plain text"),
        ("type: file_roll, directory: a, roll: {interval: 0s}", "a limit of zero"),
    ] {
        save_pipeline(&sandbox, sink);
        sandbox.flowctl(&["validate", "pipelines"]).assert_code(1).assert_says(message);
    }
}
