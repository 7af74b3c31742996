//! The `custom-plugin` example: with built-in parts alone, and as a crate outside the workspace.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use flowctl_testkit::{Finished, Runner, Sandbox, sandbox};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// More `[dev-dependencies]` for the copy. They turn on the features that this workspace's tests
/// turn on, without which the largest libraries would be compiled again.
const SHARED_FEATURES: &str = r#"
proptest = { version = "*", default-features = false, features = ["std"] }
tokio = { version = "*", features = ["test-util"] }
"#;

fn example(path: &str) -> PathBuf {
    Path::new(REPOSITORY).join("pipelines/examples/custom-plugin").join(path)
}

/// Waits for two lines with this prefix, and checks their form.
fn expect_ticks(runner: &Runner, author: &str, prefix: &str) {
    let start = format!("{{author={author}}} ::: {prefix}");
    let ids = || -> Vec<String> {
        let stdout = runner.stdout();
        let lines = stdout.split_inclusive('\n');
        lines
            .filter_map(|line| Some(line.strip_prefix(&start)?.strip_suffix('\n')?.into()))
            .collect()
    };
    runner.wait_until("two ticks", || ids().len() >= 2);
    let ids = ids();
    assert_eq!(ids[0].split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn built_in_parts_suffice() {
    let runner = sandbox!().launch().arg(example("builtin.yaml")).env("AUTHOR", "ops").start();
    expect_ticks(&runner, "ops", "tick-");
    runner.finish();
}

/// Builds a copy of the crate and runs its own tests, which are the conformance suite. With this
/// workspace's target folder, versions and profile, most of what it needs is compiled already.
fn build_and_test_outside_crate() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (copy, target) = (scratch.join("custom-plugin"), scratch.parent().unwrap());
    let read = |path: PathBuf| fs::read_to_string(path).unwrap();
    let put = |path: &Path, text: String| {
        fs::create_dir_all(copy.join(path).parent().unwrap()).unwrap();
        fs::write(copy.join(path), text).unwrap();
    };
    for folder in ["src", "tests"] {
        for file in fs::read_dir(example("plugin").join(folder)).unwrap().map(Result::unwrap) {
            put(&Path::new(folder).join(file.file_name()), read(file.path()));
        }
    }
    let workspace = read(Path::new(REPOSITORY).join("Cargo.toml"));
    let profiles = &workspace[workspace.find("[profile.").unwrap()..];
    let manifest = read(example("plugin/Cargo.toml")).replace("../../../..", REPOSITORY);
    put("Cargo.toml".as_ref(), format!("{manifest}{SHARED_FEATURES}{profiles}"));
    put("Cargo.lock".as_ref(), read(Path::new(REPOSITORY).join("Cargo.lock")));

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&copy).args(["test", "--offline", "--target-dir"]).arg(target);
    Finished::of(&mut cargo).assert_success().assert_says("2 passed");
    target.join("debug/custom-flowctl")
}

#[test]
fn an_outside_crate_gets_the_schema_validation_reload_and_counters() {
    let sandbox = Sandbox::new(build_and_test_outside_crate());
    let pipeline = fs::read_to_string(example("plugin/pipelines/custom.yaml")).unwrap();

    sandbox.flowctl(&["schema"]).assert_success().assert_says("The text before the UUID.");
    for (good, bad, message) in [
        ("bytes:", "byte:", "`bytes`"),
        ("type: ticker", "type: ticker\n    interval: 0s", "the interval must be above zero"),
    ] {
        sandbox.save("custom.yaml", &pipeline.replace(good, bad));
        sandbox
            .flowctl(&["validate"])
            .assert_code(1)
            .assert_says(message)
            .assert_says("custom.yaml:");
    }

    sandbox.save("custom.yaml", &pipeline);
    let runner = sandbox.start();
    expect_ticks(&runner, "operator", "tick-");

    let edited = pipeline
        .replace("tick-", "tock-")
        .replace("type: ticker", "type: ticker\n    interval: 20ms");
    sandbox.save("custom.yaml", &edited);
    expect_ticks(&runner, "operator", "tock-");

    sandbox.save("custom.yaml", &edited.replace("bytes: 100", "bytes: 10"));
    runner.wait_for_status("a dead letter", |status| {
        status.source("custom/ticks")["dead_lettered"]["interceptors[0].max_length"].as_u64()
            > Some(0)
    });
    runner.wait_until_drained();
    let printed = runner.stdout().len();
    let status = runner.finish();
    assert_eq!(status.source("custom/ticks")["starts"], 2);
    assert_eq!(status.sink("custom/screen")["starts"], 1);
    assert_eq!(status.sink("custom/screen")["counters"]["bytes_printed"], printed);
}

#[test]
fn the_guide_shows_the_sink_as_it_is_and_it_is_under_forty_lines() {
    let sink = fs::read_to_string(example("plugin/src/printer.rs")).unwrap();
    assert!(sink.lines().count() < 40);
    assert!(
        fs::read_to_string(Path::new(REPOSITORY).join("docs/plugins.md")).unwrap().contains(&sink)
    );
}
