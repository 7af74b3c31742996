use flowctl_testkit::Sandbox;
use flowctl_testkit::conformance::{SinkCase, SourceCase};

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_custom-flowctl"))
}

#[test]
fn ticker() {
    SourceCase::generating("ticker", "prefix: a-, author: me, interval: 5ms")
        .edited("prefix: b-, author: me, interval: 5ms")
        .check(&sandbox());
}

#[test]
fn printer() {
    SinkCase::new("printer", "")
        .written_as(|body| format!("{{}} ::: {}", body.escape_ascii()).into_bytes())
        .check(&sandbox());
}
