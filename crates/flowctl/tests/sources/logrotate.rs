//! The real logrotate, every second, under a fast writer, while the runner is killed at random.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Command;
use std::time::{Duration, Instant};

use flowctl_testkit::{Audit, Traffic, scaled};

use super::*;

/// Returns the sandbox, and how many lines were written.
fn rotate_and_kill(pattern: &str, directives: &str) -> (Sandbox, u64) {
    let sandbox = tailing(&format!("paths: ['../in/{pattern}']"));
    let log = sandbox.write("in/app.log", "");
    let config = format!("{} {{\nrotate 1000\n{directives}\n}}\n", log.display());
    let config = sandbox.write("logrotate.conf", config);
    let mut runner = sandbox.start();
    runner.wait_for_status("the first look", |status| !input(status, "app.log").is_null());

    let flow = Traffic::per_second(100_000).append_to(log);
    let (rotations, state) = (scaled(60), sandbox.path("logrotate.state"));
    let rotator = std::thread::spawn(move || {
        for _ in 0..rotations {
            let next = Instant::now() + Duration::from_secs(1);
            let mut logrotate = Command::new("logrotate");
            let ran = logrotate.args(["--force", "--state"]).args([&state, &config]).status();
            assert!(ran.expect("logrotate should be on the PATH").success());
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    });
    let mut random = fastrand::Rng::with_seed(6);
    while !rotator.is_finished() {
        std::thread::sleep(Duration::from_millis(random.u64(..700)));
        runner.kill();
        // Now and then it is down for several rotations.
        let down = if random.u8(..8) == 0 { 2500 } else { random.u64(..200) };
        std::thread::sleep(Duration::from_millis(down));
        runner = sandbox.launch().spawn();
    }
    rotator.join().unwrap();
    let count = flow.stop().count;
    runner.kill();
    sandbox.run_once().assert_success();
    sandbox.start().finish();
    (sandbox, count)
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.lines().filter_map(|line| line.strip_prefix("line ")?.strip_suffix(" end")?.parse().ok())
}

/// The lines that are in the file or any rotated form of it.
fn lines_on_disk(sandbox: &Sandbox) -> BTreeSet<u64> {
    let mut found = BTreeSet::new();
    for path in sandbox.files("in") {
        let (raw, mut text) = (sandbox.read(&path), String::new());
        match path.extension().is_some_and(|extension| extension == "gz") {
            true => flate2::read::GzDecoder::new(&raw[..]).read_to_string(&mut text),
            false => (&raw[..]).read_to_string(&mut text),
        }
        .unwrap();
        found.extend(numbers(&text));
    }
    found
}

fn every_line_arrives_once(pattern: &str, directives: &str) {
    let (sandbox, count) = rotate_and_kill(pattern, directives);
    Audit::of(&sandbox.read(OUT), 0..count).in_any_order().assert_exactly_once();
}

fn every_kept_line_arrives_once(pattern: &str, directives: &str) {
    let (sandbox, _) = rotate_and_kill(pattern, directives);
    let mut delivered = BTreeSet::new();
    for number in numbers(&sandbox.text(OUT)) {
        assert!(delivered.insert(number), "line {number} arrived twice");
    }
    let kept = lines_on_disk(&sandbox);
    assert!(kept.len() > 100_000);
    assert_eq!(kept.difference(&delivered).next(), None, "this line is on disk but did not arrive");
}

#[test]
#[ignore = "needs logrotate"]
fn create() {
    every_line_arrives_once("app.log", "create");
}

#[test]
#[ignore = "needs logrotate"]
fn compress() {
    every_line_arrives_once("app.log", "create\ncompress");
}

#[test]
#[ignore = "needs logrotate"]
fn delayed_compress_within_the_pattern() {
    every_line_arrives_once("app.log*", "create\ncompress\ndelaycompress");
}

#[test]
#[ignore = "needs logrotate"]
fn copytruncate() {
    every_kept_line_arrives_once("app.log", "copytruncate");
}

#[test]
#[ignore = "needs logrotate"]
fn copytruncate_and_compress_within_the_pattern() {
    every_kept_line_arrives_once("app.log*", "copytruncate\ncompress");
}
