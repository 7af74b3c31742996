//! `flowctl test`, through the binary.

use flowctl_testkit::{Finished, Sandbox, dedent, sandbox};

const PIPELINE: &str = "
    sources:
      web:
        type: netcat
        listen: ${UNSET_LISTEN}
        interceptors:
          - {type: regex_filter, regex: '^debug', exclude: true}
          - {type: script, file: split.luau}
          - {type: regex_extractor, regex: '^(?<level>[a-z]+)'}
          - {type: search_replace, regex: 'password=\\S+', replacement: 'password=gone'}
        selector:
          type: multiplexing
          header: level
          mapping: {info: [all], error: [all, alerts], trace: []}
      spread:
        type: generator
        interceptors: [{type: static, headers: {site: '${SITE}'}}]
        selector: {type: load_balance, channels: [all, alerts]}
    channels: {all: {}, alerts: {}}
    sinks:
      all: {type: file, channel: all, path: '${file:/absent}/all.log'}
      alerts: {type: exec, channel: alerts, command: [cat], env: {TOKEN: '${UNSET_TOKEN}'}}
    tests:
";

const SPLIT: &str = r#"
    function process(event)
      if event.body == "boom" then error("it blew up") end
      local parts = {}
      for _, part in string.split(event.body, ";") do table.insert(parts, {body = part}) end
      return if #parts == 1 then event else parts
    end
"#;

/// Each test is its source, its event's body and what it expects.
fn with_tests(tests: &[(&str, &str, &str)]) -> Sandbox {
    let sandbox = sandbox!();
    let tests = tests.iter().enumerate().map(|(index, (source, body, expect))| {
        let event = format!("{{body: '{body}', headers: {{given: 1.10}}}}");
        format!("  - {{name: case {index}, source: {source}, event: {event}, expect: {expect}}}\n")
    });
    sandbox.write("pipelines/p.yaml", dedent(PIPELINE) + &tests.collect::<String>());
    sandbox.write("pipelines/split.luau", SPLIT);
    sandbox
}

#[test]
fn every_outcome_can_be_expected_without_the_secrets_of_sources_and_sinks() {
    let sandbox = with_tests(&[
        ("web", "error x", "{channels: [alerts, all], headers: {level: error, given: 1.10}}"),
        ("web", "info password=1", "{body: info password=gone, without_headers: [site]}"),
        ("web", "debug x", "dropped"),
        ("web", "trace x", "dropped"),
        ("web", "warn x", "dead_letter"),
        ("web", "boom", "{dead_letter: it blew up, body: boom}"),
        (
            "web",
            "info a;trace b;warn c;error d",
            "[{channels: [all]}, {dead_letter: no mapping}, {channels: [all, alerts], body: error d}]",
        ),
    ]);
    let finished = sandbox.flowctl(&["test"]).assert_success();
    let finished = finished.assert_says("ok      p: case 6\n7 passed, 0 failed\n");
    assert_eq!(finished.stderr, "");
}

#[test]
fn every_wrong_expectation_fails() {
    let wrong = [
        ("web", "error x", "{channels: [all]}"),
        ("web", "info x", "{channels: [all, alerts]}"),
        ("web", "info x", "{headers: {level: error}}"),
        ("web", "info x", "{headers: {absent: ''}}"),
        ("web", "info x", "{without_headers: [level]}"),
        ("web", "info x", "{body: 'info x '}"),
        ("web", "info x", "dropped"),
        ("web", "info x", "dead_letter"),
        ("web", "debug x", "dead_letter"),
        ("web", "debug x", "{body: debug x}"),
        ("web", "warn x", "dropped"),
        ("web", "warn x", "{body: warn x}"),
        ("web", "boom", "{dead_letter: another reason}"),
        ("web", "info a;info b", "{body: info a}"),
        ("web", "info a;info b", "[{body: info b}, {body: info a}]"),
        ("absent", "info x", "{channels: [all]}"),
    ];
    let summary = format!("0 passed, {} failed", wrong.len());
    with_tests(&wrong).flowctl(&["test"]).assert_code(1).assert_says(&summary);
}

#[test]
fn a_failure_is_shown_as_a_diff() {
    let expect = "{channels: [all], headers: {level: error, site: north}, body: error password=x}";
    let finished = with_tests(&[("web", "error password=1", expect)]).flowctl(&["test"]);
    let wanted = r#"
        FAILED  p: case 0
                pipelines/p.yaml:23:6 (- expected, + actual)
                - channels: [all]
                + channels: [alerts, all]
                  header given: "1.10"
                  header level: "error"
                - header site: "north"
                + header site is not set
                - body: "error password=x"
                + body: "error password=gone"
        0 passed, 1 failed
    "#;
    assert_eq!(finished.assert_code(1).stdout, dedent(wanted));
}

#[test]
fn a_test_that_needs_a_reference_fails_without_it_and_never_shows_it() {
    let sandbox = with_tests(&[
        ("spread", "x", "{channels: [all, alerts], headers: {site: '${SITE}'}}"),
        ("spread", "x", "{headers: {site: south}}"),
    ]);
    let finished = sandbox.flowctl(&["test"]).assert_code(1).assert_says("0 passed, 2 failed");
    assert_eq!(finished.stdout.matches("cannot run: `${SITE}` is not set").count(), 2);

    let finished = Finished::of(sandbox.command().arg("test").env("SITE", "Zq7"));
    let finished = finished.assert_says("1 passed, 1 failed").assert_says(r#"site: "${SITE}""#);
    assert!(!finished.stdout.contains("Zq7"), "{finished}");
}

#[test]
fn testing_nothing_is_a_failure() {
    let test = |expect| with_tests(&[("web", "info x", expect)]).flowctl(&["test"]).assert_code(1);
    test("{}").assert_says("must not be empty");
    test("droped").assert_says("did you mean `dropped`?");
    test("{chanels: [all]}").assert_says("did you mean `channels`?").assert_says("(1 error)");

    let sandbox = with_tests(&[]);
    sandbox.save("p.yaml", &PIPELINE.replace("tests:", ""));
    sandbox.flowctl(&["test"]).assert_code(1).assert_says("has a `tests` key");
}
