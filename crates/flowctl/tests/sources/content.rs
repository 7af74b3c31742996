//! taildir: what is in the files.

use std::fs::File;
use std::os::unix::fs::FileExt;

use flowctl_testkit::{assert_exactly_once, numbered_lines};

use super::*;

const LOG: &str = "in/app.log";
const ALL: &str = "paths: ['../in/*.log']";

fn tailing_as_json(settings: &str) -> Sandbox {
    with_source(&format!("type: taildir, {ALL}, {settings}"), "", "json")
}

#[test]
fn folders_that_appear_later_are_searched_and_exclusions_hold() {
    let sandbox = tailing("paths: ['../in/later/**/*.log'], exclude: ['debug*', ../in/later/tmp]");
    let runner = sandbox.start();
    wait_for_note(&runner, "later", "the folder does not exist");
    for path in ["debug.log", "tmp/a.log", "a/.hidden.log", "a/b.txt", "a.log", "a/b/c/d.log"] {
        sandbox.write(format!("in/later/{path}"), format!("{path}\n"));
    }
    finish(&sandbox, runner, 2);
    assert_eq!(sorted_lines(&sandbox), ["a.log", "a/b/c/d.log"]);
}

#[test]
fn files_with_one_banner_are_separate_and_tiny_and_empty_files_are_fine() {
    let sandbox = tailing(ALL);
    let banner = "#banner\n".repeat(300);
    sandbox.write("in/empty.log", "");
    sandbox.write("in/tiny.log", "x\n");
    sandbox.write("in/a.log", &banner);
    let runner = sandbox.start();
    runner.wait_for_lines(OUT, 301);
    sandbox.write("in/b.log", &banner);
    runner.wait_for_lines(OUT, 601);
    assert!(
        !runner.log().contains("empty.log")
            && input(&runner.status(), "empty.log")["note"].is_null()
    );
    runner.kill();
    for name in ["a", "b", "tiny", "empty"] {
        sandbox.append(format!("in/{name}.log"), format!("{name}\n"));
    }
    finish(&sandbox, sandbox.start(), 605);
    assert_eq!(sorted_lines(&sandbox)[599..], ["#banner", "a", "b", "empty", "tiny", "x"]);
}

#[test]
fn headers_give_the_path_before_rotation_the_name_and_the_raw_offset() {
    let sandbox = tailing_as_json("file_header: file, name_header: name, offset_header: at");
    sandbox.write(LOG, "one\r\n");
    sandbox.run_once().assert_success();
    sandbox.append(LOG, "two\n");
    rename(&sandbox, LOG, "in/app.log.1");
    finish(&sandbox, sandbox.start(), 2);
    for (event, offset) in events(&sandbox).iter().zip(["0", "5"]) {
        let expected =
            serde_json::json!({"file": sandbox.path(LOG), "name": "app.log", "at": offset});
        assert_eq!(event["headers"], expected);
    }
}

#[test]
fn a_pending_record_is_flushed_when_idle_and_files_are_never_mixed() {
    let sandbox = tailing_as_json(r"multiline: {start: '^\S', timeout: 500ms, max_lines: 3}");
    sandbox.write("in/a.log", "A\r\n 1\r\n 2\r\n 3\r\nB\r\n 1\r\n");
    sandbox.write("in/b.log", " stray\nC\n 1\n");
    let status = finish(&sandbox, sandbox.start(), 5);
    let mut bodies = bodies(&sandbox);
    bodies.sort();
    assert_eq!(bodies, [" 3", " stray", "A\n 1\n 2", "B\n 1", "C\n 1"]);
    assert_eq!(counter(&status, "records_split"), 1);
}

#[test]
fn a_pending_record_survives_a_restart_and_ends_with_its_rotated_file() {
    let sandbox = tailing_as_json(r"multiline: {start: '^\S', timeout: 1h}");
    sandbox.write(LOG, "A\n 1\nB\n 1\n");
    for stop in [Runner::kill, Runner::stop] {
        let runner = sandbox.start();
        runner.wait_for_lines(OUT, 1);
        let status = wait_for_note(&runner, "app.log", "the last record may go on");
        assert_eq!(input(&status, "app.log")["offset"], 5);
        stop(runner);
        sandbox.append(LOG, " more\n");
    }
    let runner = sandbox.start();
    rename(&sandbox, LOG, "in/app.log.1");
    sandbox.write(LOG, " new\nC\n");
    runner.wait_for_lines(OUT, 3);
    runner.finish();
    assert_eq!(bodies(&sandbox), ["A\n 1", "B\n 1\n more\n more", " new"]);
}

