//! Numbered lines, and the check that each came out once.

use std::fmt;
use std::ops::Range;

const DIGITS: usize = 10;
const OPENING: &str = "line ";
const CLOSING: &str = " end";

/// `line 0000000042 end`, with no line end.
pub fn numbered_line(number: u64) -> String {
    format!("{OPENING}{number:0DIGITS$}{CLOSING}")
}

/// The lines with these numbers, each with its line end.
pub fn numbered_lines(numbers: Range<u64>) -> String {
    numbers.map(|number| numbered_line(number) + "\n").collect()
}

/// How many whole lines there are.
pub fn count_lines(output: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', output).count() as u64
}

/// Checks that `output` is these numbered lines, each once and in order.
#[track_caller]
pub fn assert_exactly_once(output: &[u8], expected: Range<u64>) {
    Audit::of(output, expected).assert_exactly_once();
}

/// How some output differs from the numbered lines that were sent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub lost: Vec<u64>,
    /// Once for each further copy.
    pub repeated: Vec<u64>,
    /// Those that first came after a greater number.
    pub reordered: Vec<u64>,
    /// Whole lines whose number was not expected.
    pub unexpected: Vec<u64>,
    /// Lines that are not numbered lines, and a last one with no line end.
    pub torn: Vec<String>,
}

impl Audit {
    /// Dots after a line, as from [`Traffic::width`](crate::Traffic::width), are part of it.
    pub fn of(output: &[u8], expected: Range<u64>) -> Self {
        let (mut numbers, mut torn) = (Vec::new(), Vec::new());
        for line in String::from_utf8_lossy(output).split_inclusive('\n') {
            match number_of(line) {
                Some(number) => numbers.push(number),
                None => torn.push(line.chars().take(200).collect()),
            }
        }
        Self { torn, ..Self::of_numbers(numbers, expected) }
    }

    /// For output in any other form, whose numbers the caller has read.
    pub fn of_numbers(numbers: impl IntoIterator<Item = u64>, expected: Range<u64>) -> Self {
        let mut audit = Self::default();
        let mut seen = vec![false; (expected.end - expected.start) as usize];
        let mut greatest = 0;
        for number in numbers {
            if !expected.contains(&number) {
                audit.unexpected.push(number);
            } else if std::mem::replace(&mut seen[(number - expected.start) as usize], true) {
                audit.repeated.push(number);
            } else if number < greatest {
                audit.reordered.push(number);
            } else {
                greatest = number;
            }
        }
        audit.lost = expected.zip(seen).filter(|(_, seen)| !seen).map(|(it, _)| it).collect();
        audit
    }

    /// Forgives the order, as for several files or senders together.
    pub fn in_any_order(self) -> Self {
        Self { reordered: Vec::new(), ..self }
    }

    /// Forgives lines beyond those expected, as when more were sent than confirmed.
    pub fn ignoring_unexpected(self) -> Self {
        Self { unexpected: Vec::new(), ..self }
    }

    #[track_caller]
    pub fn assert_exactly_once(self) {
        assert!(self == Self::default(), "the output is not what was sent:{self}");
    }

    /// Returns how many were repeated.
    #[track_caller]
    pub fn assert_at_least_once(mut self) -> u64 {
        let repeated = std::mem::take(&mut self.repeated);
        self.assert_exactly_once();
        repeated.len() as u64
    }
}

fn number_of(line: &str) -> Option<u64> {
    let line = line.strip_suffix('\n')?.trim_end_matches('.');
    let digits = line.strip_prefix(OPENING)?.strip_suffix(CLOSING)?;
    digits.parse().ok().filter(|_| digits.len() == DIGITS)
}

impl fmt::Display for Audit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { lost, repeated, reordered, unexpected, torn } = self;
        let lists = [lost, repeated, reordered, unexpected];
        for (name, numbers) in ["lost", "repeated", "reordered", "unexpected"].iter().zip(lists) {
            let runs = numbers.chunk_by(|a, b| a + 1 == *b).take(10);
            let runs: Vec<_> = runs.map(|run| run[0]..=run[run.len() - 1]).collect();
            write!(out, "\n  {} {name} {runs:?}", numbers.len())?;
        }
        write!(out, "\n  {} torn {:?}", torn.len(), &torn[..torn.len().min(5)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_found() {
        assert_exactly_once(numbered_lines(5..50).as_bytes(), 5..50);
        let whole = [0, 2, 1, 2, 9].map(|number| numbered_line(number) + "\n").concat();
        let output = whole + "line 00\n" + &numbered_line(3);
        let expected = Audit {
            lost: vec![3, 4],
            repeated: vec![2],
            reordered: vec![1],
            unexpected: vec![9],
            torn: vec!["line 00\n".into(), numbered_line(3)],
        };
        assert_eq!(Audit::of(output.as_bytes(), 0..5), expected);
    }
}
