//! taildir: many files, and few descriptors.

use flowctl_testkit::{Audit, numbered_lines, scaled};

use super::*;

#[test]
fn fifty_thousand_files_are_followed_with_a_thousand_descriptors() {
    let (sandbox, files) = (tailing("paths: ['../in/*.log']"), scaled(50_000));
    for file in 0..files {
        sandbox.write(format!("in/{file}.log"), numbered_lines(file..file + 1));
    }
    let runner = sandbox.launch().descriptor_limit(1024).start();
    runner.wait_for_lines(OUT, files);
    for file in 0..files {
        sandbox.append(format!("in/{file}.log"), numbered_lines(files + file..files + file + 1));
    }
    runner.wait_for_lines(OUT, 2 * files);
    assert!(runner.process().descriptors() < 512);
    assert!(runner.process().peak_rss() < 150 << 20);
    assert!(!runner.log().contains("not read"));
    finish(&sandbox, runner, 2 * files);
    Audit::of(&sandbox.read(OUT), 0..2 * files).in_any_order().assert_exactly_once();
}

#[test]
fn a_busy_file_does_not_starve_the_others() {
    let sandbox = tailing("paths: ['../in/*.log']");
    sandbox.write("in/busy.log", numbered_lines(0..500_000));
    for file in 0..20 {
        sandbox.write(format!("in/quiet{file}.log"), "quiet\n");
    }
    finish(&sandbox, sandbox.start(), 500_020);
    let output = sandbox.text(OUT);
    assert_eq!(output[..1 << 20].matches("quiet").count(), 20);
}
