//! taildir: files that are renamed, copied, truncated, compressed and deleted.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};

use flowctl_testkit::{Audit, Signal, assert_exactly_once, numbered_lines};

use super::*;

const LOG: &str = "in/app.log";
const ONE_FILE: &str = "paths: [../in/app.log]";

/// Both a pattern that rotated files leave, and one that they stay in.
const PATTERNS: [&str; 2] = [ONE_FILE, "paths: ['../in/app.log*']"];

fn started_with(sandbox: &Sandbox, lines: u64) -> Runner {
    sandbox.write(LOG, numbered_lines(0..lines));
    let runner = sandbox.start();
    runner.wait_for_lines(OUT, lines);
    runner
}

fn pause_sink(sandbox: &Sandbox) {
    sandbox.flowctl(&["pause", "p/out"]).assert_success();
}

#[test]
fn a_renamed_file_is_read_to_its_end_with_late_writes() {
    for (pattern, rotated) in PATTERNS.into_iter().zip(["in/old", "in/app.log.1"]) {
        let sandbox = tailing(pattern);
        let runner = started_with(&sandbox, 100);
        sandbox.append(LOG, numbered_lines(100..200));
        rename(&sandbox, LOG, rotated);
        sandbox.write(LOG, numbered_lines(200..300));
        runner.wait_for_lines(OUT, 300);
        sandbox.append(rotated, numbered_lines(300..400));
        finish(&sandbox, runner, 400);
        assert_exactly_once(&sandbox.read(OUT), 0..400);
    }
}

#[test]
fn rotations_while_stopped_are_caught_up_with_in_order() {
    for pattern in PATTERNS {
        let sandbox = tailing(pattern);
        started_with(&sandbox, 100).kill();
        // The file that was being read is compressed by now, and three were never seen at all.
        sandbox.write("in/app.log.3.gz", gzip(numbered_lines(0..200)));
        remove(&sandbox, LOG);
        sandbox.write("in/app.log.2.gz", gzip(numbered_lines(200..300)));
        sandbox.write("in/app.log.1", numbered_lines(300..350));
        sandbox.write("in/app.log-2026013110.backup", numbered_lines(350..400));
        sandbox.write(LOG, numbered_lines(400..500));
        finish(&sandbox, sandbox.start(), 500);
        assert_exactly_once(&sandbox.read(OUT), 0..500);
    }
}

#[test]
fn a_file_renamed_out_of_the_pattern_while_stopped_is_found() {
    for (rotated, is_compressed) in [("in/anything", false), ("in/app-1.log.gz", true)] {
        let sandbox = tailing(ONE_FILE);
        started_with(&sandbox, 100).kill();
        sandbox.append(LOG, numbered_lines(100..200));
        rename(&sandbox, LOG, if is_compressed { "in/plain" } else { rotated });
        if is_compressed {
            sandbox.write(rotated, gzip(sandbox.read("in/plain")));
            remove(&sandbox, "in/plain");
        }
        sandbox.write("in/app-audit.log", "not asked for\n");
        sandbox.write(LOG, numbered_lines(200..300));
        finish(&sandbox, sandbox.start(), 300);
        assert_exactly_once(&sandbox.read(OUT), 0..300);
    }
}

#[test]
fn a_file_moved_to_another_folder_is_followed() {
    let sandbox = tailing(ONE_FILE);
    let runner = started_with(&sandbox, 100);
    std::fs::create_dir(sandbox.path("in/old")).unwrap();
    rename(&sandbox, LOG, "in/old/app.log");
    sandbox.append("in/old/app.log", numbered_lines(100..200));
    finish(&sandbox, runner, 200);
    assert_exactly_once(&sandbox.read(OUT), 0..200);
}

#[test]
fn the_target_of_a_link_is_followed_through_rotation() {
    let sandbox = tailing("paths: ['../in/*.log']");
    sandbox.write("pod/0.log", numbered_lines(0..100));
    symlink("../pod/0.log", sandbox.path(LOG)).unwrap();
    let runner = sandbox.start();
    sandbox.append("pod/0.log", numbered_lines(100..200));
    runner.wait_for_lines(OUT, 200);
    runner.kill();
    sandbox.append("pod/0.log", numbered_lines(200..300));
    rename(&sandbox, "pod/0.log", "pod/0.log.20260131-101500");
    sandbox.write("pod/0.log", numbered_lines(300..400));
    finish(&sandbox, sandbox.start(), 400);
    assert_exactly_once(&sandbox.read(OUT), 0..400);
}

