//! `flowctl dead-letters`.

use std::io::{Read, Write};
use std::net::SocketAddr;

use flowctl_testkit::{Runner, Sandbox, assert_exactly_once, connect, free_address, sandbox};

use crate::support::*;

/// Lines such as `red 1` get a `colour`, and an `x` in front. The selector knows only `mapping`.
fn save(sandbox: &Sandbox, address: SocketAddr, source: &str, mapping: &str) {
    let yaml = format!(
        "
        sources:
          {source}:
            type: netcat
            listen: '{address}'
            ack: true
            interceptors:
              - {{type: regex_extractor, regex: '^(?<colour>[a-z]+)'}}
              - {{type: search_replace, regex: '^', replacement: x}}
            selector: {{type: multiplexing, header: colour, mapping: {{{mapping}}}}}
        channels: {{queue: {{}}}}
        sinks:
          out: {{type: file, channel: queue, path: ../out/p.log}}
        "
    );
    sandbox.save("p.yaml", &yaml);
}

fn send_lines(address: SocketAddr, lines: &str) {
    let mut stream = connect(address);
    stream.write_all(lines.as_bytes()).unwrap();
    stream.read_exact(&mut vec![0; 3 * lines.lines().count()]).unwrap();
}

/// A runner with the dead letters `xblue 2`, `xgreen 3` and `xblue 4`.
fn with_letters() -> (Sandbox, SocketAddr, Runner) {
    let (sandbox, address) = (sandbox!(), free_address());
    save(&sandbox, address, "in", "red: [queue]");
    let runner = sandbox.start();
    send_lines(address, "red 1\nblue 2\ngreen 3\nblue 4\n");
    runner.wait_for_lines(OUTPUT, 1);
    (sandbox, address, runner)
}

#[track_caller]
fn bodies(sandbox: &Sandbox) -> String {
    run(sandbox, "dead-letters export p --format text").assert_success().stdout
}

#[test]
fn each_letter_has_its_reason_component_and_time() {
    up_and_down(|leave| {
        let before = flowctl_event::now_millis();
        let (sandbox, _, runner) = with_letters();
        let (sandbox, runner) = (&sandbox, leave(runner));

        run(sandbox, "dead-letters list")
            .assert_says("sources.in.selector")
            .assert_says("xgreen 3");
        run(sandbox, "dead-letters list -n 2").assert_says("has more than these 2");
        let listed = run(sandbox, "dead-letters list p --reason green --json").json();
        assert_eq!((listed.as_array().unwrap().len(), &listed[0]["number"]), (1, &2.into()));
        assert!(listed[0]["reason"].as_str().unwrap().contains("no mapping"));
        assert!(listed[0]["time_millis"].as_i64().unwrap() >= before);
        run(sandbox, "dead-letters show p 2").assert_success().assert_says("colour: green");
        run(sandbox, "dead-letters show p 4").assert_code(1).assert_says("no dead letter number 4");
        let exported = run(sandbox, "dead-letters export p 3").json();
        assert_eq!(exported["body"], "xblue 4");
        assert_eq!(exported["headers"]["dead_letter.component"], "sources.in.selector");

        let status = runner.unwrap_or_else(|| sandbox.start()).finish();
        assert_eq!(status.pipeline("p")["dead_letters"]["queued"], 3);
    });
}

#[test]
fn discard_takes_the_chosen_letters_and_keeps_the_rest_in_order() {
    up_and_down(|leave| {
        let (sandbox, _, runner) = with_letters();
        let (sandbox, runner) = (&sandbox, leave(runner));
        run(sandbox, "dead-letters discard p 2").assert_code(1).assert_says("--yes");
        run(sandbox, "dead-letters discard p 2 --yes").assert_success().assert_says("discarded 1 ");
        assert_eq!(bodies(sandbox), "xblue 2\nxblue 4\n");
        run(sandbox, "dead-letters discard p --component sinks --yes").assert_says("discarded 0 ");
        run(sandbox, "dead-letters discard p --yes").assert_success().assert_says("discarded 2 ");
        run(sandbox, "dead-letters list").assert_says("no dead letters");
        runner.unwrap_or_else(|| sandbox.start()).finish();
    });
}

#[test]
fn replay_enters_where_the_event_failed_and_what_fails_again_stays() {
    up_and_down(|leave| {
        let (sandbox, address, runner) = with_letters();
        let (sandbox, runner) = (&sandbox, leave(runner));
        save(sandbox, address, "in", "red: [queue], blue: [queue]");
        runner.iter().for_each(|runner| drop(runner.reload()));

        let replayed = run(sandbox, "dead-letters replay p");
        match runner {
            Some(runner) => {
                replayed.assert_code(1).assert_says("replayed 3 dead letters; 1 failed again");
                runner.finish();
            }
            None => {
                replayed.assert_success().assert_says("when the runner next starts");
                sandbox.run_once().assert_success().assert_says("1 failed again");
            }
        }
        assert_eq!(sandbox.text(OUTPUT), "xred 1\nxblue 2\nxblue 4\n");
        assert_eq!(bodies(sandbox), "xgreen 3\n");
        sandbox.start().finish();
        assert_eq!(sandbox.text(OUTPUT).lines().count(), 3);
    });
}

#[test]
fn letters_of_a_source_that_is_gone_stay_until_they_are_given_a_way_in() {
    let (sandbox, address, runner) = with_letters();
    let sandbox = &sandbox;
    save(sandbox, address, "other", "xblue: [queue]");
    runner.reload();

    run(sandbox, "dead-letters replay p").assert_code(1).assert_says("3 stay");
    run(sandbox, "dead-letters replay p --to nowhere").assert_code(1).assert_says("nowhere");
    assert_eq!(bodies(sandbox), "xblue 2\nxgreen 3\nxblue 4\n");
    run(sandbox, "dead-letters replay p --reason blue --to other").assert_success();
    run(sandbox, "dead-letters replay p --to out").assert_success();
    runner.finish();
    assert_eq!(sandbox.text(OUTPUT), "xred 1\nxxblue 2\nxxblue 4\nxgreen 3\n");
}

#[test]
fn a_sinks_letters_go_back_to_that_sink_alone() {
    let (sandbox, address) = (&sandbox!(), free_address());
    let save = |name: &str| {
        let yaml = format!(
            "
            sources:
              in: {{type: netcat, listen: '{address}', ack: true, channels: [one, two]}}
            channels: {{one: {{}}, two: {{}}}}
            sinks:
              picky: {{type: file, channel: one, path: '../out/{name}.json', format: json}}
              out: {{type: file, channel: two, path: ../out/p.log}}
            "
        );
        sandbox.save("p.yaml", &yaml);
    };
    save("%{app}");
    let runner = sandbox.start();
    send(address, 0..1_000);
    runner.wait_for_status("the letters", |it| it.channel("p/one")["dead_lettered"] == 1_000);
    save("%{app:-other}");
    runner.reload();

    run(sandbox, "dead-letters replay p").assert_success().assert_says("replayed 1000");
    runner.kill();
    assert_eq!(sandbox.start().finish().pipeline("p")["dead_letters"]["queued"], 0);
    let replayed = sandbox.text("out/other.json");
    assert_eq!(replayed.lines().count(), 1_000);
    assert!(!replayed.contains("dead_letter"));
    assert_exactly_once(&sandbox.read(OUTPUT), 0..1_000);
}
