//! The time escapes, and rounding.

use std::io::Write;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::TemplateError;

/// Flume's letters, and the same in `strftime`. `%t` has no equivalent there.
const FIELDS: [(u8, &str); 23] = [
    (b'Y', "%Y"),
    (b'y', "%y"),
    (b'm', "%m"),
    (b'n', "%-m"),
    (b'd', "%d"),
    (b'e', "%-d"),
    (b'j', "%j"),
    (b'a', "%a"),
    (b'A', "%A"),
    (b'b', "%b"),
    (b'B', "%B"),
    (b'D', "%m/%d/%y"),
    (b'c', "%a %b %-d %H:%M:%S %Y"),
    (b'H', "%H"),
    (b'k', "%-H"),
    (b'I', "%I"),
    (b'l', "%-I"),
    (b'M', "%M"),
    (b'S', "%S"),
    (b'p', "%p"),
    (b'z', "%z"),
    (b's', "%s"),
    (b't', ""),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Field(&'static (u8, &'static str));

impl Field {
    pub fn new(letter: u8) -> Option<Self> {
        FIELDS.iter().find(|(known, _)| *known == letter).map(Self)
    }

    pub fn letter(self) -> u8 {
        self.0.0
    }

    pub fn resolution_millis(self) -> i64 {
        match self.letter() {
            b't' => 1,
            b'S' | b's' | b'c' => 1_000,
            // Zones differ from UTC by whole minutes.
            _ => 60_000,
        }
    }

    /// `rounded` is the time after rounding, which `%t` ignores.
    pub fn render(self, exact: Timestamp, rounded: &ZonedDateTime, out: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        let _ = match self.letter() {
            b't' => write!(out, "{}", exact.as_millisecond()),
            _ => write!(out, "{}", rounded.strftime(self.0.1)),
        };
    }
}

/// Reads the value of a `timestamp` header: Unix milliseconds, from 1970 to 9999.
#[inline]
pub(super) fn parse_millis(value: &[u8]) -> Option<i64> {
    let digits = Some(value.trim_ascii()).filter(|digits| (1..=15).contains(&digits.len()))?;
    digits.iter().try_fold(0, |sum, digit| {
        digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'))
    })
}

/// Lowers a time to a multiple of a step, counted from the start of its minute, hour or day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    step_seconds: i64,
    within_seconds: i64,
}

impl Rounding {
    pub fn new(step: Duration) -> Result<Self, TemplateError> {
        let step_seconds = step.as_secs() as i64;
        let fits = |&(unit, within): &(i64, i64)| {
            step.subsec_nanos() == 0
                && step_seconds % unit == 0
                && (unit..=within).contains(&step_seconds)
        };
        match [(1, 60), (60, 3_600), (3_600, 86_400)].into_iter().find(fits) {
            Some((_, within_seconds)) => Ok(Self { step_seconds, within_seconds }),
            None => Err(TemplateError {
                message: "times cannot be rounded to this step".into(),
                help: "write 1 to 60 whole seconds or minutes, or 1 to 24 whole hours, such as `10m`",
            }),
        }
    }

    pub(super) fn apply(self, time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
        let (offset, local) = (zone.to_offset(time), zone.to_datetime(time));
        let into_day = local.time().duration_since(jiff::civil::Time::midnight());
        let excess = into_day.as_secs() % self.within_seconds % self.step_seconds;
        let lowered =
            local.checked_sub(SignedDuration::new(excess, into_day.subsec_nanos())).ok()?;
        // When clocks go back, an hour occurs twice: stay in the event's own.
        let in_same_offset = offset.to_timestamp(lowered).ok()?.to_zoned_datetime(zone.clone());
        if in_same_offset.offset() == offset {
            return Some(in_same_offset);
        }
        lowered.to_zoned_datetime(zone.clone()).ok()
    }
}
