//! References: what `validate` does without their values, and that it never shows them.

use flowctl_testkit::Finished;
use serde_json::json;

use crate::{edited, errors, only_error, with_file};

pub const PASSWORD: &str = r#"Zq7"p'a#s$s\w0${rd}"#;

#[test]
fn unresolved_references_are_listed_and_pass() {
    let edits = [
        ("127.0.0.1:5555", "${UNSET_HOST}:${UNSET_PORT}"),
        ("ack: true", "ack: ${UNSET_ACK}"),
        ("north", "'https://me:${file:absent}@db/'"),
        ("64MiB", "'${UNSET_SIZE}'"),
        ("json", "'${UNSET_FORMAT:-json}'"),
        ("discard", "'${UNSET_TYPE}'"),
    ];
    let sandbox = with_file("web.yaml", edited(&edits));
    let report = sandbox.flowctl(&["validate", "--format", "json"]).assert_success().json();
    let listed = report["unresolved"].as_array().unwrap().iter();
    let listed: Vec<_> =
        listed.map(|it| it["message"].as_str().unwrap().split('`').nth(1)).collect();
    let wanted =
        ["UNSET_HOST", "UNSET_PORT", "UNSET_ACK", "file:absent", "UNSET_SIZE", "UNSET_TYPE"];
    assert_eq!(json!(listed), json!(wanted.map(|name| format!("${{{name}}}"))));
    sandbox.flowctl(&["validate"]).assert_says("ok: 1 pipeline, 6 unresolved references");

    // The checks that do not need them still run, in the same component too.
    sandbox.write("pipelines/web.yaml", edited(&[&edits[..], &[(r"^\S", "(")]].concat()));
    only_error(&sandbox, "unclosed group");
}

#[test]
fn a_password_is_substituted_byte_for_byte() {
    let headers = "env: '${FROM_ENV}', env_file: '${FROM_ENV_FILE}', file: '${file:../secret}'";
    let expected = json!({"env": PASSWORD, "env_file": PASSWORD, "file": PASSWORD});
    let test = format!(
        "tests: [{{name: t, source: web, event: {{body: x}}, expect: {{headers: {}}}}}]",
        expected.to_string().replace("${", "$${")
    );
    let sandbox = with_file("web.yaml", edited(&[("site: north", headers)]) + &test);
    sandbox.write("secret", format!("{PASSWORD}\n"));
    sandbox.write("env", format!("FROM_ENV_FILE={PASSWORD}\n"));
    let mut test = sandbox.command();
    test.args(["test", "--env-file", "env"])
        .env("FROM_ENV", PASSWORD)
        .env("FROM_ENV_FILE", "hidden");
    Finished::of(&mut test).assert_success().assert_says("1 passed");
}

#[test]
fn no_error_shows_the_value_of_a_reference() {
    let places = ["netcat", "127.0.0.1:5555", "true", r"'^\S'", "50", "[archive]", "64MiB", "json"];
    let mut edits: Vec<_> = places.into_iter().map(|old| (old, "'${SECRET}'".to_owned())).collect();
    edits.extend([
        ("../out/%Y", "%${SECRET}".to_owned()),
        ("channel: archive", "channel: '${SECRET}'".to_owned()),
        ("type: static, headers: {site: north}", "type: script, file: '${SECRET}'".to_owned()),
        ("type: logger", "type: logger, time_zone: '${SECRET}'".to_owned()),
        ("type: generator", "type: generator, renamed_from: '${SECRET}'".to_owned()),
    ]);
    for (old, new) in edits {
        let sandbox = with_file("web.yaml", edited(&[(old, &new)]));
        for format in ["text", "json", "github"] {
            let mut validate = sandbox.command();
            validate.args(["validate", "--format", format]).env("SECRET", PASSWORD);
            let finished = Finished::of(&mut validate).assert_code(1);
            let said = finished.stdout + &finished.stderr;
            assert!(
                !said.contains("Zq7") && !said.contains("w0$") && !said.contains("%Z"),
                "{said}"
            );
        }
    }
}

#[test]
fn a_quoted_line_shows_no_password() {
    let line = "type: discard, pasword: Zq7, url: 'mysql://root:Zq7/@db/logs'";
    let broken_syntax = "type: discard, password: Zq7, url: 'mysql://root:Zq7@db' ]";
    let no_space = "type: discard, password:Zq7, url: 'mysql://root:Zq7@db'";
    for line in [line, broken_syntax, no_space] {
        let sandbox = with_file("web.yaml", edited(&[("type: discard", line)]));
        let finished = sandbox.flowctl(&["validate"]).assert_code(1).assert_says("mysql://***@db");
        assert!(
            !finished.stderr.contains("Zq7") && !finished.stderr.contains("root"),
            "{finished}"
        );
    }
}

#[test]
fn a_broken_env_file_is_placed_but_not_quoted() {
    let sandbox = with_file("web.yaml", edited(&[("north", "'${SITE}'")]));
    assert_eq!(errors(&sandbox).len(), 0);
    sandbox.write("env", "A=1\nZq7\nSITE=Zq7 # north\n");
    let finished = sandbox.flowctl(&["validate", "--env-file", "env"]).assert_code(1);
    let finished =
        finished.assert_says("env:2").assert_says("env:3").assert_says("failed: 2 errors\n");
    assert!(!finished.stderr.contains("Zq7"), "{finished}");
}
