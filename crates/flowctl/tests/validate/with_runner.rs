//! `validate` and the runner judge a file alike.

use std::io::Write;

use flowctl_testkit::{Finished, connect, free_address};

use crate::mistakes::UNUSABLE_VALUES;
use crate::references::PASSWORD;
use crate::{edited, only_error, with_file};

#[test]
fn what_validate_refuses_is_refused_at_start_and_at_reload_in_the_same_words() {
    let (address, quiet) = (free_address(), ("generator", "generator, count: 0"));
    let listen = address.to_string();
    let own_port = |text: String| text.replace("127.0.0.1:5555", &listen);
    let sandbox = with_file("web.yaml", own_port(edited(&[quiet])));
    let runner = sandbox.launch().arg("--no-watch").start();
    let version = runner.status().pipeline("web")["version"].clone();
    sandbox.flowctl(&["validate"]).assert_success();

    for &(old, new, _, words) in UNUSABLE_VALUES {
        let broken = own_port(edited(&[quiet, (old, new)]));
        sandbox.write("pipelines/web.yaml", &broken);
        let error = only_error(&sandbox, words);
        let message = error["message"].as_str().unwrap();
        sandbox.flowctl(&["reload"]).assert_code(1).assert_says(message);
        with_file("web.yaml", broken).run_once().assert_code(1).assert_says(message);
    }
    connect(address).write_all(b"still running\n").unwrap();
    runner.wait_until("the event", || !sandbox.files("out").is_empty());
    assert_eq!(runner.finish().pipeline("web")["version"], version);
}

#[test]
fn run_needs_the_references_that_validate_lists() {
    let sandbox = with_file("web.yaml", edited(&[("127.0.0.1:5555", "${UNSET}")]));
    sandbox.flowctl(&["validate"]).assert_success();
    sandbox.run_once().assert_code(1).assert_says("`${UNSET}` is not set");
}

#[test]
fn a_password_is_in_no_log_plan_status_or_stored_copy() {
    let pipeline = |file| {
        format!(
            "sources: {{in: {{type: generator, count: 1, channels: [queue]}}}}\n\
             channels: {{queue: }}\n\
             sinks: {{out: {{type: file, channel: queue, path: '../out/${{file:../secret}}/{file}'}}}}"
        )
    };
    let sandbox = with_file("web.yaml", pipeline("a"));
    sandbox.write("secret", PASSWORD);
    // A file where its folder should be makes the sink complain, with its path.
    let obstacle = sandbox.write(format!("out/{PASSWORD}"), "");
    let runner = sandbox.launch().arg("--no-watch").start();
    runner.wait_for_log("${file:../secret}");
    sandbox.write("pipelines/web.yaml", pipeline("b"));
    let plan = sandbox.flowctl(&["plan"]).assert_says("${file:../secret}/b");
    let commands = [plan, sandbox.flowctl(&["status"]), sandbox.flowctl(&["status", "--json"])];
    let mut said: Vec<_> = commands.iter().map(Finished::to_string).collect();

    std::fs::remove_file(obstacle).unwrap();
    runner.wait_for_lines(format!("out/{PASSWORD}/a"), 1);
    said.extend([runner.reload().to_string(), runner.log()]);
    runner.finish();
    let stored = sandbox.files("data").into_iter().filter(|file| file.is_file());
    let copies: Vec<_> =
        stored.map(|file| sandbox.text(file)).filter(|text| text.contains("sinks:")).collect();
    assert!(!copies.is_empty());
    for text in said.iter().chain(&copies) {
        assert!(!text.contains("Zq7"), "{text}");
    }
}
