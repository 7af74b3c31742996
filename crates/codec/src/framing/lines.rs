//! Finds lines in raw bytes, before they are decoded.
//!
//! That is sound because in every supported encoding but UTF-16 the byte of LF is never part of
//! another character, and in UTF-16 a character's alignment tells it apart.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use memchr::Memchr;

use super::decode;

/// How an encoding writes the characters that end a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Byte,
    LittleEndian,
    BigEndian,
}

impl Unit {
    pub fn of(encoding: &'static Encoding) -> Self {
        if encoding == UTF_16LE {
            Self::LittleEndian
        } else if encoding == UTF_16BE {
            Self::BigEndian
        } else {
            Self::Byte
        }
    }

    #[inline]
    pub fn width(self) -> usize {
        if self == Self::Byte { 1 } else { 2 }
    }

    /// Whether the ASCII `character` is written at `index`.
    #[inline]
    pub fn is_at(self, input: &[u8], index: usize, character: u8) -> bool {
        match self {
            Self::Byte => input[index] == character,
            Self::LittleEndian => input[index..].starts_with(&[character, 0]),
            Self::BigEndian => input[index..].starts_with(&[0, character]),
        }
    }
}

/// A line, or a piece of an overlong one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub start: usize,
    /// Where the text ends, before any CR and LF.
    pub end: usize,
    /// Where the following line starts.
    pub next: usize,
    /// The line was too long, and goes on at `next`.
    pub is_cut: bool,
}

/// The complete lines of a buffer.
pub(super) struct Lines<'a> {
    input: &'a [u8],
    encoding: &'static Encoding,
    unit: Unit,
    max_size: usize,
    /// Text without a newline after it is a line too.
    at_end: bool,
    start: usize,
    /// The bytes of LF from `searched` on.
    candidates: Memchr<'a>,
    searched: usize,
    /// The newline that ends the line at `start`, if it was found already.
    newline: Option<usize>,
}

impl<'a> Lines<'a> {
    /// The first line begins at `start` and is known to have no newline before `searched`.
    pub fn new(
        input: &'a [u8],
        (start, searched): (usize, usize),
        encoding: &'static Encoding,
        max_size: usize,
        at_end: bool,
    ) -> Self {
        let candidates = memchr::memchr_iter(b'\n', &input[searched..]);
        let unit = Unit::of(encoding);
        Self { input, encoding, unit, max_size, at_end, start, candidates, searched, newline: None }
    }

    #[inline]
    fn find_newline(&mut self) -> Option<usize> {
        let Self { input, unit, searched, .. } = *self;
        if unit == Unit::Byte {
            return self.candidates.next().map(|found| searched + found);
        }
        let mut units = self.candidates.by_ref().map(|found| (searched + found) & !1);
        units.find(|&index| unit.is_at(input, index, b'\n'))
    }

    #[cold]
    fn cut(&mut self) -> Line {
        let (start, longest) = (self.start, self.max_size - self.max_size % self.unit.width());
        self.start += decode::whole_characters(self.encoding, &self.input[start..start + longest]);
        Line { start, end: self.start, next: self.start, is_cut: true }
    }
}

impl Iterator for Lines<'_> {
    type Item = Line;

    #[inline(always)]
    fn next(&mut self) -> Option<Line> {
        let (start, len, width) = (self.start, self.input.len(), self.unit.width());
        let newline = self.newline.take().or_else(|| self.find_newline());
        let (end, next) = match newline {
            Some(at) if at > start && self.unit.is_at(self.input, at - width, b'\r') => {
                (at - width, at + width)
            }
            Some(at) => (at, at + width),
            None if self.at_end && start < len => (len, len),
            // The last bytes may be a CR and part of an LF, which do not count towards the limit.
            None if len - start >= self.max_size + 2 * width => (len, len),
            None => return None,
        };
        if end - start > self.max_size {
            self.newline = newline;
            return Some(self.cut());
        }
        self.start = next;
        Some(Line { start, end, next, is_cut: false })
    }
}
