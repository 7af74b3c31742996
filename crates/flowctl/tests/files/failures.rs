//! Destinations that are down, and files that changed while the runner was.

use std::fs;

use flowctl_testkit::{Audit, Sandbox, assert_exactly_once, numbered_lines, sandbox};

use crate::{save_pipeline, unpack_all, wait_for_intake};

#[test]
fn a_destination_that_is_down_at_start_gets_all_once_it_is_up() {
    for sink in ["type: file, path: ../out/sub/log", "type: file_roll, directory: ../out/sub"] {
        let sandbox = sandbox!();
        save_pipeline(&sandbox, sink);
        let obstacle = sandbox.write("out/sub", "");
        sandbox.write("in/log", numbered_lines(0..1000));
        let runner = sandbox.start();
        wait_for_intake(&runner, 1000);
        let status =
            runner.wait_for_status("a problem", |it| !it.sink("p/out")["problem"].is_null());
        let message = status.sink("p/out")["problem"]["message"].as_str().unwrap();
        assert!(message.contains("out/sub") && message.contains("Not a directory"), "{message}");
        assert_eq!(status.channel("p/queue")["queued"], 1000);

        fs::remove_file(obstacle).unwrap();
        assert!(runner.finish().sink("p/out")["problem"].is_null());
        assert_exactly_once(&unpack_all(&sandbox, "out"), 0..1000);
    }
}

#[test]
fn a_full_destination_loses_nothing_from_a_memory_channel_and_holds_no_other_back() {
    let sandbox = sandbox!();
    save_with_witness(&sandbox, "memory", "path: /dev/full");
    sandbox.write("in/log", numbered_lines(0..1000));
    let runner = sandbox.start();
    runner.wait_for_log("No space left");
    runner.wait_for_lines("witness", 1000);
    save_with_witness(&sandbox, "memory", "path: ../out/log");
    runner.finish();
    assert_exactly_once(&sandbox.read("out/log"), 0..1000);
    assert_exactly_once(&sandbox.read("witness"), 0..1000);
}

/// Like `save_pipeline`. A line in `witness` is committed in both channels.
fn save_with_witness(sandbox: &Sandbox, channel: &str, sink: &str) {
    let pipeline = format!(
        "
        sources: {{in: {{type: taildir, paths: [../in/log], channels: [queue, other]}}}}
        channels: {{queue: {{type: {channel}}}, other: {{}}}}
        sinks:
          out: {{type: file, channel: queue, {sink}}}
          witness: {{type: file, channel: other, path: ../witness}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
}

/// Leaves a killed runner whose record ends at line 100 of `out/log`, with 100 more in its channel.
fn kill_with_a_backlog(sandbox: &Sandbox) {
    save_with_witness(sandbox, "file", "path: ../out/log");
    sandbox.write("in/log", numbered_lines(0..100));
    let runner = sandbox.start();
    wait_for_intake(&runner, 100);
    runner.wait_until_drained();
    // A pipe with no reader holds the sink just before its next write.
    let (log, aside) = (sandbox.path("out/log"), sandbox.path("out/aside"));
    fs::rename(&log, &aside).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &log, rustix::fs::Mode::RWXU).unwrap();
    sandbox.append("in/log", numbered_lines(100..200));
    runner.wait_for_lines("witness", 200);
    runner.kill();
    fs::rename(aside, log).unwrap();
}

/// Runs until all is delivered, and returns the count of events that were possibly repeated.
fn recover(sandbox: &Sandbox) -> u64 {
    sandbox.start().finish().sink("p/out")["counters"]["possibly_repeated"].as_u64().unwrap_or(0)
}

#[test]
fn a_torn_line_is_completed_and_a_hole_filled() {
    let sandbox = sandbox!();
    kill_with_a_backlog(&sandbox);
    let mut written = numbered_lines(100..200).into_bytes();
    written[300..700].fill(0);
    sandbox.append("out/log", &written[..1_007]);
    assert_eq!(recover(&sandbox), 0);
    assert_exactly_once(&sandbox.read("out/log"), 0..200);
}

#[test]
fn a_file_that_was_rotated_after_the_kill_is_found_and_completed() {
    let sandbox = sandbox!();
    kill_with_a_backlog(&sandbox);
    sandbox.append("out/log", &numbered_lines(100..200)[..1_007]);
    fs::rename(sandbox.path("out/log"), sandbox.path("out/earlier")).unwrap();
    sandbox.write("out/log", "");
    save_with_witness(&sandbox, "file", "path: ../out/new, format: json");
    assert_eq!(recover(&sandbox), 0);
    assert_exactly_once(&unpack_all(&sandbox, "out"), 0..200);
}

#[test]
fn foreign_bytes_are_kept_and_what_may_repeat_is_counted() {
    let sandbox = sandbox!();
    kill_with_a_backlog(&sandbox);
    let tail = numbered_lines(100..110) + "foreign\n" + &numbered_lines(110..115) + "line 00";
    sandbox.append("out/log", tail);
    let counted = recover(&sandbox);
    let torn = vec!["foreign\n".into(), "line 00\n".into()];
    let expected = Audit { repeated: (110..115).collect(), torn, ..Audit::default() };
    assert_eq!(Audit::of(&sandbox.read("out/log"), 0..200), expected);
    assert!((5..10).contains(&counted), "{counted}");
}

#[test]
fn events_for_a_file_that_is_gone_are_written_again_and_counted() {
    let sandbox = sandbox!();
    kill_with_a_backlog(&sandbox);
    fs::remove_file(sandbox.path("out/log")).unwrap();
    assert_eq!(recover(&sandbox), 100);
    assert_exactly_once(&sandbox.read("out/log"), 100..200);
}
