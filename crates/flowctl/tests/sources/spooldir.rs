use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use flowctl_testkit::{Audit, assert_exactly_once, numbered_lines, scaled};

use super::*;

fn spooling(settings: &str, channel: &str, format: &str) -> Sandbox {
    with_source(&format!("type: spooldir, directory: ../in, {settings}"), channel, format)
}

/// Moves in a file that was written this many minutes ago.
fn drop_in(sandbox: &Sandbox, name: &str, minutes: u64, content: impl AsRef<[u8]>) {
    let draft = File::open(sandbox.write("draft", content)).unwrap();
    draft.set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).unwrap();
    std::fs::create_dir_all(sandbox.path("in").join(name).parent().unwrap()).unwrap();
    rename(sandbox, "draft", &format!("in/{name}"));
}

fn names(sandbox: &Sandbox) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(sandbox.path("in")).unwrap().display().to_string();
    sandbox.files("in").iter().map(|path| name(path)).collect()
}

#[test]
fn files_are_read_oldest_first_decompressed_and_renamed() {
    let settings = "recursive: true, include: ['*.log*'], exclude: [tmp], name_header: name";
    let sandbox = spooling(settings, "", "json");
    drop_in(&sandbox, "a.log", 1, "\u{FEFF}4\r\n5");
    drop_in(&sandbox, "deep/b.log.gz", 2, [gzip("2\n"), gzip("3\n")].concat());
    drop_in(&sandbox, "c.log.zst", 3, zstd::encode_all(&b"1\n"[..], 1).unwrap());
    drop_in(&sandbox, "empty.log", 4, "");
    for ignored in [".d.log", "e.txt", "tmp/f.log"] {
        drop_in(&sandbox, ignored, 5, "ignored\n");
    }
    sandbox.run_once().assert_success();
    finish(&sandbox, sandbox.start(), 5);
    assert_eq!(bodies(&sandbox), ["1", "2", "3", "4", "5"]);
    assert_eq!(events(&sandbox)[1]["headers"]["name"], "b.log.gz");
    assert_eq!(
        names(&sandbox).join(" ").replace(".COMPLETED", "!"),
        ".d.log a.log! c.log.zst! deep/b.log.gz! e.txt empty.log! tmp/f.log"
    );
}

#[test]
fn whole_files_become_events_and_one_too_large_is_left() {
    let sandbox = spooling("read_as: file, max_file_size: 10B, when_done: delete", "", "json");
    drop_in(&sandbox, "large", 4, "01234567890");
    drop_in(&sandbox, "bomb.gz", 3, gzip(vec![0; 1 << 20]));
    drop_in(&sandbox, "a", 2, "one\r\ntwo\r\n");
    drop_in(&sandbox, "b.gz", 1, gzip("three"));
    let runner = sandbox.start();
    wait_for_note(&runner, "large", "larger than `max_file_size`");
    runner.wait_until("the deletions", || names(&sandbox) == ["bomb.gz", "large"]);
    finish(&sandbox, runner, 2);
    assert_eq!(bodies(&sandbox), ["one\r\ntwo\r\n", "three"]);
}

#[test]
fn a_file_is_marked_only_once_its_events_are_safe() {
    let sandbox = spooling("when_done: delete", "type: memory", "text");
    let runner = sandbox.start();
    sandbox.flowctl(&["pause", "p/out"]).assert_success();
    drop_in(&sandbox, "a", 1, numbered_lines(0..100));
    runner.wait_for_status("the lines", |status| status.source("p/in")["received"] == 100);
    runner.kill();
    assert_eq!(names(&sandbox), ["a"]);
    let runner = sandbox.start();
    sandbox.flowctl(&["resume", "p/out"]);
    runner.wait_until("the deletion", || names(&sandbox).is_empty());
    assert_exactly_once(&sandbox.read(OUT), 0..100);
    finish(&sandbox, runner, 100);
}

