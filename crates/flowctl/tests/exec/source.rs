use flowctl_testkit::{Audit, Traffic, assert_exactly_once, count_lines, sandbox, wait_until};

use crate::{exec, processes, save, wait_for_problem};

const TO_FILE: &str = "type: file, path: ../out/events";

/// A child and a grandchild that both ignore SIGTERM.
const STUBBORN: &str = "trap '' TERM; printf unfinished; sleep 600 & \
                        echo $! >> ../out/pids; echo $$ >> ../out/pids; wait";

#[test]
fn arguments_reach_the_program_untouched_and_env_is_substituted() {
    let sandbox = sandbox!();
    let source = r#"type: exec, env: {WHO: '${NAME}'}, command: [sh, -c, 'printf "%s\r\n%s" "${WHO}" "$0"', '$(id); *']"#;
    save(&sandbox, source, "", TO_FILE);
    sandbox.launch().env("NAME", "世界").once().assert_success();
    assert_eq!(sandbox.text("out/events"), "世界\n$(id); *\n");
}

#[test]
fn output_is_decoded_and_joined() {
    let sandbox = sandbox!();
    let source = exec(&sandbox, r"printf 'E \304\343\n at b\nE c\n'; exec sleep 600")
        + ", encoding: gbk, multiline: {start: ^E, timeout: 50ms}";
    save(&sandbox, &source, "", "type: logger, format: text");
    let runner = sandbox.start();
    runner.wait_until("both events", || runner.stdout() == "E 你\\n at b\nE c\n");
    runner.finish();
}

#[test]
fn the_child_survives_a_reload_that_does_not_change_it() {
    let sandbox = sandbox!();
    let source = exec(&sandbox, "echo $$ >> ../out/pids; exec tail -n +1 -F ../in/app.log");
    let log = sandbox.write("in/app.log", "");
    save(&sandbox, &source, "", TO_FILE);
    let runner = sandbox.start();
    let flow = Traffic::per_second(5000).append_to(log);
    let child = processes(&sandbox, &runner, 1)[0];
    for edit in 1..=3 {
        let source = format!("{source}, interceptors: [{{type: static, headers: {{a: v{edit}}}}}]");
        let sink = format!("type: file, path: ../out/events-{edit}");
        save(&sandbox, &source, &format!("max_size: {edit}GiB"), &sink);
        runner.reload();
        runner.wait_for_lines(format!("out/events-{edit}"), 1);
    }
    let sent = flow.stop().count;
    runner.wait_for_status("all lines", |status| status.source("p/in")["received"] == sent);
    assert_eq!(processes(&sandbox, &runner, 1), [child]);
    assert!(child.is_alive());
    runner.finish();
    assert!(!child.exists());
    let files = ["", "-1", "-2", "-3"].map(|end| sandbox.read(format!("out/events{end}")));
    assert_exactly_once(&files.concat(), 0..sent);
}

#[test]
fn an_edit_of_the_source_replaces_the_child_and_its_descendants() {
    let sandbox = sandbox!();
    let source = exec(&sandbox, STUBBORN);
    save(&sandbox, &source, "", TO_FILE);
    let runner = sandbox.start();
    let old = processes(&sandbox, &runner, 2);
    save(&sandbox, &(source + ", env: {EDITED: 'yes'}"), "", TO_FILE);
    let all = processes(&sandbox, &runner, 4);
    runner.wait_until("the old ones to end", || !old[0].is_alive() && !old[1].exists());
    runner.wait_for_lines("out/events", 1);
    runner.finish();
    wait_until("all to end", || all.iter().all(|process| !process.is_alive()));
    // What the second child had printed was kept at the stop.
    save(&sandbox, "type: exec, command: ['true']", "", TO_FILE);
    sandbox.run_once().assert_success();
    assert_eq!(sandbox.text("out/events"), "unfinished\nunfinished\n");
}

#[test]
fn descendants_do_not_outlive_a_killed_runner() {
    // `timeout` makes itself a process group.
    for command in ["[sh, child.sh]", "[timeout, '600', sh, child.sh]"] {
        let sandbox = sandbox!();
        exec(&sandbox, STUBBORN);
        save(&sandbox, &format!("type: exec, command: {command}"), "", TO_FILE);
        let runner = sandbox.start();
        let family = processes(&sandbox, &runner, 2);
        runner.wait_for_status("a run", |status| status.source("p/in")["counters"]["runs"] == 1);
        runner.kill();
        wait_until("all to end", || family.iter().all(|process| !process.is_alive()));
    }
}

