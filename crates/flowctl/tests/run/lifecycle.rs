use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flowctl_testkit::{Finished, Signal, assert_exactly_once, numbered_lines, sandbox, wait_until};

const COPY: &str = "
    sources: {logs: {type: taildir, paths: [../in/*.log], channels: [queue]}}
    channels: {queue: {}}
    sinks: {out: {type: file, channel: queue, path: ../out/all.log}}
";

#[test]
fn the_quickstart_shows_events_at_once_and_follows_an_edit() {
    let sandbox = sandbox!();
    let quickstart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../pipelines/quickstart.yaml");
    let quickstart = std::fs::read_to_string(quickstart).unwrap();
    sandbox.save("quickstart.yaml", &quickstart);
    let runner = sandbox.start();
    runner.wait_until("an event", || runner.stdout().starts_with("{greeting=hello} event 0 at "));
    sandbox.save("quickstart.yaml", &quickstart.replace("greeting: hello", "greeting: bonjour"));
    runner.wait_until("the edit", || runner.stdout().contains("{greeting=bonjour} event "));

    runner.status().check_ledger();
    runner.process().signal(Signal::INT);
    let shown = runner.wait().assert_success().stdout;
    assert!(
        (0..).zip(shown.lines()).all(|(number, line)| line.contains(&format!(" event {number} "))),
        "{shown}"
    );
}

#[test]
fn once_reads_to_the_end_and_the_next_run_carries_on() {
    let sandbox = sandbox!();
    sandbox.save("copy.yaml", COPY);
    sandbox.write("in/app.log", numbered_lines(0..1000));
    sandbox.run_once().assert_success().assert_says("1000 received, 1000 delivered");
    sandbox.append("in/app.log", numbered_lines(1000..1500));
    sandbox.run_once().assert_success().assert_says("500 received, 500 delivered");
    assert_exactly_once(&sandbox.read("out/all.log"), 0..1500);
}

#[test]
fn once_gives_up_on_a_destination_that_is_down_and_keeps_the_events() {
    let sandbox = sandbox!();
    sandbox.save("copy.yaml", &COPY.replace("all.log", "blocked/all.log"));
    let obstacle = sandbox.write("out/blocked", "");
    sandbox.write("in/app.log", numbered_lines(0..100));
    sandbox.run_once().assert_code(1).assert_says("100 queued").assert_says("copy: sink out:");
    std::fs::remove_file(obstacle).unwrap();
    sandbox.run_once().assert_success();
    assert_exactly_once(&sandbox.read("out/blocked/all.log"), 0..100);
}

#[test]
fn a_runner_with_nothing_valid_to_run_exits_and_says_why() {
    let sandbox = sandbox!();
    sandbox.save("copy.yaml", &COPY.replace("paths", "pahts"));
    sandbox.launch().spawn().wait().assert_code(1).assert_says("did you mean `paths`?");
    sandbox.launch().arg("missing").spawn().wait().assert_code(1).assert_says("missing");

    sandbox.save("good.yaml", COPY);
    sandbox.write("in/app.log", numbered_lines(0..1));
    sandbox.run_once().assert_code(1);
    assert!(sandbox.files("out").is_empty(), "`--once` runs all the files or none");
}

#[test]
fn commands_find_a_runner_started_in_the_same_folder_however_deep() {
    let sandbox = sandbox!();
    let folder = sandbox.path("deep/".repeat(40));
    sandbox.write(folder.join("pipelines/copy.yaml"), flowctl_testkit::dedent(COPY));
    let command = |name: &str| {
        let mut command = sandbox.command();
        command
            .current_dir(&folder)
            .env_remove("FLOWCTL_DATA_DIR")
            .env_remove("STATE_DIRECTORY")
            .arg(name);
        command
    };
    let mut runner = command("run").stderr(std::process::Stdio::null()).spawn().unwrap();
    let answers = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until("an answer", || {
            Finished::of(&mut command("status")).stdout.contains("copy  healthy")
        });
    }));
    runner.kill().unwrap();
    runner.wait().unwrap();
    assert!(answers.is_ok());
    assert_eq!(folder.join(".flowctl").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn once_waits_for_a_removed_channel_to_drain_into_its_old_sink() {
    let sandbox = sandbox!();
    let slow = "type: exec, channel: queue, command: [sh, -c, 'sleep 0.5; cat >> ../out/old.log']";
    sandbox
        .save("copy.yaml", &COPY.replace("type: file, channel: queue, path: ../out/all.log", slow));
    let runner = sandbox.start();
    sandbox.flowctl(&["pause", "copy/out"]).assert_success();
    // Enough batches for the old sink to need several seconds.
    sandbox.write("in/app.log", numbered_lines(0..100_000));
    runner.wait_for_status("the backlog", |it| it.channel("copy/queue")["queued"] == 100_000);
    runner.stop().assert_success();

    sandbox.save("copy.yaml", &COPY.replace("queue", "fresh").replace("out:", "other:"));
    sandbox.run_once().assert_success();
    assert_exactly_once(&sandbox.read("out/old.log"), 0..100_000);
}
