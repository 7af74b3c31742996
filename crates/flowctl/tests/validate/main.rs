//! `flowctl validate`, through the binary.

mod across_files;
mod bad_input;
mod mistakes;
mod references;
mod shipped;
mod with_runner;

use flowctl_testkit::{Sandbox, dedent, sandbox};
use serde_json::Value;

/// A valid pipeline with something of every kind in it. Tests break it with [`edited`].
const SAMPLE: &str = r"
    sources:
      web:
        type: netcat
        listen: 127.0.0.1:5555
        ack: true
        multiline: {start: '^\S', max_lines: 50}
        interceptors:
          - type: match
            rules:
              - {when: {all: [{not: {contains: test}}, {regex: '^java\b'}]}, set: {kind: java}}
          - {type: static, headers: {site: north}}
        selector:
          type: multiplexing
          header: kind
          mapping: {java: [jvm], 200: [jvm, archive]}
          default: [archive]
          optional: [jvm]
      ticks: {type: generator, channels: [archive]}
    channels:
      jvm: {type: memory, max_size: 64MiB}
      archive: {directory: ../queue}
    sinks:
      primary: {type: logger}
      standby: {type: discard}
      disk: {type: file, channel: archive, path: '../out/%Y/%{kind:-other}.log', format: json}
    sink_groups:
      pair: {type: load_balance, strategy: random, channel: jvm, sinks: [primary, standby]}
    dead_letters: {max_size: 1GiB}
";

/// The sample with the first occurrence of some texts replaced.
#[track_caller]
fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(dedent(SAMPLE), |text, (old, new)| {
        assert!(text.contains(old), "the sample has no {old:?}");
        text.replacen(old, new, 1)
    })
}

fn with_file(name: &str, content: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = sandbox!();
    sandbox.write(format!("pipelines/{name}"), content);
    sandbox
}

/// The errors that `validate` finds, having checked that its exit status agrees.
#[track_caller]
fn errors(sandbox: &Sandbox) -> Vec<Value> {
    let finished = sandbox.flowctl(&["validate", "--format", "json"]);
    let errors = finished.json()["errors"].as_array().expect("a list of errors").clone();
    finished.assert_code(i32::from(!errors.is_empty()));
    errors
}

/// The one error that `validate` finds, which must say `words` in its message or its help.
#[track_caller]
fn only_error(sandbox: &Sandbox, words: &str) -> Value {
    let mut errors = errors(sandbox);
    assert_eq!(errors.len(), 1, "expected one error with {words:?}: {errors:#?}");
    let error = errors.remove(0);
    let said = ["message", "help"].map(|field| error[field].as_str().unwrap_or_default());
    assert!(said.join("\n").contains(words), "expected {words:?} in {error:#}");
    error
}

#[test]
fn the_sample_is_valid() {
    let sandbox = with_file("web.yaml", edited(&[]));
    let finished = sandbox.flowctl(&["validate"]).assert_success();
    assert_eq!((&*finished.stdout, &*finished.stderr), ("ok: 1 pipeline\n", ""));
}

#[test]
fn wrong_usage_and_missing_paths_are_told_apart() {
    let sandbox = sandbox!();
    sandbox.flowctl(&["validate", "--format", "xml"]).assert_code(2);
    sandbox.flowctl(&["validate"]).assert_code(1).assert_says("holds no pipeline file");
    sandbox.flowctl(&["validate", "absent"]).assert_code(1).assert_says("cannot read absent");
    sandbox.write("web.json", "{}");
    sandbox.flowctl(&["validate", "web.json"]).assert_code(1).assert_says(".yaml, .yml or .toml");
}
