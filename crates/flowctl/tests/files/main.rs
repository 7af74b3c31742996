//! The file and file_roll sinks, through the binary.
#![allow(clippy::unwrap_used, reason = "helpers fail a test as its body does")]

mod append;
mod failures;
mod kills;
mod rolling;
mod templates;

use std::io::Read;
use std::path::{Path, PathBuf};

use flowctl_testkit::{Runner, Sandbox};

/// Saves a pipeline `p` that tails `in/log` into the sink `out`. A line that begins with
/// `name=...` or `timestamp=...` gets that header.
fn save_pipeline(sandbox: &Sandbox, sink: &str) {
    sandbox.save(
        "p.yaml",
        &format!(
            "
            sources:
              in:
                type: taildir
                paths: [../in/log]
                channels: [queue]
                interceptors:
                  - {{type: regex_extractor, regex: '^name=(?<name>[^ ]*)'}}
                  - {{type: regex_extractor, regex: '^timestamp=(?<timestamp>[^ ]*)'}}
            channels:
              queue: {{}}
            sinks:
              out: {{channel: queue, {sink}}}
            "
        ),
    );
}

/// Runs `input` through [`save_pipeline`], stops, and returns how many dead letters it made.
fn deliver(sandbox: &Sandbox, sink: &str, input: impl AsRef<[u8]>) -> u64 {
    save_pipeline(sandbox, sink);
    sandbox.write("in/log", &input);
    let runner = sandbox.start();
    wait_for_intake(&runner, flowctl_testkit::count_lines(input.as_ref()));
    runner.finish().pipeline("p")["dead_letters"]["queued"].as_u64().unwrap()
}

fn wait_for_intake(runner: &Runner, events: u64) {
    runner.wait_for_status("the input to be in the channel", |status| {
        status.channel("p/queue")["entered"] == events
    });
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().unwrap().as_encoded_bytes().starts_with(b".")
}

fn published(sandbox: &Sandbox, folder: &str) -> Vec<PathBuf> {
    sandbox.files(folder).into_iter().filter(|path| !is_hidden(path)).collect()
}

/// The content of all files under a folder, uncompressed and in order. None may be hidden.
fn unpack_all(sandbox: &Sandbox, folder: &str) -> Vec<u8> {
    let mut content = Vec::new();
    for path in sandbox.files(folder) {
        assert!(!is_hidden(&path), "{} was left behind", path.display());
        let packed = sandbox.read(&path);
        let mut reader: Box<dyn Read> = match path.extension().and_then(|it| it.to_str()) {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(&packed[..])),
            Some("zst") => Box::new(zstd::Decoder::new(&packed[..]).unwrap()),
            _ => Box::new(&packed[..]),
        };
        reader.read_to_end(&mut content).unwrap();
    }
    content
}

/// The paths of the files under `out/`, without that.
fn names(sandbox: &Sandbox) -> Vec<String> {
    let name =
        |path: &PathBuf| path.strip_prefix(sandbox.path("out")).unwrap().display().to_string();
    sandbox.files("out").iter().map(name).collect()
}
