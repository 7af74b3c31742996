//! Watching and checking output files, at little cost to what is measured.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::Result;

/// How long output may stand still before the run counts as failed.
pub const STALL: Duration = Duration::from_secs(60);

/// A fingerprint of some lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub bytes: u64,
    in_order: u64,
    in_any_order: u64,
}

impl Digest {
    /// Adds whole lines.
    pub fn add(&mut self, lines: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            let hash = xxh3_64(&lines[start..end]);
            self.in_order = self.in_order.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(hash);
            self.in_any_order = self.in_any_order.wrapping_add(hash);
            start = end + 1;
        }
        self.bytes += lines.len() as u64;
    }

    /// Checks that the lines that `reader` gives are these.
    pub fn verify(self, reader: impl std::io::Read, ordered: bool) -> Result<()> {
        let mut reader = BufReader::with_capacity(1 << 18, reader);
        let (mut found, mut line) = (Self::default(), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 {
            found.add(&line);
            line.clear();
        }
        if (found.bytes, found.in_any_order) != (self.bytes, self.in_any_order) {
            Err(format!("wrong lines came out: {} bytes for {}", found.bytes, self.bytes).into())
        } else if ordered && found.in_order != self.in_order {
            Err("the lines came out in the wrong order".into())
        } else {
            Ok(())
        }
    }
}

pub fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// Waits until the files hold `bytes` together, looking once a `period`.
pub fn wait_for_bytes(files: &[PathBuf], bytes: u64, period: Duration) -> Result<()> {
    let (mut before, mut grew) = (0, Instant::now());
    loop {
        let now = files.iter().map(|file| size(file)).sum();
        if now >= bytes {
            return Ok(());
        } else if now > before {
            (before, grew) = (now, Instant::now());
        } else if grew.elapsed() > STALL {
            return Err(format!("the output stopped at {now} of {bytes} bytes").into());
        }
        std::thread::sleep(period);
    }
}

/// Writes back what earlier steps left dirty, so that the next one does not pay for it.
pub fn settle_disk() -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(tempfile::env::temp_dir())?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_repeated_changed_and_reordered_lines_are_noticed() {
        let mut digest = Digest::default();
        digest.add(b"a\nb\nc\n");
        assert!(digest.verify(&b"a\nb\nc\n"[..], true).is_ok());
        assert!(digest.verify(&b"b\na\nc\n"[..], true).is_err());
        assert!(digest.verify(&b"b\na\nc\n"[..], false).is_ok());
        for wrong in ["a\nb\n", "a\nb\nb\n", "a\nb\nc\nc\n", "a\nb\ncd"] {
            assert!(digest.verify(wrong.as_bytes(), false).is_err(), "{wrong:?}");
        }
    }
}
