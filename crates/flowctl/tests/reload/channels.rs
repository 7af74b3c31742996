//! Channels that are resized, retyped, renamed or removed while they hold events.

use flowctl_testkit::{Runner, Sandbox, Traffic, assert_exactly_once, free_address, sandbox};
use serde_json::json;

use crate::{Web, failing_path, output, planned};

/// A runner with lines 0 to 999 queued behind a sink that fails.
fn with_backlog(sandbox: &Sandbox, channel: &'static str) -> (Runner, Web) {
    let web = Web { channel, path: failing_path(sandbox), ..Web::new() };
    web.save(sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    web.send(&runner, 0..1000);
    (runner, web)
}

/// Makes the path that failed work.
fn repair_destination(sandbox: &Sandbox) {
    std::fs::remove_file(sandbox.path("out/not-a-folder")).unwrap();
}

#[test]
fn shrinking_below_the_backlog_holds_intake_and_discards_nothing() {
    let sandbox = sandbox!();
    let (runner, web) = with_backlog(&sandbox, "max_size: 1GiB");
    web.send(&runner, 1000..100_000);
    let web = Web { channel: "max_size: 1MiB", ..web };
    web.save(&sandbox);
    runner.reload().assert_says("100000 queued events: kept in order; over the new size");

    let flow = Traffic::numbered(100_000..100_100).send_to(web.address);
    let status = runner.wait_for_status("the sender", |it| it.source("web/in")["connections"] == 1);
    assert_eq!(status.channel("web/queue")["queued"], 100_000);

    repair_destination(&sandbox);
    flow.finish();
    runner.wait_for_lines("out/not-a-folder/a.log", 100_100);
    runner.finish();
    assert_exactly_once(&output(&sandbox, &[web.path]), 0..100_100);
}

#[test]
fn a_backlog_keeps_its_order_through_changes_of_type_name_and_directory() {
    let sandbox = sandbox!();
    let (runner, mut web) = with_backlog(&sandbox, "type: memory");
    let edits = [
        ("queue", "type: file"),
        ("queue", "type: memory"),
        ("renamed", "type: memory"),
        ("renamed", "directory: ../elsewhere"),
        ("declared", "renamed_from: renamed"),
        ("queue", ""),
    ];
    for (step, (channel_name, channel)) in (1..).zip(edits) {
        web = Web { channel_name, channel, ..web };
        web.save(&sandbox);
        runner.reload().assert_says(&format!("{step}000 queued events: kept in order"));
        web.send(&runner, step * 1000..step * 1000 + 1000);
    }
    runner.stop().assert_success();

    Web { path: "a.log", ..web }.save(&sandbox);
    sandbox.start().finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..7000);
}

#[test]
fn a_removed_channel_drains_first_into_the_sink_that_the_edit_keeps() {
    for restart in [false, true] {
        let (sandbox, address) = (sandbox!(), free_address());
        let path = failing_path(&sandbox);
        sandbox.save("web.yaml", &format!("
            sources:
              in:
                type: netcat
                listen: {address}
                selector: {{type: multiplexing, header: h, mapping: {{never: [new]}}, default: [old]}}
            channels: {{old: {{type: memory}}, new: {{}}}}
            sinks:
              out: {{type: file, channel: old, path: ../out/{path}}}
              spare: {{type: discard, channel: new}}
        "));
        let mut runner = sandbox.launch().arg("--no-watch").start();
        let web = Web { address, channel_name: "new", path, ..Web::new() };
        web.send(&runner, 0..1000);

        web.save(&sandbox);
        runner.reload().assert_says("1000 queued events: delivered first, to out");
        web.send(&runner, 1000..2000);
        if restart {
            runner.stop().assert_success();
            runner = sandbox.launch().arg("--no-watch").start();
        }
        assert_eq!(runner.status().channel("web/old")["draining"], true);

        Web { path: "a.log", ..web }.save(&sandbox);
        runner.reload();
        runner.wait_for_status("the old channel to go", |it| it.channel("web/old").is_null());
        runner.finish();
        assert_exactly_once(&sandbox.read("out/a.log"), 0..2000);
    }
}

#[test]
fn a_removed_pipeline_drains_into_its_old_sink() {
    for while_stopped in [false, true] {
        let sandbox = sandbox!();
        let (mut runner, web) = with_backlog(&sandbox, "type: memory");
        std::fs::remove_file(sandbox.path("pipelines/web.yaml")).unwrap();
        if while_stopped {
            runner.stop().assert_success();
            runner = sandbox.start();
        } else {
            runner.reload().assert_says("1000 queued events: delivered to the old out");
        }
        repair_destination(&sandbox);
        runner.wait_for_status("the channel to go", |it| it["stranded"] == json!({}));
        runner.finish();
        assert_exactly_once(&output(&sandbox, &[web.path]), 0..1000);
    }
}

#[test]
fn what_cannot_drain_stays_on_disk_and_is_listed_until_its_channel_returns() {
    let sandbox = sandbox!();
    let (runner, old) = with_backlog(&sandbox, "type: memory");
    let new = Web { channel_name: "fresh", sink_name: "other", path: "new.log", ..old };
    new.save(&sandbox);
    runner.reload();
    new.send(&runner, 1000..1100);
    runner.wait_for_log("web/queue: 1000 events stay on disk");
    assert_eq!(runner.status()["stranded"]["web/queue"]["queued"], 1000);
    sandbox.flowctl(&["status"]).assert_says("web/queue  1,000 queued");
    runner.wait_for_lines("out/new.log", 100);
    runner.stop().assert_success();

    let runner = sandbox.launch().arg("--no-watch").start();
    assert_eq!(runner.status()["stranded"]["web/queue"]["queued"], 1000);
    Web { path: "old.log", ..old }.save(&sandbox);
    let plan = sandbox.flowctl(&["plan", "--json"]).json();
    assert_eq!(planned(&plan, "channel", "queue")["stakes"][0]["count"], 1000);
    runner.reload();
    assert_eq!(runner.finish()["stranded"], json!({}));
    assert_exactly_once(&output(&sandbox, &["old.log", "new.log"]), 0..1100);
}

#[test]
fn a_directory_that_cannot_be_used_rejects_the_edit() {
    let sandbox = sandbox!();
    let (runner, web) = with_backlog(&sandbox, "");
    Web { channel: "directory: ../out/not-a-folder/queue", path: "a.log", ..web }.save(&sandbox);
    sandbox
        .flowctl(&["reload"])
        .assert_code(1)
        .assert_says("web.yaml:4")
        .assert_says("the running version is kept");
    assert_eq!(runner.status().sink("web/out")["starts"], 1);

    Web { path: "a.log", ..web }.save(&sandbox);
    runner.reload();
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..1000);
}
