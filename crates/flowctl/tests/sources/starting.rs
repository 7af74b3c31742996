//! taildir: where reading begins, and where `--once` ends.

use std::os::unix::fs::MetadataExt;

use flowctl_testkit::{Traffic, assert_exactly_once, numbered_lines};
use serde_json::json;

use super::*;

const LOG: &str = "in/app.log";
const ALL: &str = "paths: ['../in/*.log']";

#[test]
fn start_at_end_applies_to_the_first_run_alone_and_tears_no_line() {
    let sandbox = tailing(&format!("{ALL}, start_at: end"));
    sandbox.write(LOG, "old\nbeing wri");
    let runner = sandbox.start();
    wait_for_note(&runner, "app.log", "lack a newline");
    runner.kill();
    sandbox.append(LOG, "tten\n");
    sandbox.write("in/new.log", "new\n");
    finish(&sandbox, sandbox.start(), 2);
    assert_eq!(sorted_lines(&sandbox), ["being written", "new"]);
}

#[test]
fn files_that_were_rotated_before_the_first_run_are_never_read() {
    let sandbox = tailing(ALL);
    sandbox.write("in/app.log.2.gz", gzip("older\n"));
    sandbox.write("in/app.log.1", "old\n");
    sandbox.write(LOG, "first\n");
    sandbox.run_once().assert_success();
    rename(&sandbox, "in/app.log.2.gz", "in/app.log.3.gz");
    sandbox.write("in/app.log.2.gz", gzip("old\n"));
    rename(&sandbox, LOG, "in/app.log.1");
    sandbox.write(LOG, "second\n");
    finish(&sandbox, sandbox.start(), 2);
    assert_eq!(sandbox.text(OUT), "first\nsecond\n");
}

#[test]
fn reading_goes_on_where_flume_stopped_also_after_a_rotation() {
    let sandbox = tailing(&format!("{ALL}, start_at: end, flume_positions: ../flume.json"));
    let entry = |name: &str, content: &str| {
        let path = sandbox.write(name, content);
        json!({"inode": path.metadata().unwrap().ino(), "pos": 5, "file": path})
    };
    let entries = json!([entry(LOG, "sent\na\n"), entry("in/b.log", "sent\nb\n")]);
    let runner = sandbox.start();
    runner.wait_for_log("cannot read Flume's positions");
    runner.stop();

    sandbox.write("flume.json", entries.to_string());
    rename(&sandbox, "in/b.log", "in/b.log.1");
    sandbox.write("in/b.log", "c\n");
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    std::fs::File::open(sandbox.path("in/b.log")).unwrap().set_modified(later).unwrap();
    sandbox.run_once().assert_success();
    assert_eq!(sorted_lines(&sandbox), ["a", "b", "c"]);

    // The file is read once.
    remove(&sandbox, "flume.json");
    sandbox.append(LOG, "d\n");
    finish(&sandbox, sandbox.start(), 4);
    assert_eq!(sorted_lines(&sandbox), ["a", "b", "c", "d"]);
}

#[test]
fn once_delivers_the_unterminated_line_of_a_quiet_file_and_says_so() {
    let sandbox = tailing(ALL);
    sandbox.write(LOG, "one\ntwo");
    sandbox.run_once().assert_success().assert_says("does not end in a newline");
    sandbox.run_once().assert_success();
    assert_eq!(sandbox.text(OUT), "one\ntwo\n");
}

#[test]
fn once_ends_under_a_busy_writer_and_tears_no_line() {
    /// Leaves the file ending inside a line after every write.
    struct Tearing(std::fs::File, Vec<u8>);
    impl Write for Tearing {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.1.extend_from_slice(bytes);
            let held = self.1.split_off(self.1.len().saturating_sub(3));
            self.0.write_all(&std::mem::replace(&mut self.1, held)).map(|()| bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let sandbox = tailing(ALL);
    let file = std::fs::File::create(sandbox.path(LOG)).unwrap();
    let flow = Traffic::per_second(2000).write_to(Tearing(file, Vec::new()));
    flowctl_testkit::wait_until("the writer", || flow.sent() > 10);
    for _ in 0..2 {
        sandbox.run_once().assert_success().assert_says("left for the next run");
    }
    let count = flow.stop().count;
    sandbox.append(LOG, &numbered_lines(0..1)[17..]);
    finish(&sandbox, sandbox.start(), count);
    assert_exactly_once(&sandbox.read(OUT), 0..count);
}

#[test]
fn a_line_read_twice_has_one_id_and_a_truncated_file_gets_new_ones() {
    let source = format!("type: taildir, {ALL}, interceptors: [{{type: uuid, header: id}}]");
    let sandbox = with_source(&source, "", "json");
    sandbox.write(LOG, "same\nsame\n");
    sandbox.run_once().assert_success();
    let path = sandbox.path(LOG);
    sandbox
        .flowctl(&["positions", "set", "--yes", "p/in", path.to_str().unwrap(), "5"])
        .assert_success();
    sandbox.run_once().assert_success();
    sandbox.write(LOG, "same\n");
    finish(&sandbox, sandbox.start(), 4);
    let ids: Vec<_> =
        events(&sandbox).into_iter().map(|event| event["headers"]["id"].clone()).collect();
    assert!(ids[0] != ids[1] && ids[1] == ids[2] && !ids[..3].contains(&ids[3]), "{ids:?}");
}
