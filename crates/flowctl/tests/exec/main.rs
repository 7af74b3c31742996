//! The exec source and sink, with shell scripts as their programs.
#![allow(clippy::unwrap_used)]

mod sink;
mod source;

use flowctl_testkit::{PATIENCE, Process, Runner, Sandbox};

/// Saves `script` and returns the settings that run it.
fn exec(sandbox: &Sandbox, script: &str) -> String {
    sandbox.write("pipelines/child.sh", script);
    "type: exec, command: [sh, child.sh]".into()
}

fn save(sandbox: &Sandbox, source: &str, channel: &str, sink: &str) {
    let text = format!(
        "
        sources: {{in: {{{source}, channels: [queue]}}}}
        channels: {{queue: {{{channel}}}}}
        sinks: {{out: {{{sink}, channel: queue}}}}
        "
    );
    sandbox.save("p.yaml", &text);
}

/// Waits until scripts have written `count` process ids to `out/pids`.
fn processes(sandbox: &Sandbox, runner: &Runner, count: usize) -> Vec<Process> {
    runner.wait_for("process ids", PATIENCE, || {
        let text = sandbox.text("out/pids");
        let found: Vec<_> = text.lines().filter_map(|id| id.parse().ok().map(Process)).collect();
        (found.len() >= count).then_some(found)
    })
}

fn wait_for_problem(runner: &Runner, text: &str) {
    runner.wait_for_status(text, |status| {
        let problems = [status.source("p/in"), status.sink("p/out")].map(|it| &it["problem"]);
        problems.iter().any(|it| it["message"].as_str().is_some_and(|it| it.contains(text)))
    });
}
