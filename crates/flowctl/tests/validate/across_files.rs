//! A folder of pipelines, and the machine around it.

use std::net::TcpListener;
use std::os::unix::fs::symlink;

use flowctl_testkit::{Sandbox, sandbox};
use serde_json::json;

use crate::{edited, errors, only_error, with_file};

fn pair(first: &[(&str, &str)], second: &[(&str, &str)]) -> Sandbox {
    let sandbox = with_file("a.yaml", edited(first));
    sandbox.write("pipelines/b.yaml", edited(second));
    sandbox
}

const OWN_PORT: (&str, &str) = ("5555", "5556");
const OWN_FOLDER: (&str, &str) = ("../queue", "../other");

#[test]
fn two_files_cannot_claim_one_port() {
    let listening = |first, second| {
        pair(&[("127.0.0.1:5555", first)], &[("127.0.0.1:5555", second), OWN_FOLDER])
    };
    for (first, second) in [
        ("127.0.0.1:5555", "localhost:5555"),
        ("127.0.0.1:5555", "0.0.0.0:5555"),
        ("'[::]:5555'", "127.0.0.1:5555"),
    ] {
        let error = only_error(&listening(first, second), "the pipelines `a` and `b` listen");
        let places = [&error, &error["related"]].map(|place| json!([place["file"], place["line"]]));
        assert_eq!(json!(places), json!([["pipelines/b.yaml", 4], ["pipelines/a.yaml", 4]]));
    }
    for (first, second) in [("127.0.0.1:5555", "127.0.0.2:5555"), ("0.0.0.0:5555", "'[::1]:5555'")]
    {
        assert_eq!(errors(&listening(first, second)).len(), 0);
    }
}

#[test]
fn two_files_cannot_claim_one_folder_however_it_is_spelt() {
    for spelling in ["../queue", "./../queue/", "../in/../queue", "../link/queue"] {
        let sandbox = pair(&[], &[OWN_PORT, ("../queue", spelling)]);
        symlink(".", sandbox.path("link")).unwrap();
        let error = only_error(&sandbox, "own the same folder");
        assert_eq!(error["related"]["key"], "channels.archive.directory");
    }
}

#[test]
fn a_former_name_is_free_and_has_one_heir() {
    let from = |name| ("dead_letters: {max_size: 1GiB}", name);
    let (from_a, from_old) = (from("renamed_from: a"), from("renamed_from: old"));
    only_error(&pair(&[], &[OWN_PORT, OWN_FOLDER, from_a]), "no longer exists");
    only_error(&pair(&[from_old], &[OWN_PORT, OWN_FOLDER, from_old]), "only one may name it");
    assert_eq!(errors(&pair(&[], &[OWN_PORT, OWN_FOLDER, from_old])).len(), 0);
}

#[test]
fn a_mistake_in_a_file_does_not_hide_its_conflicts() {
    assert_eq!(errors(&pair(&[("discard", "dicard")], &[OWN_FOLDER])).len(), 2);
}

#[test]
fn a_stem_names_one_file() {
    let sandbox = with_file("web.yaml", edited(&[]));
    sandbox.flowctl(&["validate", "pipelines", "./pipelines/web.yaml"]).assert_success();
    sandbox.write("pipelines/web.toml", "");
    assert_eq!(only_error(&sandbox, "two files define")["related"]["file"], "pipelines/web.yaml");
    only_error(&with_file("web (copy).yaml", edited(&[])), "cannot be the name of a pipeline");
}

#[test]
fn editors_leftovers_and_subfolders_are_passed_over() {
    let sandbox = with_file("web.YML", edited(&[]));
    for name in [".web.yaml", "web.yaml~", "#web.yaml#", "web.yaml.bak", "old/web.yaml", "x.yaml/y"]
    {
        sandbox.write(format!("pipelines/{name}"), "[");
    }
    symlink("nowhere", sandbox.path("pipelines/.#web.yaml")).unwrap();
    let report = sandbox.flowctl(&["validate", "--format", "json"]).assert_success().json();
    assert_eq!(report["pipelines"], json!(["web"]));
    symlink("nowhere", sandbox.path("pipelines/gone.yaml")).unwrap();
    only_error(&sandbox, "cannot read pipelines/gone.yaml");
}

#[test]
fn validating_creates_starts_and_binds_nothing() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = sandbox!();
    let address = taken.local_addr().unwrap().to_string();
    let edits = [
        ("127.0.0.1:5555", address.as_str()),
        ("type: generator", "type: exec, command: [touch, ran]"),
        ("type: discard", "type: file_roll, directory: ../rolled"),
    ];
    let test = "tests: [{name: t, source: web, event: {body: x}, expect: {channels: [archive]}}]";
    let file = sandbox.write("pipelines/web.yaml", edited(&edits) + test);
    sandbox.flowctl(&["validate"]).assert_success();
    sandbox.flowctl(&["test"]).assert_success();
    assert_eq!(sandbox.files(""), [file]);
    assert_eq!(std::fs::read_dir(sandbox.root()).unwrap().count(), 3, "a folder was created");
}