/// Writes files of 300,000 lines behind a paused sink, and deletes each once it is known.
fn outrun(sandbox: &Sandbox, files: u64) -> Runner {
    let runner = sandbox.start();
    pause_sink(sandbox);
    let size = numbered_lines(0..1).len() as u64 * 300_000;
    for first in (0..files).map(|file| file * 300_000) {
        sandbox.write("in/draft", numbered_lines(first..first + 300_000));
        rename(sandbox, "in/draft", LOG);
        runner.wait_for_status("the new file", |status| {
            let inputs = status.source("p/in")["inputs"].as_array().unwrap();
            let size_of = |input: &Value| input["offset"].as_u64().zip(input["behind"].as_u64());
            let is_whole = |input: &&Value| size_of(input).is_some_and(|(a, b)| a + b == size);
            inputs.iter().filter(is_whole).any(|input| input["note"].is_null())
        });
        remove(sandbox, LOG);
        runner.wait_for_status("the deletion", |status| {
            let inputs = status.source("p/in")["inputs"].as_array().unwrap();
            inputs.iter().all(|input| !input["note"].is_null())
        });
    }
    runner
}

#[test]
fn rotation_that_outruns_a_slow_sink_loses_nothing_and_deleted_files_are_closed() {
    let sandbox = tailing_into_small_channel(ONE_FILE);
    let runner = outrun(&sandbox, 3);
    wait_for_note(&runner, "app.log", "deleted: keeps 6000000 bytes");
    sandbox.flowctl(&["resume", "p/out"]).assert_success();
    runner.wait_for_lines(OUT, 900_000);
    let descriptors = format!("/proc/{}/fd", runner.process().0);
    runner.wait_until("deleted files to be closed", || {
        let targets = std::fs::read_dir(&descriptors).unwrap().flatten();
        !targets
            .flat_map(|link| link.path().read_link())
            .any(|to| to.starts_with(sandbox.path("in")))
    });
    assert_eq!(counter(&finish(&sandbox, runner, 900_000), "bytes_lost"), 0);
    assert_exactly_once(&sandbox.read(OUT), 0..900_000);
}

#[test]
fn a_cap_on_deleted_files_counts_and_logs_what_it_gives_up() {
    let sandbox = tailing_into_small_channel(&format!("{ONE_FILE}, max_deleted_size: 7MB"));
    let runner = outrun(&sandbox, 2);
    runner.wait_for_log("bytes unread");
    let lost = counter(&runner.status(), "bytes_lost");
    sandbox.flowctl(&["resume", "p/out"]).assert_success();
    let kept = 300_000 - lost / 20;
    assert!(kept < 300_000);
    finish(&sandbox, runner, kept + 300_000);
    assert!(sandbox.text(OUT) == numbered_lines(0..kept) + &numbered_lines(300_000..600_000));
}

#[test]
fn copytruncate_is_noticed_after_regrowth_and_the_rest_is_taken_from_the_copy() {
    for (pattern, copy) in [(ONE_FILE, "in/app.log.bak"), (PATTERNS[1], "in/app.log.1")] {
        let sandbox = tailing(pattern);
        let runner = started_with(&sandbox, 100);
        runner.process().signal(Signal::STOP);
        sandbox.append(LOG, numbered_lines(100..200));
        sandbox.write(copy, sandbox.read(LOG));
        sandbox.write(LOG, numbered_lines(200..1000));
        runner.process().signal(Signal::CONT);
        finish(&sandbox, runner, 1000);
        assert_exactly_once(&sandbox.read(OUT), 0..1000);
    }
}

#[test]
fn a_copy_is_not_read_while_its_original_waits_to_be_truncated() {
    let sandbox = tailing(PATTERNS[1]);
    let runner = started_with(&sandbox, 100);
    sandbox.write("in/app.log.1", sandbox.read(LOG));
    wait_for_note(&runner, "app.log.1", "it is a copy");
    sandbox.write(LOG, numbered_lines(100..110));
    finish(&sandbox, runner, 110);
    assert_exactly_once(&sandbox.read(OUT), 0..110);
}

#[test]
fn the_hole_left_by_a_writer_that_does_not_append_is_skipped() {
    let sandbox = tailing(ONE_FILE);
    let mut writer = File::create(sandbox.path(LOG)).unwrap();
    let runner = sandbox.start();
    for (first, end) in [(0, 10), (10, 5000), (5000, 6000)] {
        writer.set_len(0).unwrap();
        writer.write_all(numbered_lines(first..end).as_bytes()).unwrap();
        runner.wait_for_lines(OUT, end);
    }
    finish(&sandbox, runner, 6000);
    assert_exactly_once(&sandbox.read(OUT), 0..6000);
}

