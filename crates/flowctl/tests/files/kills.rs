//! Real `kill -9`, at random moments.

use std::thread::sleep;
use std::time::Duration;

use flowctl_testkit::{
    Audit, Sandbox, Traffic, assert_exactly_once, count_lines, free_address, sandbox, scaled,
};

use crate::unpack_all;

/// Every line goes to `plain` and, by its last digit, to one of two gzip sinks.
fn save_tail(sandbox: &Sandbox, is_crossed: bool) {
    let (low, high) = if is_crossed { ("right", "left") } else { ("left", "right") };
    let rolling = "type: file_roll, compression: gzip, roll: {size: 300KB}";
    let pipeline = format!(
        "
        sources:
          in:
            type: taildir
            paths: [../in/log]
            interceptors: [{{type: regex_extractor, regex: '(?<digit>[0-9]) end'}}]
            selector:
              type: multiplexing
              header: digit
              mapping: {{0: [plain, {low}], 1: [plain, {low}]}}
              default: [plain, {high}]
        channels: {{plain: {{}}, left: {{}}, right: {{}}}}
        sinks:
          plain: {{type: file, channel: plain, path: ../out/plain}}
          left: {{{rolling}, channel: left, directory: ../out/packed/left}}
          right: {{{rolling}, channel: right, directory: ../out/packed/right}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
}

#[test]
fn a_growing_log_arrives_exactly_once_through_kills_and_edits() {
    let sandbox = sandbox!();
    let mut rng = fastrand::Rng::with_seed(1);
    let flow = Traffic::per_second(20_000).width(60).append_to(sandbox.path("in/log"));
    for kill in 0..scaled(200) {
        save_tail(&sandbox, kill / 3 % 2 == 1);
        let runner = sandbox.launch().spawn();
        // Short lives end in recovery, long ones after some commits.
        let longest = if rng.bool() { 250 } else { 900 };
        sleep(Duration::from_millis(rng.u64(..longest)));
        runner.kill();
    }
    let lines = flow.stop().count;
    let runner = sandbox.start();
    runner.wait_for_lines("out/plain", lines);
    let status = runner.finish();

    assert_exactly_once(&sandbox.read("out/plain"), 0..lines);
    let packed = ["out/packed/left", "out/packed/right"].map(|folder| unpack_all(&sandbox, folder));
    assert!(packed.iter().all(|side| count_lines(side) > 0));
    Audit::of(&packed.concat(), 0..lines).in_any_order().assert_exactly_once();
    assert!(status.sink("p/plain")["counters"]["possibly_repeated"].is_null());
}

#[test]
fn every_line_that_got_ok_is_delivered_once() {
    const PER_LIFE: u64 = 20_000;
    let sandbox = sandbox!();
    let address = free_address();
    let pipeline = format!(
        "
        sources: {{in: {{type: netcat, listen: '{address}', ack: true, channels: [plain, packed]}}}}
        channels: {{plain: {{}}, packed: {{}}}}
        sinks:
          plain: {{type: file, channel: plain, path: ../out/plain}}
          packed: {{type: file_roll, channel: packed, directory: ../out/packed, compression: gzip}}
        "
    );
    sandbox.save("p.yaml", &pipeline);
    let mut rng = fastrand::Rng::with_seed(2);
    let mut acknowledged = Vec::new();
    for life in 0..scaled(200) {
        let runner = sandbox.start();
        let first = life * PER_LIFE;
        let flow = Traffic::numbered(first..first + PER_LIFE).rate(20_000).send_to(address);
        runner.wait_until("the first OK", || flow.acknowledged() > 0);
        sleep(Duration::from_millis(rng.u64(..300)));
        runner.kill();
        acknowledged.push(first..first + flow.abandon().acknowledged);
    }
    sandbox.start().finish();

    let plain = sandbox.read("out/plain");
    assert!(plain == unpack_all(&sandbox, "out/packed"), "the two channels differ");
    let mut audit = Audit::of(&plain, 0..scaled(200) * PER_LIFE);
    audit.lost.retain(|number| acknowledged[(number / PER_LIFE) as usize].contains(number));
    audit.assert_exactly_once();
}
