//! `flowctl channel`.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use flowctl_testkit::{
    Traffic, assert_exactly_once, connect, free_address, numbered_line, numbered_lines, sandbox,
    scaled, wait_until,
};

use crate::support::*;

/// Adds pipeline `q`, whose channel takes what is moved.
fn add_destination(relay: &Relay, channel: &str) {
    relay.sandbox.save("q.yaml", &relay_yaml(free_address(), channel, "out/q.log"));
}

#[test]
fn looking_changes_nothing() {
    for channel in ["{}", "{type: memory}"] {
        up_and_down(|leave| {
            let relay @ Relay { sandbox, .. } = &Relay::new(channel);
            let runner = leave(relay.with_backlog(0..500));

            assert_eq!(queued(sandbox, "p/queue"), 500);
            run(sandbox, "channel list").assert_success().assert_says("p/queue").assert_says("500");
            let peeked = run(sandbox, "channel peek p/queue -n 2").assert_success().stdout;
            assert!(peeked.contains(&numbered_line(1)) && !peeked.contains(&numbered_line(2)));
            let text = run(sandbox, "channel export p/queue --format text").assert_success().stdout;
            assert_eq!(text, numbered_lines(0..500));
            let json = run(sandbox, "channel export p/queue").assert_success().stdout;
            let last: serde_json::Value =
                serde_json::from_str(json.lines().last().unwrap()).unwrap();
            assert_eq!(last["body"], numbered_line(499));
            run(sandbox, "channel verify")
                .assert_success()
                .assert_says("p/queue: intact; 500 events");

            let runner = runner.unwrap_or_else(|| sandbox.start());
            run(sandbox, "resume p/out").assert_success();
            runner.finish();
            assert_exactly_once(&sandbox.read(OUTPUT), 0..500);
        });
    }
}

#[test]
fn discard_needs_consent() {
    up_and_down(|leave| {
        let relay @ Relay { sandbox, .. } = &Relay::new("{}");
        let runner = leave(relay.with_backlog(0..500));
        run(sandbox, "channel discard p/queue")
            .assert_code(1)
            .assert_says("500 events")
            .assert_says("--yes");
        assert_eq!(queued(sandbox, "p/queue"), 500);
        run(sandbox, "channel discard p/queue --yes").assert_success().assert_says("discarded 500");

        if let Some(runner) = runner {
            assert_eq!(runner.status().channel("p/queue")["discarded"], 500);
            runner.kill();
        }
        let runner = sandbox.start();
        send(relay.address, 500..510);
        runner.finish();
        assert_exactly_once(&sandbox.read(OUTPUT), 500..510);
    });
}

#[test]
fn a_stranded_backlog_is_moved_in_order_even_into_memory() {
    for destination in ["{}", "{type: memory}"] {
        up_and_down(|leave| {
            let relay @ Relay { sandbox, .. } = &Relay::new("{}");
            add_destination(relay, destination);
            let runner = relay.with_backlog(0..5_000);
            std::fs::remove_file(sandbox.path("pipelines/p.yaml")).unwrap();
            runner.wait_for_status("the backlog to strand", |it| {
                it["stranded"]["p/queue"]["queued"] == 5_000
            });
            let runner = leave(runner);

            run(sandbox, "channel move p/queue q/queue --create --yes")
                .assert_success()
                .assert_says("moved 5000");
            let status = runner.unwrap_or_else(|| sandbox.start()).finish();
            assert!(status["stranded"]["p/queue"].is_null());
            assert_exactly_once(&sandbox.read("out/q.log"), 0..5_000);
        });
    }
}

#[test]
fn a_move_stops_at_a_full_destination_and_the_rest_follows_later() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let other = free_address();
    sandbox.save("q.yaml", &relay_yaml(other, "{max_size: 64KiB}", "out/q.log"));
    let runner = sandbox.start();
    send(other, 0..1);
    run(sandbox, "pause p/out").assert_success();
    (0..20).for_each(|batch| send(relay.address, 1 + batch * 500..501 + batch * 500));
    runner.stop().assert_success();

    run(sandbox, "channel move p/queue q/queue --yes").assert_code(1).assert_says("it is full");
    assert!(queued(sandbox, "q/queue") > 0);
    assert_eq!(queued(sandbox, "p/queue") + queued(sandbox, "q/queue"), 10_000);
    std::fs::remove_file(sandbox.path("pipelines/p.yaml")).unwrap();
    // With its destination in the way, the removed sink cannot take the backlog.
    std::fs::create_dir(sandbox.path(OUTPUT)).unwrap();
    let runner = sandbox.start();
    run(sandbox, "channel move p/queue q/queue --yes").assert_success();
    runner.finish();
    assert_exactly_once(&sandbox.read("out/q.log"), 0..10_001);
}

