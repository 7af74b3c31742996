use std::net::SocketAddr;

use flowctl_testkit::{
    Audit, Sandbox, Traffic, assert_exactly_once, count_lines, free_address, numbered_line, sandbox,
};

use crate::interceptors::wait_until_stored;
use crate::{count, joined};

/// Lines get their last digit as a header, and go through `selector` to the files `a` and `b`.
/// The second is in a folder of its own, which a test can block.
fn save(sandbox: &Sandbox, selector: &str, channel_b: &str) -> SocketAddr {
    let address = free_address();
    sandbox.save(
        "p.yaml",
        &format!(
            "
        sources:
          in:
            type: netcat
            listen: '{address}'
            interceptors: [{{type: regex_extractor, regex: '(?<digit>[0-9]) end'}}]
            selector: {selector}
        channels:
          a: {{}}
          b: {channel_b}
        sinks:
          a: {{type: file, channel: a, path: ../out/a}}
          b: {{type: file, channel: b, path: ../out/second/b}}
    "
        ),
    );
    address
}

fn take_b_down(sandbox: &Sandbox) {
    sandbox.write("out/second", "a file where the folder should be");
}

fn bring_b_up(sandbox: &Sandbox) {
    std::fs::remove_file(sandbox.path("out/second")).unwrap();
}

fn lines_ending_in(digits: &[u64]) -> String {
    (0..1000).filter(|n| digits.contains(&(n % 10))).map(|n| numbered_line(n) + "\n").collect()
}

#[test]
fn multiplexing_maps_values_and_unmatched_events_are_dead_letters_unless_the_file_says() {
    for (default, in_b, dead, dropped) in [
        ("", &[2][..], 700, 100),
        (", default: []", &[2], 0, 800),
        (", default: [b]", &[0, 2, 4, 5, 6, 7, 8, 9], 0, 100),
    ] {
        let sandbox = sandbox!();
        let mapping = "mapping: {1: [a], 2: [a, b], 3: []}";
        let address = save(
            &sandbox,
            &format!("{{type: multiplexing, header: digit, {mapping}{default}}}"),
            "{}",
        );
        let runner = sandbox.start();
        wait_until_stored(&runner, Traffic::numbered(0..1000).send_to(address).finish().count);
        let status = runner.finish();

        assert_eq!(sandbox.text("out/a"), lines_ending_in(&[1, 2]));
        assert_eq!(sandbox.text("out/second/b"), lines_ending_in(in_b));
        assert_eq!(count(&status.pipeline("p")["dead_letters"]["queued"]), dead);
        let reasons = status.source("p/in")["dropped"].as_object().unwrap();
        assert_eq!(reasons.values().map(count).sum::<u64>(), dropped);
    }
}

#[test]
fn load_balance_gives_each_event_to_one_channel_in_equal_shares() {
    let sandbox = sandbox!();
    let address = save(&sandbox, "{type: load_balance, channels: [a, b]}", "{}");
    let runner = sandbox.start();
    wait_until_stored(&runner, Traffic::numbered(0..10_000).send_to(address).finish().count);
    runner.finish();
    assert_eq!(count_lines(&sandbox.read("out/a")), 5000);
    Audit::of(&joined(&sandbox, &["a", "second/b"]), 0..10_000)
        .in_any_order()
        .assert_exactly_once();
}

#[test]
fn with_one_destination_down_the_other_goes_on_until_its_channel_is_full() {
    let sandbox = sandbox!();
    let address = save(&sandbox, "{type: replicating, channels: [a, b]}", "{max_size: 2MiB}");
    take_b_down(&sandbox);
    let runner = sandbox.start();
    Traffic::numbered(0..1000).width(200).send_to(address).finish();
    runner.wait_for_lines("out/a", 1000);
    runner.wait_for_status("b's problem", |status| !status.sink("p/b")["problem"].is_null());

    let flow = Traffic::numbered(1000..50_000).width(200).send_to(address);
    let mut last = 0;
    runner.wait_until("the source to be held back", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let queued = count(&runner.status().channel("p/b")["queued"]);
        std::mem::replace(&mut last, queued) == queued && queued > 1000
    });
    assert!(count_lines(&sandbox.read("out/a")) <= last && last < 20_000);

    bring_b_up(&sandbox);
    wait_until_stored(&runner, 1000 + flow.finish().count);
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a"), 0..50_000);
    assert_exactly_once(&sandbox.read("out/second/b"), 0..50_000);
}

#[test]
fn a_full_optional_channel_drops_and_counts_under_every_selector() {
    for (selector, for_a, for_b) in [
        ("type: replicating, channels: [a, b]", 40_000, 40_000),
        ("type: multiplexing, header: digit, mapping: {0: [a]}, default: [b]", 4000, 36_000),
        ("type: load_balance, channels: [a, b]", 20_000, 20_000),
    ] {
        let sandbox = sandbox!();
        let address = save(&sandbox, &format!("{{{selector}, optional: [b]}}"), "{max_size: 1MiB}");
        take_b_down(&sandbox);
        let runner = sandbox.start();
        Traffic::numbered(0..40_000).width(200).send_to(address).finish();
        wait_until_stored(&runner, 40_000);
        runner.wait_for_lines("out/a", for_a);

        bring_b_up(&sandbox);
        let status = runner.finish();
        let branch = &status.source("p/in")["branches"]["b"];
        let (entered, dropped) = (count(&branch["entered"]), count(&branch["dropped_full"]));
        assert!(entered > 0 && dropped > 0, "{selector}: {branch}");
        assert_eq!(entered + dropped, for_b, "{selector}");
        assert_eq!(count_lines(&sandbox.read("out/second/b")), entered);
        assert_eq!(count_lines(&sandbox.read("out/a")), for_a);
    }
}