#[test]
fn a_reused_inode_is_read_in_full_and_the_stale_position_expires() {
    let sandbox = tailing("paths: ['../in/*.log'], forget_after: 1s");
    let banner = "#banner\n".repeat(200);
    let inode =
        sandbox.write(LOG, banner.clone() + &numbered_lines(0..100)).metadata().unwrap().ino();
    sandbox.run_once().assert_success();
    // Overwriting reuses the inode on any file system.
    rename(&sandbox, LOG, "in/other.log");
    let reused = sandbox.write("in/other.log", banner.clone() + &numbered_lines(100..300));
    assert_eq!(reused.metadata().unwrap().ino(), inode);
    let runner = sandbox.start();
    runner.wait_until("the position to be forgotten", || {
        let listed = sandbox.flowctl(&["positions", "show"]).assert_success().stdout;
        listed.matches(".log").count() == 1
    });
    finish(&sandbox, runner, 700);
    let expected = [banner.as_str(), &numbered_lines(0..100), &banner, &numbered_lines(100..300)];
    assert!(sandbox.text(OUT) == expected.concat());
}

#[test]
fn an_archive_in_the_making_is_waited_for_and_only_unread_lines_are_sent() {
    let sandbox = tailing(PATTERNS[1]);
    started_with(&sandbox, 1000).kill();
    let archive = gzip(numbered_lines(0..20_000));
    let (start, rest) = archive.split_at(archive.len() / 2);
    sandbox.write("in/app.log.1.gz", start);
    remove(&sandbox, LOG);
    let runner = sandbox.start();
    wait_for_note(&runner, "app.log.1.gz", "the archive is incomplete");
    sandbox.append("in/app.log.1.gz", rest);
    finish(&sandbox, runner, 20_000);
    assert_exactly_once(&sandbox.read(OUT), 0..20_000);
}

#[test]
fn archives_that_are_dropped_in_are_read_once_however_slowly_they_arrive() {
    let sandbox = tailing("paths: ['../in/*']");
    let runner = sandbox.start();
    let archive = gzip(numbered_lines(0..50_000));
    let (start, rest) = archive.split_at(archive.len() / 2);
    sandbox.write("in/a.gz", start);
    wait_for_note(&runner, "a.gz", "the archive is incomplete");
    sandbox.append("in/a.gz", rest);
    sandbox
        .write("in/b.zst", zstd::encode_all(numbered_lines(50_000..99_000).as_bytes(), 1).unwrap());
    finish(&sandbox, runner, 99_000);
    Audit::of(&sandbox.read(OUT), 0..99_000).in_any_order().assert_exactly_once();
}

/// A file system that was mounted again has other device and perhaps inode numbers, as a copy has.
#[test]
fn files_are_known_by_content_when_their_numbers_change() {
    let sandbox = tailing("paths: ['../in/*.log']");
    sandbox.write("in/tiny.log", "tiny\n");
    sandbox.run_once().assert_success();
    sandbox.write(LOG, numbered_lines(0..100));
    sandbox.run_once().assert_success();
    rename(&sandbox, "in", "unmounted");
    sandbox.run_once().assert_success();
    for name in ["tiny.log", "app.log"] {
        let old = sandbox.path("unmounted").join(name);
        let new = sandbox.write(format!("in/{name}"), sandbox.read(&old));
        File::open(new).unwrap().set_modified(old.metadata().unwrap().modified().unwrap()).unwrap();
    }
    sandbox.append(LOG, numbered_lines(100..200));
    finish(&sandbox, sandbox.start(), 201);
    assert_eq!(sandbox.text(OUT), format!("tiny\n{}", numbered_lines(0..200)));
}

/// Linux tells only the folder through which a file was written, so this is as silent as NFS.
#[test]
fn writes_that_raise_no_event_are_found_by_polling() {
    let sandbox = tailing(ONE_FILE);
    let runner = started_with(&sandbox, 100);
    std::fs::hard_link(sandbox.path(LOG), sandbox.path("elsewhere")).unwrap();
    sandbox.append("elsewhere", numbered_lines(100..200));
    finish(&sandbox, runner, 200);
    assert_exactly_once(&sandbox.read(OUT), 0..200);
}
