//! taildir: edits while files are being read.

use flowctl_testkit::{Traffic, assert_exactly_once, numbered_lines};

use super::*;

const LOG: &str = "in/app.log";
const SOURCE: &str = "type: taildir, paths: ['../in/*.log']";

#[test]
fn a_source_replaced_with_batches_unconfirmed_leaves_no_gap_and_reads_nothing_again() {
    for channel in ["type: memory, max_size: 1MiB", "type: file"] {
        let sandbox = with_source(SOURCE, channel, "text");
        sandbox.write(LOG, numbered_lines(0..200_000));
        let runner = sandbox.launch().arg("--no-watch").start();
        sandbox.flowctl(&["pause", "p/out"]).assert_success();
        let flow = Traffic::numbered(200_000..9_000_000).rate(50_000).append_to(sandbox.path(LOG));
        for edit in 1..=10 {
            let source = format!("{SOURCE}, max_line_size: {edit}KiB");
            sandbox.save("p.yaml", &pipeline(&source, channel, "text"));
            runner.reload().assert_success();
            if edit == 5 {
                sandbox.flowctl(&["resume", "p/out"]).assert_success();
            }
        }
        let count = 200_000 + flow.stop().count;
        assert_eq!(finish(&sandbox, runner, count).source("p/in")["starts"], 11);
        assert_exactly_once(&sandbox.read(OUT), 0..count);
    }
}

#[test]
fn renaming_the_source_or_its_pipeline_file_reads_no_log_again() {
    let sandbox = with_source(SOURCE, "", "text");
    sandbox.write("in/app.log.1", "rotated long ago\n");
    let runner = sandbox.launch().arg("--no-watch").start();
    let flow = Traffic::per_second(20_000).append_to(sandbox.path(LOG));
    let lines_pass = || runner.wait_for_lines(OUT, flow.sent() + 100);
    lines_pass();
    for name in ["renamed", "in"] {
        sandbox.save(
            "p.yaml",
            &pipeline(SOURCE, "", "text").replacen("  in:", &format!("  {name}:"), 1),
        );
        runner.reload().assert_success();
        lines_pass();
    }
    for (from, to) in [("p", "q"), ("q", "p")] {
        rename(&sandbox, &format!("pipelines/{from}.yaml"), &format!("pipelines/{to}.yaml"));
        runner.reload().assert_success();
        lines_pass();
    }
    let count = flow.stop().count;
    finish(&sandbox, runner, count);
    flowctl_testkit::Audit::of(&sandbox.read(OUT), 0..count).in_any_order().assert_exactly_once();
}

#[test]
fn a_file_taken_out_of_the_patterns_is_left_alone_and_goes_on_when_put_back() {
    let sandbox = with_source(SOURCE, "", "text");
    sandbox.write(LOG, "one\n");
    sandbox.run_once().assert_success();
    sandbox.append(LOG, "two\n");
    sandbox.save("p.yaml", &pipeline(&format!("{SOURCE}, exclude: [app.log]"), "", "text"));
    sandbox.run_once().assert_success();
    assert_eq!(sandbox.text(OUT), "one\n");
    sandbox.save("p.yaml", &pipeline(SOURCE, "", "text"));
    assert_eq!(counter(&finish(&sandbox, sandbox.start(), 2), "bytes_lost"), 0);
    assert_eq!(sandbox.text(OUT), "one\ntwo\n");
}
