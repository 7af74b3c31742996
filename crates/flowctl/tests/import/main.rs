//! `flowctl import flume`

mod against_flume;
mod cutover;
mod files;
mod gaps;
mod whole;

use std::path::Path;

use flowctl_testkit::{Finished, Sandbox, sandbox};
use serde_json::Value;

const MINIMAL: &str = "\
a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.type = netcat
a1.sources.r1.bind = localhost
a1.sources.r1.port = 16600
a1.sources.r1.channels = c1
a1.channels.c1.type = memory
a1.sinks.k1.type = logger
a1.sinks.k1.channel = c1
";

fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import/fixtures");
    std::fs::read_to_string(folder.join(name).with_extension("conf")).expect("the fixture exists")
}

/// Imports into the sandbox's `pipelines`.
fn import(sandbox: &Sandbox, properties: impl AsRef<[u8]>, options: &[&str]) -> Finished {
    sandbox.write("flume.conf", properties);
    sandbox.flowctl(&[&["import", "flume", "flume.conf", "--out", "pipelines"], options].concat())
}

/// Imports a file that has no gap, and validates the outcome.
#[track_caller]
fn imported(properties: impl AsRef<[u8]>) -> (Sandbox, Finished) {
    let sandbox = sandbox!();
    let report = import(&sandbox, properties, &[]).assert_success();
    sandbox.flowctl(&["validate"]).assert_success();
    (sandbox, report)
}

fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).expect("valid YAML")
}

fn pipeline(sandbox: &Sandbox, name: &str) -> Value {
    yaml(&sandbox.text(format!("pipelines/{name}.yaml")))
}

/// The report's lines under a heading, for all agents.
fn section(report: &Finished, heading: &str) -> String {
    let mut current = "";
    let under = report.stdout.lines().filter(|line| {
        current = if line.starts_with("    ") { current } else { line.trim() };
        current == heading
    });
    under.collect::<Vec<_>>().join("\n")
}
