//! A data directory of format version 1, which every release must open and drain. Never remake it:
//! a new format gets a fixture of its own.
//!
//! Its runner read `app.log` into two channels while both sinks were failing, and was stopped. A second
//! runner read some more and was killed, so the end of each log is unsettled.

use std::path::Path;

use flowctl_testkit::{assert_exactly_once, numbered_lines, sandbox};

use crate::support::*;

#[test]
fn the_stored_directory_gives_up_its_backlog_positions_and_dead_letters() {
    let sandbox = &sandbox!();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/storage/fixture");
    for file in sandbox.files(&fixture) {
        sandbox.write(
            Path::new("data").join(file.strip_prefix(&fixture).unwrap()),
            sandbox.read(&file),
        );
    }
    let unparsable = "not an event\n";

    run(sandbox, "channel verify").assert_success();
    let position = &run(sandbox, "positions show shop/app --json").json()[0];
    assert!(position["input"].as_str().unwrap().ends_with("/app.log"));
    assert_eq!(position["offset"], numbered_lines(0..30).len() + unparsable.len());
    let letter = run(sandbox, "dead-letters export shop").json();
    assert_eq!(letter["body"], unparsable.trim_end());
    assert_eq!(letter["headers"]["dead_letter.component"], "sources.app.selector");

    sandbox.save(
        "shop.yaml",
        "
        sources:
          app: {type: taildir, paths: [../in/app.log], channels: [archive, search]}
        channels: {archive: {}, search: {type: memory}}
        sinks:
          text: {type: file, channel: archive, path: ../out/text.log}
          json: {type: file, channel: search, path: ../out/json.log, format: json}
        ",
    );
    let runner = sandbox.start();
    run(sandbox, "dead-letters replay shop --to text").assert_success();
    let status = runner.finish();
    assert_eq!(status.channel("shop/archive")["recovered"], 30);
    assert_exactly_once(
        sandbox.text("out/text.log").strip_suffix(unparsable).unwrap().as_bytes(),
        0..30,
    );
    let json = sandbox.text("out/json.log");
    let last: serde_json::Value = serde_json::from_str(json.lines().nth(29).unwrap()).unwrap();
    assert_eq!(
        (&last["headers"]["site"], &last["headers"]["digit"]),
        (&"west".into(), &"9".into())
    );
}
