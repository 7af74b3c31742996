//! Knows a log again by its content.

use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::content::HEAD;
use crate::file::{read_at, trim_zeros};

/// How many bytes before the furthest line end are sampled.
pub const TAIL: usize = 512;

/// Hashes of the first bytes of a log and of the last that were seen.
///
/// The head grows with a small file. The tail tells apart files with one banner, and a file that
/// was truncated and has grown back. Both stop at the end of a line where they can, since a writer
/// may take back an unfinished one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The hash of the first line, once that is complete.
    pub opening: Option<u64>,
    head: Sample,
    tail: Sample,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    start: u64,
    len: u16,
    hash: u64,
}

impl Sample {
    fn new(start: u64, bytes: &[u8]) -> Self {
        Self { start, len: bytes.len() as u16, hash: xxh3_64(bytes) }
    }

    fn end(self) -> u64 {
        self.start + u64::from(self.len)
    }

    /// Whether `window`, which lies at `start`, has these bytes in their place.
    fn is_in(self, start: u64, window: &[u8]) -> bool {
        let bytes =
            || window.get(self.start.checked_sub(start)? as usize..)?.get(..self.len.into());
        self.len == 0 || bytes().is_some_and(|bytes| xxh3_64(bytes) == self.hash)
    }
}

/// How a file's content compares with a log's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Different,
    /// The file ends before all that was seen of the log, and agrees as far as can be told.
    Prefix,
    Whole,
}

impl Fingerprint {
    pub fn of_head(head: &[u8]) -> Self {
        let mut print = Self::default();
        print.observe(0, head);
        print
    }

    pub fn is_blank(&self) -> bool {
        self.head.len == 0 && self.tail.len == 0
    }

    /// Where the furthest sample ends.
    pub fn end(&self) -> u64 {
        self.head.end().max(self.tail.end())
    }

    /// Takes in more of the log: `window` lies at `start`.
    pub fn observe(&mut self, start: u64, window: &[u8]) {
        let whole_lines = |bytes| memchr::memrchr(b'\n', bytes).map(|last| last + 1);
        if start == 0 && window.len() > self.head.len.into() {
            let head = trim_zeros(&window[..window.len().min(HEAD)]);
            let first_line = memchr::memchr(b'\n', head).or((window.len() >= HEAD).then_some(HEAD));
            self.opening = first_line.map(|len| xxh3_64(&head[..len.min(head.len())]));
            self.head = Sample::new(0, &head[..whole_lines(head).unwrap_or(head.len())]);
        }
        if let Some(end) = whole_lines(window).filter(|&end| start + end as u64 > self.end()) {
            let from = end.saturating_sub(TAIL);
            self.tail = Sample::new(start + from as u64, &window[from..end]);
        }
    }

    pub fn has_head(&self, head: &[u8]) -> bool {
        self.head.is_in(0, head)
    }

    /// Where the bytes that [`Self::has_tail`] needs start, and how many they are.
    pub fn tail_range(&self) -> (u64, usize) {
        (self.tail.start, self.tail.len.into())
    }

    pub fn has_tail(&self, start: u64, window: &[u8]) -> bool {
        self.tail.is_in(start, window)
    }

    /// Whether a file that starts with `head` may hold this log, or the first part of it.
    pub fn may_start_with(&self, head: &[u8]) -> bool {
        let is_short = head.len() < self.head.len.into() && self.opening.is_some();
        self.has_head(head) || (is_short && self.opening == Self::of_head(head).opening)
    }

    /// Compares with a plain file that starts with `head`.
    pub fn compare(&self, file: &File, head: &[u8]) -> io::Result<Likeness> {
        if !self.may_start_with(head) {
            return Ok(Likeness::Different);
        }
        let tail = read_at(file, self.tail.start, self.tail.len.into())?;
        Ok(if !self.has_head(head) || tail.len() < self.tail.len.into() {
            Likeness::Prefix
        } else if self.has_tail(self.tail.start, &tail) {
            Likeness::Whole
        } else {
            Likeness::Different
        })
    }
}

/// The fingerprint of a plain file's first `len` bytes.
pub fn sample(file: &File, head: &[u8], len: u64) -> io::Result<Fingerprint> {
    let mut print = Fingerprint::of_head(head);
    let start = len.saturating_sub(16 * TAIL as u64);
    print.observe(start, &read_at(file, start, (len - start) as usize)?);
    Ok(print)
}
