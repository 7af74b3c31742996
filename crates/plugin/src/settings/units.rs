use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::HELP;

/// A number of bytes, written with its unit: `64MiB`, `1GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

/// A length of time, written with its unit: `500ms`, `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(pub std::time::Duration);

impl Duration {
    pub const fn millis(count: u64) -> Self {
        Self(std::time::Duration::from_millis(count))
    }

    pub const fn secs(count: u64) -> Self {
        Self::millis(count * 1000)
    }
}

/// The units of a quantity, largest first, and the largest value that is taken.
struct Scale {
    noun: &'static str,
    example: &'static str,
    units: &'static [(&'static str, u64)],
    limit: u64,
}

const BYTES: Scale = Scale {
    noun: "size",
    example: "64MiB",
    units: &[
        ("TiB", 1 << 40),
        ("TB", 1_000_000_000_000),
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("KB", 1_000),
        ("B", 1),
    ],
    limit: 1 << 50,
};

const MILLIS: Scale = Scale {
    noun: "duration",
    example: "10s",
    units: &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)],
    limit: 3_650 * 86_400_000,
};

impl Scale {
    fn parse(&self, text: &str) -> Result<u64, String> {
        let Self { noun, example, units, limit } = self;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let factor = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        match (number.trim().parse::<f64>(), factor) {
            (Ok(number), Some(&(_, factor))) if number >= 0.0 => {
                Some((number * factor as f64).round() as u64)
                    .filter(|value| value <= limit)
                    .ok_or_else(|| format!("a {noun} can be at most {}", self.show(*limit)))
            }
            _ => {
                let names: Vec<_> = units.iter().rev().map(|(name, _)| *name).collect();
                let names = names.join(", ");
                Err(format!(
                    "expected a {noun}: a number and its unit{HELP}\
                     write it like `{example}`; the units are {names}"
                ))
            }
        }
    }

    /// The value in the largest unit that loses nothing.
    fn show(&self, value: u64) -> String {
        let exact = |(_, factor): &&(&str, u64)| value.max(1).is_multiple_of(*factor);
        let (name, factor) = self.units.iter().find(exact).unwrap_or(&("", 1));
        format!("{}{name}", value / factor)
    }
}

crate::text_setting!(Size, "size");
crate::text_setting!(Duration, "time-span");

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        BYTES.parse(text).map(Self)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        MILLIS.parse(text).map(Self::millis)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&BYTES.show(self.0))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&MILLIS.show(self.0.as_millis() as u64))
    }
}

// The schema shows defaults by serializing them.
impl Serialize for Size {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_in_any_case_and_shown_exactly() {
        assert_eq!("64 mib".parse(), Ok(Size::mib(64)));
        assert_eq!("1.5GB".parse(), Ok(Size(1_500_000_000)));
        assert_eq!("1.5s".parse(), Ok(Duration::millis(1500)));
        assert_eq!(Size::mib(1024).to_string(), "1GiB");
        assert_eq!(Duration::secs(600).to_string(), "10m");
    }

    #[test]
    fn a_missing_unit_or_an_absurd_number_is_refused() {
        for text in ["64", "MiB", "-1MiB", "1e9B", "99999999999999999999TB", ""] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
