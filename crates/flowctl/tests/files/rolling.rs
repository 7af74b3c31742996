//! When file_roll finishes a file, and what it is called.

use flowctl_testkit::{assert_exactly_once, count_lines, numbered_lines, sandbox};

use crate::{deliver, is_hidden, names, published, save_pipeline, unpack_all, wait_for_intake};

#[test]
fn count_and_size_cut_inside_a_batch() {
    // A numbered line has 20 bytes.
    for roll in ["count: 400", "size: 8KB"] {
        let sandbox = sandbox!();
        let sink = format!("type: file_roll, directory: ../out, roll: {{{roll}}}");
        deliver(&sandbox, &sink, numbered_lines(0..1000));
        let lines = |path| count_lines(&sandbox.read(path));
        assert_eq!(sandbox.files("out").iter().map(lines).collect::<Vec<_>>(), [400, 400, 200]);
        assert_exactly_once(&unpack_all(&sandbox, "out"), 0..1000);
    }
}

#[test]
fn interval_and_idleness_publish_with_no_further_event() {
    for roll in ["interval: 700ms", "idle: 100ms"] {
        let sandbox = sandbox!();
        save_pipeline(&sandbox, &format!("type: file_roll, directory: ../out, roll: {{{roll}}}"));
        let runner = sandbox.start();
        for file in 0..2 {
            sandbox.append("in/log", numbered_lines(file * 10..file * 10 + 10));
            runner
                .wait_until("a published file", || published(&sandbox, "out").len() as u64 > file);
        }
        runner.finish();
        assert_eq!(names(&sandbox).len(), 2);
        assert_exactly_once(&unpack_all(&sandbox, "out"), 0..20);
    }
}

#[test]
fn compressed_files_are_named_for_their_readers_and_hold_every_member() {
    for (settings, ending) in [
        ("compression: gzip", ".log.gz"),
        ("compression: zstd, suffix: .txt", ".txt.zst"),
        ("compression: gzip, suffix: .gz", ".gz"),
    ] {
        let sandbox = sandbox!();
        let sink = format!("type: file_roll, directory: ../out, prefix: web, {settings}");
        deliver(&sandbox, &sink, numbered_lines(0..120_000));
        let [name] = &names(&sandbox)[..] else { panic!("expected one file") };
        let number = name.strip_prefix("web.").and_then(|rest| rest.strip_suffix(ending));
        assert!(number.is_some_and(|number| !number.contains('.')), "{name}");
        assert!(sandbox.read(format!("out/{name}")).len() < 500_000);
        assert_exactly_once(&unpack_all(&sandbox, "out"), 0..120_000);
    }
}

#[test]
fn a_file_stays_hidden_until_its_sink_is_replaced_and_is_then_published_at_once() {
    let sandbox = sandbox!();
    let sink =
        |folder| format!("type: file_roll, directory: ../out/{folder}, roll: {{interval: 1d}}");
    save_pipeline(&sandbox, &sink("a"));
    sandbox.write("in/log", numbered_lines(0..100));
    let runner = sandbox.start();
    wait_for_intake(&runner, 100);
    runner.wait_until_drained();
    assert_eq!(sandbox.files("out").iter().map(|path| is_hidden(path)).collect::<Vec<_>>(), [true]);

    save_pipeline(&sandbox, &sink("b"));
    runner.wait_until("the old file", || published(&sandbox, "out/a").len() == 1);
    sandbox.append("in/log", numbered_lines(100..200));
    wait_for_intake(&runner, 200);
    runner.finish();
    assert_exactly_once(&unpack_all(&sandbox, "out/a"), 0..100);
    assert_exactly_once(&unpack_all(&sandbox, "out/b"), 100..200);
}

#[test]
fn after_a_kill_the_confirmed_part_is_published_whatever_the_pipeline_now_says() {
    let sandbox = sandbox!();
    save_pipeline(&sandbox, "type: file_roll, directory: ../out/a, compression: gzip");
    sandbox.write("in/log", numbered_lines(0..100));
    let runner = sandbox.start();
    wait_for_intake(&runner, 100);
    runner.wait_until_drained();
    runner.kill();
    sandbox.append(&sandbox.files("out/a")[0], b"\x1f\x8b half a member");
    let foreign = sandbox.write("out/a/.events.1-0.log.0000000000000000.tmp", "another runner's");

    save_pipeline(&sandbox, "type: file, path: ../out/b");
    sandbox.append("in/log", numbered_lines(100..200));
    let runner = sandbox.start();
    runner.wait_for_lines("out/b", 100);
    runner.finish();
    assert_eq!(sandbox.text(&foreign), "another runner's");
    std::fs::remove_file(foreign).unwrap();
    assert_exactly_once(&unpack_all(&sandbox, "out"), 0..200);
}

#[test]
fn a_hidden_file_that_is_gone_is_named_and_holds_nothing_up() {
    let sandbox = sandbox!();
    save_pipeline(&sandbox, "type: file_roll, directory: ../out");
    sandbox.write("in/log", numbered_lines(0..100));
    let runner = sandbox.start();
    wait_for_intake(&runner, 100);
    runner.wait_until_drained();
    runner.kill();
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.append("in/log", numbered_lines(100..200));
    let runner = sandbox.start();
    runner.wait_for_log(".tmp is gone, with 2000 confirmed bytes");
    wait_for_intake(&runner, 100);
    runner.finish();
    assert_exactly_once(&unpack_all(&sandbox, "out"), 100..200);
}

#[test]
fn a_channel_far_smaller_than_a_file_keeps_flowing() {
    for kind in ["memory", "file"] {
        let sandbox = sandbox!();
        let pipeline = format!(
            "
            sources: {{in: {{type: taildir, paths: [../in/log], channels: [queue]}}}}
            channels: {{queue: {{type: {kind}, max_size: 1MiB}}}}
            sinks: {{out: {{type: file_roll, channel: queue, directory: ../out}}}}
            "
        );
        sandbox.save("p.yaml", &pipeline);
        sandbox.write("in/log", numbered_lines(0..300_000));
        let runner = sandbox.start();
        wait_for_intake(&runner, 300_000);
        runner.finish();
        assert_eq!(names(&sandbox).len(), 1);
        assert_exactly_once(&unpack_all(&sandbox, "out"), 0..300_000);
    }
}
