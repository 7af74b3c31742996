//! `plan`, `reload`, `pause` and `resume`.

use flowctl_testkit::{Signal, Traffic, assert_exactly_once, dedent, sandbox};
use serde_json::json;

use crate::{Web, failing_path, output, planned};

#[test]
fn a_plan_shows_each_setting_and_backlog_and_changes_nothing() {
    let sandbox = sandbox!();
    let web = Web { path: failing_path(&sandbox), ..Web::new() };
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    web.send(&runner, 0..42);
    let old = runner.status().pipeline("web")["version"].clone();
    sandbox.flowctl(&["plan"]).assert_success().assert_says("Plan: no changes.");

    Web { channel: "max_size: 2GiB", path: "a.log", ..web }.save(&sandbox);
    let plan = sandbox.flowctl(&["plan", "--json"]).json();
    let new = &plan["pipelines"][0]["new_version"];
    let expected = format!(
        r#"
        ~ web  {} -> {}
            source in kept
          ~ channel queue updated
              max_size: (not set) -> "2GiB"
              42 queued events: kept in order
          ~ sink out replaced
              path: "../out/not-a-folder/a.log" -> "../out/a.log"
              42 queued events: delivered with the new settings

        Plan: 1 changed, 0 unchanged, 0 rejected.
    "#,
        old.as_str().unwrap(),
        new.as_str().unwrap()
    );
    assert_eq!(sandbox.flowctl(&["plan"]).stdout, dedent(&expected));
    let coloured = flowctl_testkit::Finished::of(
        sandbox.command().arg("plan").env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"),
    );
    coloured.assert_says("\x1b[33m~ sink out replaced");

    let status = runner.status();
    assert_eq!(
        (&status.pipeline("web")["version"], &status.pipeline("web")["disk_differs"]),
        (&old, &json!(true))
    );
    assert_eq!(sandbox.flowctl(&["reload", "--json"]).json()["pipelines"], plan["pipelines"]);
    let status = runner.finish();
    assert_eq!(
        (&status.pipeline("web")["version"], &status.pipeline("web")["last_reload"]["applied"]),
        (new, &json!(true))
    );
    assert_exactly_once(&sandbox.read("out/a.log"), 0..42);
}

#[test]
fn files_from_elsewhere_are_planned_as_if_they_were_deployed() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    sandbox.save("other.yaml", &Web::new().yaml());
    let runner = sandbox.start();
    sandbox.write("staging/deep/web.yaml", Web { channel: "type: memory", ..web }.yaml());

    let plan = sandbox.flowctl(&["plan", "--json", "staging/deep/web.yaml"]).json();
    assert_eq!(planned(&plan, "sink", "out")["action"], "kept");
    let actions =
        |plan: &serde_json::Value| [0, 1].map(|index| plan["pipelines"][index]["action"].clone());
    assert_eq!(actions(&plan), ["kept", "updated"]);
    assert_eq!(
        actions(&sandbox.flowctl(&["plan", "--json", "staging/deep"]).json()),
        ["updated", "removed"]
    );
    sandbox.flowctl(&["plan", "staging/missing.yaml"]).assert_code(1).assert_says("missing.yaml");
    assert!(runner.finish().pipeline("web")["last_reload"].is_null());
}

#[test]
fn an_atomic_reload_applies_all_files_or_none() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    Web { path: "b.log", ..web }.save(&sandbox);
    sandbox.save("broken.yaml", "sinks: 1");

    sandbox
        .flowctl(&["reload", "--atomic"])
        .assert_code(1)
        .assert_says("broken.yaml:1")
        .assert_says("Nothing was applied");
    web.send(&runner, 0..10);
    runner.wait_for_lines("out/a.log", 10);

    sandbox.flowctl(&["reload"]).assert_code(1).assert_says("1 changed, 0 unchanged, 1 rejected");
    web.send(&runner, 10..20);
    runner.wait_for_lines("out/b.log", 10);

    std::fs::remove_file(sandbox.path("pipelines/broken.yaml")).unwrap();
    Web { path: "c.log", ..web }.save(&sandbox);
    runner.process().signal(Signal::HUP);
    runner.wait_for_status("SIGHUP", |it| it.sink("web/out")["starts"] == 3);
    sandbox.flowctl(&["reload", "--atomic"]).assert_success();
    assert_eq!(runner.finish()["healthy"], true);
    assert_exactly_once(&output(&sandbox, &["a.log", "b.log"]), 0..20);
}

#[test]
fn a_paused_sink_or_source_holds_still_through_an_edit() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();

    sandbox.flowctl(&["pause", "web/out"]).assert_success();
    web.send(&runner, 0..100);
    sandbox.flowctl(&["pause", "web/in"]).assert_success();
    let flow = Traffic::numbered(100..200).send_to(web.address);
    Web { path: "b.log", source: ", max_line_size: 4KiB", ..web }.save(&sandbox);
    runner.reload();
    let status = runner.wait_for_status("the sender", |it| it.source("web/in")["connections"] == 1);
    assert_eq!(
        (&status.source("web/in")["received"], &status.channel("web/queue")["queued"]),
        (&json!(100), &json!(100))
    );
    assert_eq!(status.sink("web/out")["paused"], true);
    assert!(sandbox.files("out").is_empty());

    for component in ["web/in", "web/sinks/out"] {
        sandbox.flowctl(&["resume", component]).assert_success();
    }
    flow.finish();
    runner.wait_for_lines("out/b.log", 200);
    sandbox.flowctl(&["pause", "web/otu"]).assert_code(1).assert_says("there is web/out");
    runner.finish();
    assert_exactly_once(&sandbox.read("out/b.log"), 0..200);
}

#[test]
fn without_a_runner_each_command_says_so() {
    let sandbox = sandbox!();
    Web::new().save(&sandbox);
    sandbox.start().kill();
    for command in [&["status"][..], &["plan"], &["reload"], &["pause", "web/in"]] {
        sandbox.flowctl(command).assert_code(1).assert_says("no runner is using");
    }
    sandbox.flowctl(&["reload", "--unknown"]).assert_code(2);
}
