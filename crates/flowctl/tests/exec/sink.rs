use flowctl_testkit::{
    Audit, Runner, Sandbox, Status, Traffic, assert_exactly_once, free_address, numbered_lines,
    sandbox, wait_until,
};

use crate::{exec, processes, save, wait_for_problem};

const REPLY: &str = ", confirm: reply";
const ANSWERING: &str = r#"echo $$ >> ../out/pids
    while IFS= read -r line; do echo "$line" >> ../out/events; echo OK; done
    echo flushed > ../out/end"#;

fn numbered(count: u64) -> String {
    format!("type: generator, count: {count}, body: 'line %{{counter}}'")
}

fn check_numbers(sandbox: &Sandbox, count: u64) -> Audit {
    let output = sandbox.text("out/events");
    Audit::of_numbers(output.lines().map(|line| line[5..].parse().unwrap()), 0..count)
}

fn finish_after(runner: Runner, count: u64) -> Status {
    runner.wait_for_status("the input", |status| status.channel("p/queue")["entered"] == count);
    runner.finish()
}

#[test]
fn an_ordinary_program_gets_every_event_once() {
    let sandbox = sandbox!();
    save(&sandbox, &numbered(100_000), "", &exec(&sandbox, "cat >> ../out/events"));
    finish_after(sandbox.start(), 100_000);
    check_numbers(&sandbox, 100_000).assert_exactly_once();
}

#[test]
fn nothing_is_confirmed_by_a_child_that_dies_hangs_or_does_not_read() {
    for (confirm, script, complaint) in [
        ("", "exit 0", "left some of its input unread"),
        ("", "cat > /dev/null; kill -9 $$", "was ended by signal"),
        ("", "sleep 600", "did not finish in 1s"),
        (REPLY, "exit 0", "stopped answering"),
        (REPLY, "cat > /dev/null", "gave no answer in 1s"),
        (REPLY, "cat", "answered `line 0`"),
        (REPLY, "yes OK", "`sh` "),
    ] {
        let sandbox = sandbox!();
        let sink = exec(&sandbox, script) + confirm;
        save(&sandbox, &numbered(10), "", &format!("{sink}, timeout: 1s"));
        let runner = sandbox.start();
        wait_for_problem(&runner, complaint);
        assert_eq!(runner.status().channel("p/queue")["queued"], 10, "{script}");
        save(&sandbox, &numbered(10), "", "type: file, path: ../out/events");
        finish_after(runner, 10);
        check_numbers(&sandbox, 10).assert_exactly_once();
    }
}

#[test]
fn status_65_makes_dead_letters_of_a_batch() {
    let sandbox = sandbox!();
    save(&sandbox, &numbered(3), "", &exec(&sandbox, "echo no such column >&2; exit 65"));
    let status = finish_after(sandbox.start(), 3);
    assert_eq!(status.channel("p/queue")["dead_lettered"], 3);
    sandbox.flowctl(&["dead-letters", "list"]).assert_says("no such column");
}

#[test]
fn an_answering_child_outlives_batches_and_reloads_and_gets_to_finish() {
    let (sandbox, address) = (sandbox!(), free_address());
    let source = format!("type: netcat, listen: '{address}'");
    let sink = exec(&sandbox, ANSWERING) + REPLY;
    save(&sandbox, &source, "", &sink);
    let runner = sandbox.start();
    Traffic::numbered(0..5000).width(100).send_to(address).finish();
    runner.wait_for_lines("out/events", 5000);
    save(&sandbox, &(source + ", interceptors: [{type: timestamp}]"), "max_size: 2GiB", &sink);
    runner.reload();
    Traffic::numbered(5000..6000).rate(5000).send_to(address).finish();
    runner.wait_for_lines("out/events", 6000);
    let children = processes(&sandbox, &runner, 1);
    runner.finish();
    assert!(children.len() == 1 && !children[0].exists());
    assert_eq!(sandbox.text("out/end"), "flushed\n");
    assert_exactly_once(&sandbox.read("out/events"), 0..6000);
}

#[test]
fn a_child_that_keeps_dying_is_followed_from_its_last_answer() {
    let sandbox = sandbox!();
    let script = r#"for n in $(seq 70); do
            IFS= read -r line || exit
            case "$line" in *7) echo REJECT unlucky;; *) echo "$line" >> ../out/events; echo OK;; esac
        done
        read -r lost; kill -9 $$"#;
    save(&sandbox, &numbered(500), "", &(exec(&sandbox, script) + REPLY));
    let status = finish_after(sandbox.start(), 500);
    let expected = Audit { lost: (7..500).step_by(10).collect(), ..Audit::default() };
    assert_eq!(check_numbers(&sandbox, 500), expected);
    assert_eq!(status.channel("p/queue")["dead_lettered"], 50);
    sandbox.flowctl(&["dead-letters", "list"]).assert_says("unlucky");
}

#[test]
fn an_event_of_several_lines_is_answered_by_the_line() {
    let source = r#"type: generator, count: 2, body: "a\n%{counter}""#;
    let script = r#"while read -r line; do printf '%s\n' "$line" >> ../out/events
        if [ "$line" = 1 ]; then echo REJECT; else echo OK; fi; done"#;
    let json = "{\"headers\":{},\"body\":\"a\\n0\"}\n{\"headers\":{},\"body\":\"a\\n1\"}\n";
    for (format, lines, rejected) in [("text", "a\n0\na\n1\n", 1), ("json", json, 0)] {
        let sandbox = sandbox!();
        save(&sandbox, source, "", &format!("{}{REPLY}, format: {format}", exec(&sandbox, script)));
        let status = finish_after(sandbox.start(), 2);
        assert_eq!(sandbox.text("out/events"), lines);
        assert_eq!(status.channel("p/queue")["dead_lettered"], rejected);
    }
}

#[test]
fn a_killed_runner_leaves_no_child_and_delivers_the_unanswered_after_a_restart() {
    let sandbox = sandbox!();
    sandbox.write("in/app.log", numbered_lines(0..100));
    let source = "type: taildir, paths: [../in/app.log]";
    let hanging = "read -r line; echo $$ >> ../out/pids; exec sleep 600";
    save(&sandbox, source, "", &(exec(&sandbox, hanging) + REPLY));
    let runner = sandbox.start();
    let child = processes(&sandbox, &runner, 1)[0];
    runner.kill();
    wait_until("the child to end", || !child.is_alive());

    exec(&sandbox, ANSWERING);
    let runner = sandbox.start();
    runner.wait_for_lines("out/events", 100);
    runner.finish();
    assert_exactly_once(&sandbox.read("out/events"), 0..100);
}