#[test]
fn a_failed_child_is_reported_and_started_again() {
    let sandbox = sandbox!();
    let script = r#"echo run; [ -e ../in/cured ] && exec sleep 600
                    sleep 600 & printf 'no \033[1m%s\n' "$TOKEN" >&2; exit 3"#;
    save(&sandbox, &(exec(&sandbox, script) + ", env: {TOKEN: '${TOKEN}'}"), "", TO_FILE);
    let runner = sandbox.launch().env("TOKEN", "hunter2-secret").start();
    wait_for_problem(&runner, r"`sh` exited with status 3; it last said: no \x1b[1m${TOKEN}");
    runner.wait_for_lines("out/events", 2);
    sandbox.write("in/cured", "");
    runner.wait_for_log("working again");
    assert!(!runner.log().contains("hunter2") && !runner.log().contains('\x1b'));
    runner.finish();
}

#[test]
fn restart_decides_what_follows_an_exit() {
    let sandbox = sandbox!();
    let source = exec(&sandbox, "echo run; exit $CODE");
    save(&sandbox, &format!("{source}, env: {{CODE: '0'}}"), "", TO_FILE);
    let runner = sandbox.start();
    runner.wait_for_log("has finished");
    save(&sandbox, &format!("{source}, env: {{CODE: '1'}}, restart: never"), "", TO_FILE);
    wait_for_problem(&runner, "status 1");
    runner.wait_until_drained();
    assert_eq!(sandbox.text("out/events"), "run\nrun\n");
    let periodic = format!("{source}, env: {{CODE: '0'}}, restart: always, interval: 20ms");
    save(&sandbox, &periodic, "", TO_FILE);
    runner.wait_for_lines("out/events", 8);
    runner.finish();
}

#[test]
fn a_missing_program_is_named() {
    let sandbox = sandbox!();
    save(&sandbox, "type: exec, command: [./absent]", "", TO_FILE);
    let runner = sandbox.start();
    wait_for_problem(&runner, "cannot start `./absent`: No such file");
    runner.finish();
}

#[test]
fn once_fails_with_the_child_and_runs_it_only_once() {
    let sandbox = sandbox!();
    save(&sandbox, &exec(&sandbox, "echo partial; exit 3"), "", TO_FILE);
    sandbox.run_once().assert_code(1).assert_says("status 3");
    assert_eq!(sandbox.text("out/events"), "partial\n");
}

#[test]
fn a_full_channel_holds_the_child_back_and_a_stop_keeps_what_it_printed() {
    let sandbox = sandbox!();
    let script = "trap 'echo $n > ../out/printed; exit' TERM; n=0
                  while :; do printf 'line %010d end\\n' $n && n=$((n + 1)); done";
    // The sink cannot make its folder while a file has that name.
    let blocker = sandbox.write("out/folder", "");
    let sink = "type: file, path: ../out/folder/events";
    save(&sandbox, &exec(&sandbox, script), "max_size: 1MiB", sink);
    let runner = sandbox.start();
    let mut before = 0;
    runner.wait_for_status("the channel to fill", |status| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let now = status.channel("p/queue")["queued"].as_u64().unwrap();
        std::mem::replace(&mut before, now) == now && now > 0
    });
    runner.stop().assert_success();

    std::fs::remove_file(blocker).unwrap();
    save(&sandbox, "type: exec, command: ['true']", "", sink);
    sandbox.run_once().assert_success();
    let (output, printed) = (sandbox.read("out/folder/events"), sandbox.text("out/printed"));
    let printed = printed.trim().parse().unwrap();
    // The signal can come between printing a line and counting it.
    assert!(count_lines(&output) <= printed + 1);
    Audit::of(&output, 0..printed).ignoring_unexpected().assert_exactly_once();
}

#[test]
fn a_flood_on_standard_error_is_bounded_in_the_log() {
    let sandbox = sandbox!();
    let script = "head -c 3000000 /dev/zero | tr '\\0' x >&2; seq 50000 >&2; echo done";
    save(&sandbox, &exec(&sandbox, script), "", TO_FILE);
    let runner = sandbox.start();
    runner.wait_for_log("has finished");
    assert!(runner.log().contains("xxx") && runner.log().len() < 200_000);
    let status = runner.finish();
    assert!(status.source("p/in")["counters"]["log_lines_suppressed"].as_u64() > Some(40_000));
    assert_eq!(sandbox.text("out/events"), "done\n");
}
