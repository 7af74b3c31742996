//! The schema file and the reference page are what the settings structs say.
//!
//! `FLOWCTL_REGENERATE=1 cargo test --workspace --test schema` writes both anew.

mod page;

use std::fs;
use std::path::Path;

use flowctl_testkit::sandbox;

fn assert_current(file: &str, wanted: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    if std::env::var_os("FLOWCTL_REGENERATE").is_some() {
        fs::write(&path, wanted).expect("the checkout is writable");
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|stored| stored == wanted),
        "{file} is stale; run `FLOWCTL_REGENERATE=1 cargo test --workspace --test schema`"
    );
}

#[test]
fn the_schema_file_is_current() {
    let printed = sandbox!().flowctl(&["schema"]).assert_success();
    assert_current("schema/pipeline.schema.json", &printed.stdout);
}

#[test]
fn the_reference_page_is_current() {
    let schema = sandbox!().flowctl(&["schema"]).assert_success().json();
    assert_current("docs/reference.md", &page::render(&schema));
}