#[test]
fn a_move_that_is_killed_neither_loses_nor_repeats() {
    const LINES: u64 = 20_000;
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    add_destination(relay, "{}");
    let runner = relay.with_backlog(0..1);
    Traffic::numbered(1..LINES).width(4_000).send_to(relay.address).finish();
    runner.stop().assert_success();

    let stored_bytes = || -> u64 {
        segments(sandbox).iter().filter_map(|it| Some(it.metadata().ok()?.len())).sum()
    };
    let mut interrupted = 0;
    for round in (0..scaled(30)).rev() {
        let before = stored_bytes();
        let mut command = sandbox.command();
        command
            .args("channel move p/queue q/queue --create --yes".split(' '))
            .stdout(Stdio::null());
        let mut mover = command.spawn().unwrap();
        wait_until("the move to get going", || {
            stored_bytes() > before || mover.try_wait().unwrap().is_some()
        });
        mover.kill().unwrap();
        interrupted += u64::from(!mover.wait().unwrap().success());
        // After the last round, it is the runner that finds the move half done.
        if round > 0 {
            assert_eq!(queued(sandbox, "p/queue") + queued(sandbox, "q/queue"), LINES);
        }
    }
    assert!(interrupted > 0);
    sandbox.start().finish();
    assert_exactly_once(&[sandbox.read("out/q.log"), sandbox.read(OUTPUT)].concat(), 0..LINES);
}

#[test]
fn a_wrong_name_or_directory_gets_a_clear_error() {
    let sandbox = &sandbox!();
    run(sandbox, "channel list").assert_code(1).assert_says("is not a data directory");
    assert!(!sandbox.path("data").exists());

    up_and_down(|leave| {
        let relay @ Relay { sandbox, .. } = &Relay::new("{}");
        let runner = leave(relay.with_backlog(0..5));
        run(sandbox, "channel peek p/qeue").assert_code(1).assert_says("there is p/queue");
        run(sandbox, "channel move p/queue p/queue --yes")
            .assert_code(1)
            .assert_says("cannot be moved");
        run(sandbox, "channel move p/queue p/other --yes").assert_code(1).assert_says("p/other");
        run(sandbox, "dead-letters list q").assert_code(1).assert_says("there is p");
        let runner = runner.unwrap_or_else(|| sandbox.start());
        run(sandbox, "resume p/out").assert_success();
        assert_eq!(runner.finish().channel("p/queue")["delivered"], 5);
    });
}

#[test]
fn peek_shows_control_bytes_as_text_and_export_keeps_them() {
    use std::io::{Read, Write};
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let runner = relay.with_backlog(0..0);
    let mut stream = connect(relay.address);
    stream.write_all(b"\x1b[2J\xff \xe4\xb8\xad\n").unwrap();
    stream.read_exact(&mut [0; 3]).unwrap();

    run(sandbox, "channel peek p/queue").assert_says(r"\x1b[2J\xff 中");
    let exported =
        sandbox.command().args(["channel", "export", "p/queue", "--format", "text"]).output();
    assert_eq!(exported.unwrap().stdout, b"\x1b[2J\xff \xe4\xb8\xad\n");
    run(sandbox, "resume p/out").assert_success();
    runner.finish();
}

#[test]
#[ignore = "needs root, to act as another user"]
fn root_leaves_no_file_that_the_owner_cannot_use() {
    const OWNER: u32 = 65_534;
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    add_destination(relay, "{}");
    let runner = sandbox.launch().uid(OWNER).start();
    run(sandbox, "pause p/out").assert_success();
    send(relay.address, 0..10);
    runner.stop().assert_success();

    run(sandbox, "channel move p/queue q/queue --create --yes").assert_success();
    assert!(sandbox.files("data").iter().all(|path| path.metadata().unwrap().uid() == OWNER));
    sandbox.launch().uid(OWNER).start().finish();
    assert_exactly_once(&sandbox.read("out/q.log"), 0..10);
}
