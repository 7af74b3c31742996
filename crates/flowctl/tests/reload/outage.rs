//! Edits and stops while a destination is down.

use std::io::Read;
use std::time::{Duration, Instant};

use flowctl_testkit::{Audit, Traffic, assert_exactly_once, sandbox};

use crate::{Web, failing_path, hanging_path, output};

/// Ten times the promised 5 s and 10 s.
const CORRECTION_DEADLINE: Duration = Duration::from_secs(50);
const STOP_DEADLINE: Duration = Duration::from_secs(100);

#[test]
fn correcting_a_sink_that_fails_or_hangs_delivers_its_backlog() {
    for channel in ["type: file", "type: memory"] {
        let sandbox = sandbox!();
        let web = Web { channel, path: failing_path(&sandbox), ..Web::new() };
        web.save(&sandbox);
        let runner = sandbox.start();
        web.send(&runner, 0..1000);
        runner.wait_for_status("the failure", |it| it.pipeline("web")["healthy"] == false);
        sandbox.flowctl(&["status", "--check"]).assert_code(1).assert_says("not-a-folder");

        Web { path: hanging_path(&sandbox), ..web }.save(&sandbox);
        runner.wait_for_status("the second sink", |it| it.sink("web/out")["starts"] == 2);
        web.send(&runner, 1000..2000);

        Web { path: "a.log", ..web }.save(&sandbox);
        runner.wait_for("delivery", CORRECTION_DEADLINE, || {
            sandbox.path("out/a.log").exists().then_some(())
        });
        runner.wait_for_lines("out/a.log", 2000);
        Web { path: "b.log", ..web }.save(&sandbox);
        runner.wait_for_status("a later edit", |it| it.sink("web/out")["starts"] == 4);
        web.send(&runner, 2000..3000);

        assert_eq!(runner.finish()["healthy"], true);
        assert_exactly_once(&output(&sandbox, &["a.log", "b.log"]), 0..3000);
    }
}

#[test]
fn a_stop_with_a_hung_sink_ends_and_keeps_the_backlog() {
    for channel in ["type: file", "type: memory"] {
        let sandbox = sandbox!();
        let web = Web { channel, path: hanging_path(&sandbox), ..Web::new() };
        web.save(&sandbox);
        let runner = sandbox.start();
        web.send(&runner, 0..5000);

        let asked = Instant::now();
        runner.stop().assert_success().assert_says("5000 events stay on disk");
        assert!(asked.elapsed() < STOP_DEADLINE);

        Web { path: "a.log", ..web }.save(&sandbox);
        let runner = sandbox.start();
        web.send(&runner, 5000..6000);
        runner.finish();
        assert_exactly_once(&sandbox.read("out/a.log"), 0..6000);
    }
}

#[test]
fn what_a_cancelled_write_may_have_delivered_is_counted() {
    let sandbox = sandbox!();
    let web = Web { path: hanging_path(&sandbox), ..Web::new() };
    web.save(&sandbox);
    let runner = sandbox.start();
    // More than a pipe holds, so that a write stops halfway.
    web.send(&runner, 0..20_000);
    let mut pipe = std::fs::File::open(sandbox.path("out/pipe")).unwrap();

    Web { path: "a.log", ..web }.save(&sandbox);
    runner.wait_until("the last line", || sandbox.text("out/a.log").contains("19999 end"));
    let counted =
        runner.finish().sink("web/out")["counters"]["possibly_repeated"].as_u64().unwrap();

    let mut delivered = Vec::new();
    pipe.read_to_end(&mut delivered).unwrap();
    delivered.truncate(delivered.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    delivered.extend(sandbox.read("out/a.log"));
    let repeated = Audit::of(&delivered, 0..20_000).assert_at_least_once();
    assert!(repeated <= counted, "{repeated} were repeated and {counted} counted");
}

#[test]
fn routing_around_a_full_channel_frees_a_blocked_sender() {
    let sandbox = sandbox!();
    let web = Web {
        channel: "type: memory, max_size: 64KiB",
        path: failing_path(&sandbox),
        ..Web::new()
    };
    let with_spare = |web: &Web, route: &str| {
        let yaml = web.yaml().replace("channels:\n", "channels:\n  spare: {}\n");
        let yaml = yaml.replace("channels: [queue]", &format!("selector: {{type: multiplexing, header: h, mapping: {{never: [queue, spare]}}, default: [{route}]}}"));
        sandbox.save(
            "web.yaml",
            &(yaml + "  spare: {type: file, channel: spare, path: ../out/spare.log}\n"),
        );
    };
    with_spare(&web, "queue");
    let runner = sandbox.start();
    let flow = Traffic::numbered(0..200_000).send_to(web.address);
    runner.wait_for_status("a backlog", |it| it.channel("web/queue")["queued"] != 0);

    with_spare(&web, "spare");
    flow.finish();
    runner.wait_for_status("every line", |it| it.source("web/in")["received"] == 200_000);
    with_spare(&Web { path: "a.log", ..web }, "spare");
    runner.finish();
    assert_exactly_once(&output(&sandbox, &["a.log", "spare.log"]), 0..200_000);
}
