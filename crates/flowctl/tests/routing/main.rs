//! Interceptors, scripts, selectors and sink groups, through the binary.
#![allow(clippy::unwrap_used)]

mod groups;
mod interceptors;
mod scripts;
mod selectors;

use flowctl_testkit::Sandbox;
use serde_json::Value;

/// The events in a file that a sink wrote with `format: json`.
fn events(sandbox: &Sandbox, path: &str) -> Vec<Value> {
    sandbox.text(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The whole of several files, one after another.
fn joined(sandbox: &Sandbox, names: &[&str]) -> Vec<u8> {
    names.iter().flat_map(|name| sandbox.read(format!("out/{name}"))).collect()
}

fn count(counter: &Value) -> u64 {
    counter.as_u64().unwrap_or(0)
}
