//! The `cutover` example: a host moves from Flume to flowctl while its log grows.

use std::path::{Path, PathBuf};

use flowctl_testkit::flume::{Flume, read_folder};
use flowctl_testkit::{Audit, Traffic, assert_exactly_once, count_lines, sandbox};

use crate::imported;

fn example() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../pipelines/examples/cutover")
}

fn shipped(file: &str) -> String {
    std::fs::read_to_string(example().join(file)).expect("the example exists")
}

#[test]
fn the_example_is_what_the_import_writes() {
    let (sandbox, _) = imported(shipped("flume.properties"));
    let file = shipped("shop.yaml");
    let (_schema, rest) = file.split_once('\n').unwrap();
    assert_eq!(rest, sandbox.text("pipelines/shop.yaml"));
}

#[test]
#[ignore = "needs Java and Maven"]
fn no_line_is_lost_or_read_again() {
    let sandbox = sandbox!();
    let properties = shipped("flume.properties")
        .replace("/var/log/shop", &sandbox.path("in").to_string_lossy())
        .replace("/var/lib/flume", &sandbox.path("flume").to_string_lossy())
        .replace("/srv/archive", &sandbox.path("out/flume").to_string_lossy());
    let log = sandbox.write("in/app.log", "");
    let traffic = Traffic::per_second(2000).append_to(&log);
    let position = || {
        let saved =
            serde_json::from_slice::<serde_json::Value>(&sandbox.read("flume/positions.json"));
        saved.ok().and_then(|saved| saved[0]["pos"].as_u64()).unwrap_or(0) as usize
    };

    // The sink's folder is missing, so that the agent stops with a backlog for certain.
    let agent = Flume::new(&sandbox, "shop", &properties).start();
    agent.wait_until("Flume to read", || position() > 0);
    agent.stop();
    let read_by_flume = count_lines(&sandbox.read(&log)[..position()]);

    std::fs::create_dir(sandbox.path("out/flume")).unwrap();
    let without_sources =
        properties.split_inclusive('\n').filter(|it| !it.starts_with("shop.sources"));
    let agent = Flume::new(&sandbox, "shop", &without_sources.collect::<String>()).start();
    let drained = || read_folder(&sandbox, "out/flume");
    agent.wait_until("the backlog", || count_lines(&drained()) >= read_by_flume);
    agent.stop();

    let runner = (sandbox.launch().arg(example()))
        .env("LOG_DIR", sandbox.path("in"))
        .env("FLUME_DIR", sandbox.path("flume"))
        .env("OUT_DIR", sandbox.path("out/flowctl"))
        .start();
    let at_start = traffic.sent();
    runner.wait_until("more lines", || traffic.sent() > at_start + 1000);
    let total = traffic.stop().count;
    runner.wait_for_status("every line", |it| {
        it.source("shop/logs")["received"] == total - read_by_flume
    });
    runner.finish();

    let ours = read_folder(&sandbox, "out/flowctl");
    assert_exactly_once(&ours, read_by_flume..total);
    Audit::of(&[drained(), ours].concat(), 0..total).assert_exactly_once();
}