#[test]
fn a_copy_that_stalls_is_waited_for_whether_it_began_before_or_after_the_start() {
    let sandbox = spooling("settle: 10ms, when_done: delete", "", "text");
    let begin = |name: &str| {
        let mut file = File::create(sandbox.path("in").join(name)).unwrap();
        file.write_all(name.as_bytes()).unwrap();
        file
    };
    let before = begin("before");
    let runner = sandbox.start();
    wait_for_note(&runner, "before", "open for writing");
    let after = begin("after");
    wait_for_note(&runner, "after", "open for writing");
    sandbox.write("in/other", "other\n");
    runner.wait_for_lines(OUT, 1);
    [before, after].into_iter().for_each(|mut file| file.write_all(b" the start\n").unwrap());
    finish(&sandbox, runner, 3);
    assert_eq!(sorted_lines(&sandbox), ["after the start", "before the start", "other"]);
}

#[test]
fn an_incomplete_archive_goes_on_where_it_broke_off() {
    let sandbox = spooling("settle: 10ms", "", "text");
    let archive = gzip(numbered_lines(0..50_000));
    let (start, rest) = archive.split_at(archive.len() / 2);
    sandbox.write("in/a.gz", start);
    let runner = sandbox.start();
    wait_for_note(&runner, "a.gz", "the archive is incomplete");
    sandbox.append("in/a.gz", rest);
    finish(&sandbox, runner, 50_000);
    assert_exactly_once(&sandbox.read(OUT), 0..50_000);
}

#[test]
fn a_reused_name_is_read_and_the_earlier_file_is_kept() {
    let sandbox = spooling("done_suffix: .done", "", "text");
    let runner = sandbox.start();
    for count in 1..=3 {
        drop_in(&sandbox, "same", 1, "same\n");
        runner.wait_for_status("the mark", |status| counter(status, "files_done") == count);
    }
    finish(&sandbox, runner, 3);
    assert_eq!(sandbox.text(OUT), "same\n".repeat(3));
    assert_eq!(names(&sandbox).iter().filter(|name| name.ends_with(".done")).count(), 3);
}

#[test]
fn a_file_that_cannot_be_marked_is_reported_and_not_read_again() {
    let sandbox = spooling("recursive: true", "", "text");
    drop_in(&sandbox, "locked/a", 1, "once\n");
    let set_mode =
        |mode| std::fs::set_permissions(sandbox.path("in/locked"), Permissions::from_mode(mode));
    set_mode(0o555).unwrap();
    for _ in 0..2 {
        let runner = sandbox.launch().unprivileged().start();
        wait_for_note(&runner, "locked/a", "cannot be marked as done: Permission denied");
        runner.finish();
    }
    set_mode(0o777).unwrap();
    sandbox.launch().unprivileged().once().assert_success();
    assert_eq!(
        (sandbox.text(OUT), names(&sandbox)),
        ("once\n".into(), vec!["locked/a.COMPLETED".into()])
    );
}

#[test]
fn each_line_arrives_once_however_often_the_runner_is_killed() {
    let sandbox = spooling("when_done: delete", "", "text");
    let (mut random, mut count) = (fastrand::Rng::with_seed(6), 0);
    for kill in 0..scaled(200) {
        for file in 0..20 {
            let first = count;
            count += [1, 100, 30_000][random.usize(..41) / 20];
            let lines = numbered_lines(first..count);
            let content = if random.bool() { gzip(lines) } else { lines.into() };
            drop_in(&sandbox, &format!("{kill}-{file}"), 1, content);
        }
        let runner = sandbox.start();
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        runner.kill();
    }
    let runner = sandbox.start();
    runner.wait_until("the folder to be empty", || names(&sandbox).is_empty());
    finish(&sandbox, runner, count);
    Audit::of(&sandbox.read(OUT), 0..count).in_any_order().assert_exactly_once();
}
