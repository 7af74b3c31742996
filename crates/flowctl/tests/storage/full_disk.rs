//! A file system that is really full.

use std::path::PathBuf;
use std::process::Command;

use flowctl_testkit::{
    Finished, Sandbox, Traffic, assert_exactly_once, free_address, numbered_lines, sandbox,
};

use crate::support::*;

/// A small tmpfs on a sandbox's data directory.
struct Volume(PathBuf);

impl Volume {
    fn mount(sandbox: &Sandbox, size: &str) -> Self {
        let path = sandbox.path("data");
        std::fs::create_dir(&path).unwrap();
        let options = format!("size={size},mode=700");
        let mut mount = Command::new("mount");
        Finished::of(mount.args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&path))
            .assert_success();
        Self(path)
    }

    fn fill(&self) {
        let mut filler = std::fs::File::create(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn input_is_refused_while_the_backlog_drains_and_resumes_when_space_returns() {
    let relay @ Relay { sandbox, .. } = &Relay::new("{}");
    let volume = Volume::mount(sandbox, "16m");
    let runner = sandbox.start();
    run(sandbox, "pause p/out").assert_success();
    send(relay.address, 0..1_000);
    volume.fill();

    // Each line is longer than the backlog, so the space that draining frees is not enough.
    let flow = Traffic::numbered(1_000..1_020).width(200_000).send_to(relay.address);
    let status =
        runner.wait_for_status("the problem", |it| !it.channel("p/queue")["problem"].is_null());
    assert!(status.channel("p/queue")["problem"].as_str().unwrap().contains("No space left"));
    assert_eq!(status["healthy"], false);
    run(sandbox, "resume p/out").assert_success();
    runner.wait_for_status("the backlog", |it| it.channel("p/queue")["delivered"] == 1_000);
    assert_eq!(flow.acknowledged(), 0);

    std::fs::remove_file(sandbox.path("data/filler")).unwrap();
    assert_eq!(flow.finish().acknowledged, 20);
    assert_eq!(runner.finish()["healthy"], true);
    assert_exactly_once(&sandbox.read(OUTPUT), 0..1_020);
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn channels_that_filled_the_disk_themselves_survive_a_kill_and_drain_it() {
    const LINES: u64 = 3_000_000;
    let sandbox = &sandbox!();
    let _volume = Volume::mount(sandbox, "32m");
    sandbox.save(
        "p.yaml",
        "
        sources:
          in: {type: taildir, paths: [../in/app.log], channels: [one, two]}
        channels: {one: {}, two: {}}
        sinks:
          first: {type: file, channel: one, path: ../out/one.log}
          second: {type: file, channel: two, path: ../out/two.log}
        ",
    );
    let runner = sandbox.start();
    run(sandbox, "pause p/first").assert_success();
    sandbox.write("in/app.log", numbered_lines(0..LINES));
    runner.wait_for_log("No space left");
    runner.kill();

    let runner = sandbox.start();
    let size = sandbox.path("in/app.log").metadata().unwrap().len();
    let is_whole = |path| sandbox.path(path).metadata().is_ok_and(|it| it.len() >= size);
    runner.wait_until("both copies", || is_whole("out/one.log") && is_whole("out/two.log"));
    runner.finish();
    assert_exactly_once(&sandbox.read("out/one.log"), 0..LINES);
    assert_exactly_once(&sandbox.read("out/two.log"), 0..LINES);
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_backlog_can_be_discarded_to_free_a_full_disk() {
    let sandbox = &sandbox!();
    let (volume, address) = (Volume::mount(sandbox, "16m"), free_address());
    sandbox.save("p.yaml", &relay_yaml(address, "{}", OUTPUT));
    let runner = sandbox.start();
    run(sandbox, "pause p/out").assert_success();
    send(address, 0..10_000);
    runner.kill();
    volume.fill();

    run(sandbox, "channel discard p/queue --yes").assert_success().assert_says("10000");
    let runner = sandbox.start();
    send(address, 10_000..10_010);
    runner.finish();
    assert_exactly_once(&sandbox.read(OUTPUT), 10_000..10_010);
}
