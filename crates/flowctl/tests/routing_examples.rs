//! The examples that route and parse without code, run as they are shipped.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use flowctl_testkit::{Runner, Sandbox, connect, free_address, sandbox};

const EVENTS: u64 = 3_000;

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../pipelines/examples").join(name)
}

/// Numbered lines, which take turns among `kinds`.
fn lines(kinds: &[&str], keep: impl Fn(usize) -> bool) -> String {
    let numbered = kinds.iter().enumerate().cycle().zip(0..EVENTS);
    let kept = numbered.filter(|((kind, _), _)| keep(*kind));
    kept.map(|((_, line), number)| line.replace('#', &number.to_string()) + "\n").collect()
}

/// Runs an example that listens, sends it each kind of line, and expects each in its own file.
fn assert_routes(name: &str, routes: [(&str, &str); 3]) {
    let (sandbox, address) = (sandbox!(), free_address());
    let runner = (sandbox.launch().arg(example(name)))
        .env("LISTEN", address.to_string())
        .env("OUT_DIR", sandbox.path("out"))
        .start();
    let kinds = routes.map(|(line, _)| line);
    connect(address).write_all(lines(&kinds, |_| true).as_bytes()).expect("the runner reads");
    routes.iter().for_each(|(_, file)| runner.wait_for_lines(file, EVENTS / 3));
    runner.finish();
    for (index, (_, file)) in routes.into_iter().enumerate() {
        assert!(sandbox.text(file) == lines(&kinds, |kind| kind == index), "{file} differs");
    }
    assert_eq!(sandbox.files("out").len(), routes.len());
}

#[test]
fn their_own_tests_pass() {
    for (name, count) in [("multiplex", 3), ("kafka-routing", 4), ("warehouse", 4)] {
        let finished = sandbox!().flowctl(&["test", example(name).to_str().unwrap()]);
        finished.assert_success().assert_says(&format!("{count} passed, 0 failed"));
    }
}

#[test]
fn kafka_routing_picks_topics_and_partitions() {
    let routes = [
        ("https://www.baidu.com/#", "out/website/0.log"),
        ("https://www.iqiyi.com/#", "out/website/1.log"),
        ("https://example.org/#", "out/other/any.log"),
    ];
    assert_routes("kafka-routing", routes);
}

fn unzipped(sandbox: &Sandbox, folder: &str) -> String {
    let mut text = String::new();
    for file in sandbox.files(folder) {
        assert!(file.to_string_lossy().ends_with(".json.gz"), "{file:?} was not published");
        MultiGzDecoder::new(&sandbox.read(file)[..]).read_to_string(&mut text).expect("gzip");
    }
    text
}

fn wait_for_count(runner: &Runner, channel: &str, count: u64) {
    let what = format!("{count} events in {channel}");
    runner.wait_for_status(&what, |status| status.channel(channel)["entered"] == count);
}

#[test]
fn warehouse_files_each_event_under_its_table_and_its_own_day() {
    let sandbox = sandbox!();
    let kinds = [
        r#"{"n":#,"table":"orders","ts":1700006399}"#,
        r#"{"n":#,"table":"orders","ts":1700006400}"#,
        r#"{"n":#,"table":"users","ts":1700006399}"#,
        r#"{"n":#,"table":"ord"#,
    ];
    sandbox.write("in/shop.json", lines(&kinds, |_| true));
    let runner = (sandbox.launch().arg(example("warehouse")))
        .env("IN_DIR", sandbox.path("in"))
        .env("OUT_DIR", sandbox.path("out"))
        .start();
    wait_for_count(&runner, "load/dated", EVENTS / 4 * 3);
    let status = runner.finish();
    assert_eq!(status.pipeline("collect")["dead_letters"]["entered"], EVENTS / 4);
    let folders = ["orders/2023-11-14", "orders/2023-11-15", "users/2023-11-14"];
    for (index, folder) in folders.into_iter().enumerate() {
        let filed = unzipped(&sandbox, &format!("out/tables/{folder}"));
        assert!(filed == lines(&kinds, |kind| kind == index), "{folder} differs");
    }
    assert_eq!(sandbox.files("out/tables").len(), folders.len());
}
