//! Edits under traffic.

use std::time::Duration;

use flowctl_testkit::{Audit, Signal, Traffic, assert_exactly_once, free_address, sandbox};

use crate::{Web, output};

/// Ten times the 250 ms that the benchmark holds an edit to.
const EDIT_DEADLINE: Duration = Duration::from_millis(2500);

#[test]
fn edits_to_a_sink_an_interceptor_and_the_routing_take_effect_under_load() {
    let (sandbox, address) = (sandbox!(), free_address());
    let save = |file: &str, tag: &str, channel: &str| {
        let yaml = format!("
            sources:
              in:
                type: netcat
                listen: {address}
                interceptors: [{{type: static, headers: {{tag: {tag}}}}}]
                selector: {{type: multiplexing, header: tag, mapping: {{never: [left, right]}}, default: [{channel}]}}
            channels: {{left: {{}}, right: {{type: memory}}}}
            sinks:
              left: {{type: file, channel: left, path: '../out/{file}-%{{tag}}'}}
              right: {{type: file, channel: right, path: ../out/right}}
        ");
        sandbox.save("web.yaml", &yaml);
    };
    save("a", "x", "left");
    let runner = sandbox.start();
    let flow = Traffic::per_second(50_000).send_to(address);
    runner.wait_for_lines("out/a-x", 10_000);

    let edits =
        [("b", "x", "left", "b-x"), ("b", "y", "left", "b-y"), ("b", "y", "right", "right")];
    for (file, tag, channel, effect) in edits {
        save(file, tag, channel);
        runner.wait_for(effect, EDIT_DEADLINE, || {
            sandbox.path("out").join(effect).exists().then_some(())
        });
        runner.wait_for_lines(format!("out/{effect}"), 10_000);
    }

    let sent = flow.stop().count;
    runner.wait_for_status("every line", |it| it.source("web/in")["received"] == sent);
    let log = runner.log();
    let status = runner.finish();
    assert_exactly_once(&output(&sandbox, &["a-x", "b-x", "b-y", "right"]), 0..sent);
    assert_eq!(
        (&status.source("web/in")["starts"], &status.sink("web/right")["starts"]),
        (&1.into(), &1.into())
    );
    let changes: Vec<_> =
        log.lines().skip(1).map(|line| line.split_once("web: ").unwrap().1).collect();
    let changes: Vec<_> = changes.iter().map(|change| change.split_once(';').unwrap().0).collect();
    assert_eq!(
        changes,
        ["sink left replaced", "interceptors of in replaced", "selector of in replaced"]
    );
}

#[test]
fn an_edit_restarts_nothing_in_another_pipeline() {
    let (sandbox, web, other) = (sandbox!(), Web::new(), Web { path: "other.log", ..Web::new() });
    web.save(&sandbox);
    sandbox.save("other.yaml", &other.yaml());
    let runner = sandbox.start();
    let flow = Traffic::per_second(5_000).send_to(other.address);

    Web { path: "b.log", source: ", ack: true", channel: "type: memory", ..web }.save(&sandbox);
    runner.wait_for_status("the edit", |it| it.source("web/in")["starts"] == 2);
    runner.wait_for_lines("out/other.log", flow.sent() + 100);

    let sent = flow.stop().count;
    runner.wait_for_lines("out/other.log", sent);
    let status = runner.finish();
    assert_exactly_once(&sandbox.read("out/other.log"), 0..sent);
    assert_eq!(status.source("other/in")["starts"], 1);
    assert_eq!(status.sink("other/out")["starts"], 1);
    assert!(status.pipeline("other")["last_reload"].is_null());
}

#[test]
fn comments_key_order_and_another_syntax_restart_nothing() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().arg("--no-watch").start();
    let version = runner.status().pipeline("web")["version"].clone();

    let reordered = web.yaml().replace("type: file, channel: queue", "channel: queue, type: file");
    sandbox.save("web.yaml", &format!("# a comment\n{reordered}"));
    runner.reload().assert_says("no changes");
    std::fs::remove_file(sandbox.path("pipelines/web.yaml")).unwrap();
    sandbox.save(
        "web.toml",
        &format!(
            "
        sinks.out = {{type = 'file', channel = 'queue', path = '../out/a.log'}}
        channels.queue = {{}}
        sources.in = {{type = 'netcat', listen = '{}', channels = ['queue']}}
    ",
            web.address
        ),
    );
    runner.reload().assert_says("no changes");

    web.send(&runner, 0..10);
    let status = runner.finish();
    assert_eq!(status.pipeline("web")["version"], version);
    assert_eq!(
        (&status.source("web/in")["starts"], &status.sink("web/out")["starts"]),
        (&1.into(), &1.into())
    );
    assert_exactly_once(&sandbox.read("out/a.log"), 0..10);
}

