use std::str::FromStr;

use jiff::fmt::temporal::DateTimeParser;
use serde::{Serialize, Serializer};

use super::HELP;

/// A time zone: `UTC`, a name such as `Asia/Shanghai`, an offset such as `+08:00`, or `local`.
/// Names work on machines without a time zone database too.
#[derive(Clone, Debug)]
pub struct TimeZone {
    name: String,
    rules: jiff::tz::TimeZone,
}

impl TimeZone {
    pub fn rules(&self) -> jiff::tz::TimeZone {
        self.rules.clone()
    }
}

crate::text_setting!(TimeZone, "time-zone");

impl Default for TimeZone {
    fn default() -> Self {
        Self { name: "UTC".into(), rules: jiff::tz::TimeZone::UTC }
    }
}

impl FromStr for TimeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let rules = if text.eq_ignore_ascii_case("local") {
            jiff::tz::TimeZone::system()
        } else {
            // Text such as `GMT+8` parses as a POSIX rule, which lies west of Greenwich, while
            // Java and most people mean east. It is refused, as is any other POSIX rule.
            let zone = DateTimeParser::new().parse_time_zone(text).ok();
            zone.filter(|zone| zone.iana_name().is_some() || text.starts_with(['+', '-'])).ok_or(
                format!(
                    "unknown time zone{HELP}write `UTC`, a name such as `Asia/Shanghai`, an \
                     offset such as `'+08:00'`, or `local`"
                ),
            )?
        };
        Ok(Self { name: rules.iana_name().unwrap_or(text).to_owned(), rules })
    }
}

impl Serialize for TimeZone {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_offsets_are_read_and_ambiguous_rules_refused() {
        let hours = |text: &str| {
            let zone = text.parse::<TimeZone>().ok()?;
            Some(zone.rules().to_offset(jiff::Timestamp::UNIX_EPOCH).seconds() / 3_600)
        };
        assert_eq!(["utc", "asia/shanghai", "+08:00", "-0500"].map(hours), [0, 8, 8, -5].map(Some));
        assert_eq!(["GMT+8", "UTC+8", "Mars/Olympus", ""].map(hours), [None; 4]);
    }
}
