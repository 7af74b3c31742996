//! Copies what a child says into the runner's log.

use std::time::{Duration, Instant};

use flowctl_codec::Printable;
use flowctl_plugin::Reporter;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const MAX_LINE_BYTES: u64 = 4096;
const LINES_PER_SECOND: u32 = 100;

/// Logs `stream` to its end, and returns the last line.
pub async fn relay(stream: impl AsyncRead + Unpin, reporter: Reporter) -> Option<String> {
    let mut stream = BufReader::new(stream);
    let (mut line, mut last) = (Vec::new(), Vec::new());
    let (mut second, mut logged) = (Instant::now(), 0);
    while read_line(&mut stream, &mut line).await.unwrap_or(false) {
        if line.is_empty() {
            continue;
        }
        if second.elapsed() >= Duration::from_secs(1) {
            (second, logged) = (Instant::now(), 0);
        }
        if logged < LINES_PER_SECOND {
            logged += 1;
            reporter.info(show(&line, &reporter));
        } else {
            reporter.count("log_lines_suppressed", 1);
        }
        std::mem::swap(&mut line, &mut last);
    }
    (!last.is_empty()).then(|| show(&last, &reporter))
}

/// Replaces `line` with the start of the next one, trimmed. False at the end of the stream.
pub async fn read_line(
    stream: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
) -> std::io::Result<bool> {
    line.clear();
    let found = stream.take(MAX_LINE_BYTES).read_until(b'\n', line).await? > 0;
    let mut excess = Vec::new();
    while found && !line.ends_with(b"\n") && !excess.ends_with(b"\n") {
        excess.clear();
        if stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut excess).await? == 0 {
            break;
        }
    }
    line.truncate(line.trim_ascii_end().len());
    Ok(found)
}

/// Secrets go first, since escaping could disguise one.
pub fn show(line: &[u8], reporter: &Reporter) -> String {
    Printable(reporter.redact(&String::from_utf8_lossy(line)).as_bytes()).to_string()
}