#[test]
fn a_changed_secret_or_variable_is_an_edit_whose_value_is_never_shown() {
    for watching in [true, false] {
        let (sandbox, web) =
            (sandbox!(), Web { path: "${file:../secret}-${SUFFIX}", ..Web::new() });
        sandbox.write("secret", "hunter-one\n");
        sandbox.write("env", "SUFFIX=swordfish-one\n");
        web.save(&sandbox);
        let launch = sandbox.launch().args(&["--env-file", "env"]);
        let runner = if watching { launch } else { launch.arg("--no-watch") }.start();

        let mut shown = String::new();
        let edits = [("secret", "hunter-two\n"), ("env", "SUFFIX=swordfish-two\n")];
        for (step, (file, content)) in (0..).zip(edits) {
            web.send(&runner, step..step + 1);
            runner.wait_until_drained();
            sandbox.write(file, content);
            if !watching {
                shown += &sandbox
                    .flowctl(&["plan"])
                    .assert_says("a variable or file that it refers to changed")
                    .stdout;
                runner.process().signal(Signal::HUP);
            }
            runner.wait_for_status("the edit", |it| it.sink("web/out")["starts"] == step + 2);
        }
        web.send(&runner, 2..3);
        shown += &(runner.log() + &sandbox.text("data/applied.json"));
        shown += &runner.finish().to_string();

        let files =
            ["hunter-one-swordfish-one", "hunter-two-swordfish-one", "hunter-two-swordfish-two"];
        for (number, file) in (0..).zip(files) {
            assert_exactly_once(&output(&sandbox, &[file]), number..number + 1);
        }
        assert!(!shown.contains("hunter") && !shown.contains("swordfish"), "{shown}");
    }
}

#[test]
fn a_renamed_pipeline_keeps_its_positions_and_its_backlog() {
    let sandbox = sandbox!();
    let yaml = |path: &str| {
        format!(
            "
        sources: {{logs: {{type: taildir, paths: [../in/*.log], channels: [queue]}}}}
        channels: {{queue: {{}}}}
        sinks: {{out: {{type: file, channel: queue, path: ../out/{path}}}}}
    "
        )
    };
    let rename = |from: &str, to: &str| {
        std::fs::rename(sandbox.path("pipelines").join(from), sandbox.path("pipelines").join(to))
            .unwrap()
    };
    let append = |numbers| sandbox.append("in/app.log", flowctl_testkit::numbered_lines(numbers));
    sandbox.save("one.yaml", &yaml(crate::failing_path(&sandbox)));
    append(0..100);
    let runner = sandbox.start();
    runner.wait_for_status("a backlog", |it| it.channel("one/queue")["queued"] == 100);

    rename("one.yaml", "two.yaml");
    append(100..200);
    runner.wait_for_status("the rename", |it| it.channel("two/queue")["queued"] == 200);
    runner.stop().assert_success();

    rename("two.yaml", "three.yaml");
    append(200..300);
    let runner = sandbox.launch().arg("--no-watch").start();
    runner.wait_for_status("the rename while stopped", |it| {
        it.channel("three/queue")["queued"] == 300
    });

    rename("three.yaml", "four.yaml");
    sandbox.save("four.yaml", &(flowctl_testkit::dedent(&yaml("a.log")) + "renamed_from: three\n"));
    runner.reload().assert_says("four, renamed from three").assert_says("300 queued events");
    append(300..400);
    runner.wait_for_lines("out/a.log", 400);
    assert_eq!(runner.finish()["stranded"], serde_json::json!({}));
    Audit::of(&sandbox.read("out/a.log"), 0..400).assert_exactly_once();
}

#[test]
fn a_tail_source_that_is_renamed_and_renamed_back_reads_nothing_twice() {
    let sandbox = sandbox!();
    let save = |name: &str, glob: &str| {
        sandbox.save(
            "web.yaml",
            &format!(
                "
        sources: {{{name}: {{type: taildir, paths: ['../in/{glob}'], channels: [queue]}}}}
        channels: {{queue: {{}}}}
        sinks: {{out: {{type: file, channel: queue, path: ../out/a.log}}}}
    "
            ),
        )
    };
    save("first", "*.log");
    let runner = sandbox.launch().arg("--no-watch").start();
    // The pattern changes too, so that only the files show that the source is the same.
    for (round, (name, glob)) in
        (0..).zip([("second", "app.*"), ("first", "*.log"), ("second", "a*"), ("third", "*")])
    {
        sandbox.append("in/app.log", flowctl_testkit::numbered_lines(round * 10..round * 10 + 10));
        runner.wait_for_lines("out/a.log", round * 10 + 10);
        save(name, glob);
        runner.reload();
    }
    sandbox.append("in/app.log", flowctl_testkit::numbered_lines(40..50));
    runner.wait_until("the last line", || sandbox.text("out/a.log").contains("49 end"));
    runner.finish();
    assert_exactly_once(&sandbox.read("out/a.log"), 0..50);
}
