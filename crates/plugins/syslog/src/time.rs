//! Reads the two kinds of time. The calendar is consulted only when the minute changes.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const MONTHS: [&[u8; 3]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];
/// A time without a year is the latest one that is no further ahead than this.
const MOST_AHEAD: SignedDuration = SignedDuration::from_hours(31 * 24);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Minute {
    year: Option<i16>,
    month: i8,
    day: i8,
    hour: i8,
    minute: i8,
    offset_minutes: Option<i16>,
}

/// Each reader returns Unix milliseconds, and what follows the time.
pub struct Clock<'a> {
    zone: &'a TimeZone,
    now: Timestamp,
    last: Option<(Minute, i64)>,
}

impl<'a> Clock<'a> {
    pub fn new(zone: &'a TimeZone, now: Timestamp) -> Self {
        Self { zone, now, last: None }
    }

    /// `Oct 11 22:14:15`, whose day may be `01`, ` 1` or `1`.
    #[inline]
    pub fn rfc3164<'t>(&mut self, text: &'t [u8]) -> Option<(i64, &'t [u8])> {
        let (name, rest) = text.split_first_chunk()?;
        let month = MONTHS.iter().position(|&month| month == name)? as i8 + 1;
        let (day, rest) = match rest {
            [b' ', b' ', day, b' ', rest @ ..] | [b' ', day, b' ', rest @ ..] => {
                (pair(b'0', *day)?, rest)
            }
            [b' ', tens, ones, b' ', rest @ ..] => (pair(*tens, *ones)?, rest),
            _ => return None,
        };
        let (hour, minute, millis, rest) = time_of_day(rest)?;
        let minute = Minute { year: None, month, day, hour, minute, offset_minutes: None };
        Some((self.start_of(minute)? + millis, rest))
    }

    /// `2003-10-11T22:14:15.003Z`. Some senders leave the offset out.
    #[inline]
    pub fn rfc3339<'t>(&mut self, text: &'t [u8]) -> Option<(i64, &'t [u8])> {
        let (&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, b'T'], rest) =
            text.split_first_chunk()?
        else {
            return None;
        };
        let (hour, minute, millis, rest) = time_of_day(rest)?;
        let (offset_minutes, rest) = match *rest {
            [b'Z', ref rest @ ..] => (Some(0), rest),
            [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2, ref rest @ ..] => {
                let minutes = i16::from(pair(h1, h2)?) * 60 + i16::from(pair(m1, m2)?);
                (Some(if sign == b'-' { -minutes } else { minutes }), rest)
            }
            _ => (None, rest),
        };
        let year = Some(number(&[y1, y2, y3, y4])? as i16);
        let (month, day) = (pair(m1, m2)?, pair(d1, d2)?);
        let minute = Minute { year, month, day, hour, minute, offset_minutes };
        Some((self.start_of(minute)? + millis, rest))
    }

    #[inline]
    fn start_of(&mut self, minute: Minute) -> Option<i64> {
        if self.last.is_none_or(|(last, _)| last != minute) {
            self.last = Some((minute, self.look_up(minute)?.as_millisecond()));
        }
        self.last.map(|(_, millis)| millis)
    }

    fn look_up(&self, it: Minute) -> Option<Timestamp> {
        let in_year = |year| {
            let local = DateTime::new(year, it.month, it.day, it.hour, it.minute, 0, 0).ok()?;
            match it.offset_minutes.map(i32::from) {
                Some(minutes) => Offset::from_seconds(minutes * 60).ok()?.to_timestamp(local).ok(),
                None => self.zone.to_timestamp(local).ok(),
            }
        };
        if let Some(year) = it.year {
            return in_year(year);
        }
        let this_year = self.zone.to_datetime(self.now).year();
        let mut candidates = [1, 0, -1].into_iter().filter_map(|step| in_year(this_year + step));
        candidates.find(|&time| time.duration_since(self.now) <= MOST_AHEAD)
    }
}

/// The hour, the minute, and the milliseconds into that minute.
#[inline]
fn time_of_day(text: &[u8]) -> Option<(i8, i8, i64, &[u8])> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], mut rest) = text.split_first_chunk()? else {
        return None;
    };
    // A leap second counts as the second before it.
    let second = pair(s1, s2).filter(|&second| second <= 60)?.min(59);
    let mut millis = i64::from(second) * 1000;
    if let [b'.', fraction @ ..] = rest {
        let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let places = fraction[..digits].iter().zip([100, 10, 1]);
        millis += places.map(|(digit, worth)| i64::from(digit - b'0') * worth).sum::<i64>();
        rest = &fraction[digits..];
    }
    Some((pair(h1, h2)?, pair(m1, m2)?, millis, rest))
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<i8> {
    number(&[tens, ones]).map(|value| value as i8)
}

/// The value of up to four digits.
#[inline]
pub fn number(digits: &[u8]) -> Option<u16> {
    let add =
        |sum: u16, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u16::from(digit - b'0'));
    digits.iter().try_fold(0, add)
}
