//! What a file channel does about crashes, damage and other processes.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use flowctl_testkit::{Audit, Traffic, assert_exactly_once, count_lines, free_address, scaled};

use crate::support::*;

#[test]
fn a_damaged_record_is_set_aside_and_counted_and_the_rest_is_delivered() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let runner = relay.with_backlog(0..100);
    (1..10).for_each(|batch| send(relay.address, batch * 100..batch * 100 + 100));
    runner.kill();
    let segment = &segments(sandbox)[0];
    let mut bytes = sandbox.read(segment);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xFF;
    sandbox.write(segment, bytes);

    run(sandbox, "channel verify")
        .assert_code(1)
        .assert_says(segment.file_name().unwrap().to_str().unwrap());
    run(sandbox, "channel export p/queue").assert_code(1).assert_says("passed over damage");
    let runner = sandbox.start();
    runner.wait_for_log("is damaged");
    let damaged = runner.finish().channel("p/queue")["damaged"].as_u64().unwrap();
    let audit = Audit::of(&sandbox.read(OUTPUT), 0..1000);
    assert!((1..=100).contains(&damaged) && audit.lost.len() as u64 == damaged, "{audit}");
    Audit { lost: Vec::new(), ..audit }.assert_exactly_once();
    assert_eq!(sandbox.files("data/damaged").len(), 1);
}

#[test]
fn a_torn_record_at_the_end_is_no_damage() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    relay.with_backlog(0..100).kill();
    let segment = &segments(sandbox)[0];
    sandbox.append(segment, &sandbox.read(segment)[32..200]);

    run(sandbox, "channel verify p/queue").assert_success();
    let runner = sandbox.start();
    send(relay.address, 100..200);
    assert_eq!(runner.finish().channel("p/queue")["damaged"], 0);
    assert_exactly_once(&sandbox.read(OUTPUT), 0..200);
}

#[test]
fn destroyed_small_files_do_not_cost_the_backlog() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    relay.with_backlog(0..100).stop().assert_success();
    for (path, content) in stored_files(sandbox) {
        if path.ends_with("store") || path.ends_with("commit") {
            sandbox.write(path, vec![0; content.len()]);
        }
    }
    sandbox.start().finish();
    assert_exactly_once(&sandbox.read(OUTPUT), 0..100);
}

/// Small segments, so that most kills fall near the creation or deletion of one.
#[test]
fn after_many_kills_the_channel_drains_and_frees_its_space() {
    let Relay { sandbox, address } = &Relay::new("{max_size: 64KiB}");
    let (mut rng, mut confirmed) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..scaled(200) {
        let runner = sandbox.start();
        let first = round * 100_000;
        let flow = Traffic::numbered(first..first + 100_000).rate(20_000).send_to(*address);
        let goal = rng.u64(..1_500);
        runner.wait_until("some lines to be confirmed", || flow.acknowledged() >= goal);
        runner.kill();
        confirmed.push(first..first + flow.abandon().acknowledged);
    }
    let runner = sandbox.start();
    runner.wait_until("the segments to go", || segments(sandbox).is_empty());
    assert_eq!(runner.finish().channel("p/queue")["damaged"], 0);

    let audit = Audit::of(&sandbox.read(OUTPUT), 0..scaled(200) * 100_000);
    let was_confirmed = |number: &u64| confirmed[(number / 100_000) as usize].contains(number);
    let lost = audit.lost.iter().copied().filter(was_confirmed).collect();
    Audit { lost, ..audit }.assert_exactly_once();
}

#[test]
fn a_start_reads_and_holds_little_of_a_large_backlog() {
    const LINES: u64 = 40_000;
    const WIDTH: usize = 8_000;
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let runner = relay.with_backlog(0..1);
    let sent = Traffic::numbered(1..LINES).width(WIDTH).send_to(relay.address).finish();
    assert_eq!(sent.acknowledged, LINES - 1);
    runner.kill();

    let started = Instant::now();
    let runner = sandbox.start();
    runner.wait_until("the first delivery", || {
        sandbox.path(OUTPUT).metadata().is_ok_and(|it| it.len() > 0)
    });
    assert!(started.elapsed() < Duration::from_secs(10));
    runner.wait_until_drained();
    let peak = runner.process().peak_rss();
    assert!(peak < 96 << 20, "a debug build took {peak} bytes for a backlog of 320 MB");
    assert_eq!(runner.finish().channel("p/queue")["recovered"], LINES);
    assert_eq!(count_lines(&sandbox.read(OUTPUT)), LINES);
}

#[test]
fn a_live_owner_blocks_a_second_runner_and_a_dead_one_does_not() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let first = relay.with_backlog(0..10);
    sandbox.launch().spawn().wait().assert_code(1).assert_says("another runner");
    assert_eq!(first.status().channel("p/queue")["queued"], 10);
    first.kill();
    sandbox.start().finish();
    assert_exactly_once(&sandbox.read(OUTPUT), 0..10);
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_untouched() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    relay.with_backlog(0..10).kill();
    let current = sandbox.read("data/store");
    let mut newer = current.clone();
    (newer[8], newer[current.len() / 2 + 8]) = (2, 2);
    sandbox.write("data/store", newer);

    let before = stored_files(sandbox);
    for refused in [sandbox.launch().spawn().wait(), run(sandbox, "channel list")] {
        refused.assert_code(1).assert_says("data/store is in format version 2");
    }
    assert!(stored_files(sandbox) == before);

    sandbox.write("data/store", current);
    sandbox.start().finish();
    assert_exactly_once(&sandbox.read(OUTPUT), 0..10);
}

#[test]
fn channels_of_two_data_directories_share_a_directory_in_private() {
    let volume = tempfile::tempdir().unwrap();
    let channel = format!("{{directory: '{}'}}", volume.path().display());
    let relays = [Relay::new(&channel), Relay::new(&channel)];
    for (relay, first) in relays.iter().zip([0, 100]) {
        relay.with_backlog(first..first + 100).kill();
    }
    let folders =
        || volume.path().read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap());
    assert_eq!(folders().map(|it| it.permissions().mode() & 0o777).collect::<Vec<_>>(), [0o700; 2]);

    for (Relay { sandbox, .. }, first) in relays.iter().zip([0, 100]) {
        sandbox.start().finish();
        assert_exactly_once(&sandbox.read(OUTPUT), first..first + 100);
    }
    assert_eq!(folders().count(), 0);
}

#[test]
fn a_directory_that_cannot_be_used_rejects_the_edit() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let runner = sandbox.launch().arg("--no-watch").start();
    sandbox.write("in/file", "");
    sandbox.save("p.yaml", &relay_yaml(free_address(), "{directory: ../in/file/below}", OUTPUT));
    run(sandbox, "reload").assert_code(1).assert_says("in/file/below");
    send(relay.address, 0..10);
    runner.finish();
    assert_exactly_once(&sandbox.read(OUTPUT), 0..10);
}