#[test]
fn records_stay_whole_behind_a_full_channel() {
    let source = format!(r"type: taildir, {ALL}, multiline: {{start: '^\S', timeout: 50ms}}");
    let sandbox = with_source(&source, "type: memory, max_size: 1MiB", "json");
    let runner = sandbox.start();
    sandbox.flowctl(&["pause", "p/out"]).assert_success();
    let records: Vec<_> =
        (0..8000).map(|n| format!("{n}{}", "\n\tat some.Frame".repeat(50))).collect();
    sandbox.write("in/draft", records.join("\n") + "\n");
    rename(&sandbox, "in/draft", LOG);
    runner.wait_for_status("a backlog", |status| {
        input(status, "app.log")["offset"].as_u64() > Some(0)
    });
    // Longer than the timeout, which must not cut the record at the end of a read.
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(input(&runner.status(), "app.log")["behind"].as_u64() > Some(0));
    sandbox.flowctl(&["resume", "p/out"]).assert_success();
    finish(&sandbox, runner, 8000);
    assert!(bodies(&sandbox) == records);
}

#[test]
fn a_fragment_is_held_and_shown_until_its_line_ends_or_its_file_is_retired() {
    let sandbox = tailing(ALL);
    sandbox.write(LOG, "one\ntw");
    let runner = sandbox.start();
    let status = wait_for_note(&runner, "app.log", "the last 2 bytes lack a newline");
    assert_eq!(
        (&input(&status, "app.log")["offset"], &input(&status, "app.log")["behind"]),
        (&4.into(), &2.into())
    );
    sandbox.append(LOG, "o\nrotated");
    rename(&sandbox, LOG, "in/app.log.1");
    runner.wait_for_lines(OUT, 3);
    sandbox.write(LOG, "deleted");
    wait_for_note(&runner, "app.log", "lack a newline");
    remove(&sandbox, LOG);
    assert_eq!(counter(&finish(&sandbox, runner, 4), "unterminated_lines"), 2);
    assert_eq!(sandbox.text(OUT), "one\ntwo\nrotated\ndeleted\n");
}

#[test]
fn a_very_long_line_is_split_and_counted() {
    let sandbox = tailing(ALL);
    let runner = sandbox.start();
    let mebibyte = "x".repeat(1 << 20);
    for piece in mebibyte.repeat(3).as_bytes().chunks(100_000) {
        sandbox.append(LOG, piece);
    }
    sandbox.append(LOG, "end\nnext\n");
    assert_eq!(counter(&finish(&sandbox, runner, 5), "lines_split"), 3);
    assert!(sandbox.text(OUT) == format!("{mebibyte}\n").repeat(3) + "end\nnext\n");
}

#[test]
fn encodings_are_split_rightly_when_writes_and_restarts_fall_inside_characters() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let text = "\u{FEFF}上中\r\n文\r\n";
    let files: [(&str, Vec<u8>); 4] = [
        ("utf-8", text.into()),
        ("GBK", b"\xc9\xcf\xd6\xd0\r\n\xce\xc4\r\n".into()),
        ("utf-16", utf16(text, u16::to_le_bytes)),
        ("utf-16", utf16(text, u16::to_be_bytes)),
    ];
    for (encoding, raw) in files {
        let sandbox = tailing(&format!("{ALL}, encoding: {encoding}"));
        let mut runner = sandbox.start();
        for (index, byte) in raw.iter().enumerate() {
            sandbox.append(LOG, [*byte]);
            if index % 3 == 0 {
                runner.kill();
                runner = sandbox.start();
            }
        }
        runner
            .wait_for_status("all bytes", |status| input(status, "app.log")["offset"] == raw.len());
        finish(&sandbox, runner, 2);
        assert_eq!(sandbox.text(OUT), "上中\n文\n", "{encoding}");
    }
}

#[test]
fn zeros_at_the_end_are_read_again_and_never_sent() {
    let sandbox = tailing(ALL);
    let written = numbered_lines(0..100);
    let (start, rest) = written.split_at(1010);
    sandbox.write(LOG, [start.as_bytes(), &vec![0; 3 << 20]].concat());
    let runner = sandbox.start();
    wait_for_note(&runner, "app.log", "it ends in zeros");
    let file = File::options().write(true).open(sandbox.path(LOG)).unwrap();
    file.write_all_at(rest.as_bytes(), 1010).unwrap();
    finish(&sandbox, runner, 100);
    assert_exactly_once(&sandbox.read(OUT), 0..100);
}
