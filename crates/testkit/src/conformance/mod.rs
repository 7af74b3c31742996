//! What every source and sink must do, whoever wrote it.
//!
//! A case takes one plugin, in a real runner, through numbered events, binary and large bodies,
//! an edit beside it and an edit of it, a pause, a stop and start, and `kill -9`. It then checks
//! every byte that arrived, and the ledger.

mod sink;
mod source;

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

pub use sink::SinkCase;
pub use source::SourceCase;

use crate::{OrPanic, Sandbox, connect, numbered_line};

pub type Body = Vec<u8>;

/// How long a paused component is watched, to see that nothing gets past it.
const WATCH_PAUSE: Duration = Duration::from_millis(200);

/// Hands out bodies that are all different, and remembers them.
#[derive(Default)]
struct Script(Vec<Body>);

impl Script {
    fn numbered(&mut self, count: usize) -> &[Body] {
        self.with_endings(std::iter::repeat_n(Vec::new(), count))
    }

    /// Text in another script, a body just under 1 MiB, and every byte but the line end. That
    /// comes late, since a file source may turn down a file that begins as a binary one.
    fn awkward(&mut self) -> &[Body] {
        let binary = (0..=u8::MAX).filter(|&byte| byte != b'\n').collect();
        self.with_endings([" 日志 \u{1f980}".into(), b".".repeat(1_000_000), binary, Vec::new()])
    }

    fn with_endings(&mut self, endings: impl IntoIterator<Item = Body>) -> &[Body] {
        let first = self.0.len();
        let numbered = (first as u64..).zip(endings);
        self.0.extend(numbered.map(|(number, end)| [numbered_line(number).into(), end].concat()));
        &self.0[first..]
    }
}

/// The bodies, each with a line end.
pub fn as_lines(bodies: &[Body]) -> Vec<u8> {
    bodies.iter().flat_map(|body| [body.as_slice(), b"\n"]).collect::<Vec<_>>().concat()
}

/// Sends the bodies as lines over a connection of their own.
#[track_caller]
pub fn send_lines(address: SocketAddr, bodies: &[Body]) {
    connect(address).write_all(&as_lines(bodies)).or_panic("send lines");
}

/// The whole lines of the files in `out/` that are not hidden, in the order of their names.
fn lines_in_out(sandbox: &Sandbox) -> Vec<Body> {
    let mut files = sandbox.files("out");
    files.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] != b'.'));
    let lines = |content: Vec<u8>| -> Vec<Body> {
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        lines.filter_map(|line| Some(line.strip_suffix(b"\n")?.to_vec())).collect()
    };
    files.iter().flat_map(|path| lines(sandbox.read(path))).collect()
}

/// Checks that the schema has the plugin, and that `validate` tells good settings from bad.
/// `pipeline` makes a file from the plugin's settings. The good one is left in place.
#[track_caller]
fn check_settings(
    sandbox: &Sandbox,
    kind: &str,
    settings: &str,
    pipeline: impl Fn(&str) -> String,
) {
    sandbox.flowctl(&["schema"]).assert_success().assert_says(&format!("\"{kind}\""));
    sandbox.save("p.yaml", &pipeline(&format!("no_such_setting: 1, {settings}")));
    sandbox.flowctl(&["validate"]).assert_code(1).assert_says("no_such_setting");
    sandbox.save("p.yaml", &pipeline(settings));
    sandbox.flowctl(&["validate"]).assert_success();
    assert!(sandbox.files("out").is_empty(), "`validate` must have no side effect");
}

#[track_caller]
fn assert_same(found: &[Body], expected: &[Body], after: &str) {
    let Some(at) =
        (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at))
    else {
        return;
    };
    let show = |bodies: &[Body]| match bodies.get(at) {
        Some(body) => format!("{:.120} ({} bytes)", body.escape_ascii().to_string(), body.len()),
        None => "nothing".to_owned(),
    };
    panic!("after {after}, event {at} is {}, and should be {}", show(found), show(expected));
}
