//! The file sink among others who rotate, read and write its files.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use flowctl_testkit::{
    Audit, Finished, Runner, Sandbox, Traffic, assert_exactly_once, count_lines, free_address,
    numbered_lines, sandbox,
};

use crate::{deliver, save_pipeline, unpack_all};

fn save_listener(sandbox: &Sandbox, pipeline: &str, path: &str) -> SocketAddr {
    let address = free_address();
    let text = format!(
        "
        sources: {{in: {{type: netcat, listen: '{address}', channels: [queue]}}}}
        channels: {{queue: {{}}}}
        sinks: {{out: {{type: file, channel: queue, path: '{path}'}}}}
        "
    );
    sandbox.save(&format!("{pipeline}.yaml"), &text);
    address
}

fn wait_for_delivery(runner: &Runner, pipeline: &str, count: u64) {
    runner.wait_for_status("delivery", |status| {
        status.channel(&format!("{pipeline}/queue"))["delivered"] == count
    });
}

/// Rotates `out/log` five times under traffic, and returns how many lines were sent.
fn rotate_under_traffic(sandbox: &Sandbox, rotate: impl Fn(u32)) -> u64 {
    let address = save_listener(sandbox, "p", "../out/log");
    let runner = sandbox.start();
    let flow = Traffic::per_second(20_000).send_to(address);
    for round in 0..5 {
        runner.wait_for_lines("out/log", 1_000);
        rotate(round);
    }
    runner.wait_for_lines("out/log", 1);
    let sent = flow.stop().count;
    wait_for_delivery(&runner, "p", sent);
    runner.finish();
    sent
}

#[test]
fn a_renamed_file_is_followed_by_a_new_one() {
    let sandbox = sandbox!();
    let rename =
        |round| fs::rename(sandbox.path("out/log"), sandbox.path(format!("out/{round}"))).unwrap();
    let sent = rotate_under_traffic(&sandbox, rename);
    assert_exactly_once(&unpack_all(&sandbox, "out"), 0..sent);
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_is_followed_in_both_its_ways() {
    for way in ["create", "copytruncate"] {
        let sandbox = sandbox!();
        let rules = format!("{} {{\nrotate 9\n{way}\n}}\n", sandbox.path("out/log").display());
        let rules = sandbox.write("logrotate.conf", rules);
        let sent = rotate_under_traffic(&sandbox, |_| {
            let mut logrotate = Command::new("logrotate");
            logrotate.arg("--force").arg("--state").arg(sandbox.path("state")).arg(&rules);
            Finished::of(&mut logrotate).assert_success();
        });
        let files = ["log.5", "log.4", "log.3", "log.2", "log.1", "log"];
        let files = files.map(|name| sandbox.read(format!("out/{name}")));
        if way == "create" {
            assert_exactly_once(&files.concat(), 0..sent);
        } else {
            // logrotate itself drops what is written between its copy and its cut.
            assert!(files.iter().all(|file| file.starts_with(b"line ") && !file.contains(&0)));
            assert_exactly_once(&files[5], sent - count_lines(&files[5])..sent);
        }
    }
}

#[test]
fn a_file_that_was_cut_or_removed_is_written_from_its_start() {
    let sandbox = sandbox!();
    save_pipeline(&sandbox, "type: file, path: ../out/sub/log");
    let runner = sandbox.start();
    for round in 0..3 {
        match round {
            1 => drop(sandbox.write("out/sub/log", "")),
            2 => fs::remove_dir_all(sandbox.path("out/sub")).unwrap(),
            _ => {}
        }
        let numbers = round * 10..round * 10 + 10;
        sandbox.append("in/log", numbered_lines(numbers.clone()));
        runner.wait_for_lines("out/sub/log", 10);
        assert_exactly_once(&sandbox.read("out/sub/log"), numbers);
    }
    runner.finish();
}

#[test]
fn what_a_file_held_is_kept_and_its_last_line_ended() {
    let sandbox = sandbox!();
    sandbox.write("out/log", "old\nunended");
    deliver(&sandbox, "type: file, path: ../out/log", "new\n");
    assert_eq!(sandbox.text("out/log"), "old\nunended\nnew\n");
}

/// Sends to two pipelines at once, each with its own numbers.
fn send_from_two_pipelines(sandbox: &Sandbox, paths: [&str; 2]) {
    let addresses =
        [("a", paths[0]), ("b", paths[1])].map(|(name, path)| save_listener(sandbox, name, path));
    let runner = sandbox.start();
    let send = |index: u64| {
        Traffic::numbered(index * 30_000..(index + 1) * 30_000)
            .width(200)
            .send_to(addresses[index as usize])
    };
    [0, 1].map(send).into_iter().for_each(|flow| drop(flow.finish()));
    ["a", "b"].into_iter().for_each(|name| wait_for_delivery(&runner, name, 30_000));
    runner.finish();
}

#[test]
fn two_sinks_that_meet_in_one_file_tear_no_line() {
    let sandbox = sandbox!();
    send_from_two_pipelines(&sandbox, ["../out/log", "../out/%{name:-log}"]);
    Audit::of(&sandbox.read("out/log"), 0..60_000).in_any_order().assert_exactly_once();
}

#[test]
fn two_sinks_that_meet_in_one_pipe_tear_no_line() {
    let sandbox = sandbox!();
    let pipe = sandbox.path("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let reader = std::thread::spawn(|| fs::read(pipe).unwrap());
    send_from_two_pipelines(&sandbox, ["../pipe", "../%{name:-pipe}"]);
    Audit::of(&reader.join().unwrap(), 0..60_000).in_any_order().assert_exactly_once();
}

#[test]
fn standard_output_may_be_a_socket_as_under_systemd() {
    let sandbox = sandbox!();
    save_pipeline(&sandbox, "type: file, path: /dev/stdout");
    sandbox.write("in/log", numbered_lines(0..10));
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let runner = sandbox.launch().stdout(std::os::fd::OwnedFd::from(theirs)).start();
    wait_for_delivery(&runner, "p", 10);
    runner.finish();
    assert_exactly_once(std::io::read_to_string(ours).unwrap().as_bytes(), 0..10);
}

#[test]
fn an_idle_sink_holds_no_file_open() {
    let sandbox = sandbox!();
    save_pipeline(&sandbox, "type: file, path: ../out/log");
    sandbox.write("in/log", numbered_lines(0..10));
    let runner = sandbox.start();
    wait_for_delivery(&runner, "p", 10);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", runner.process().0)).unwrap();
    let open: Vec<_> =
        descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    assert!(!open.is_empty() && !open.iter().any(|path| path.ends_with("out/log")), "{open:?}");
    runner.finish();
}
