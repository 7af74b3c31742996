use std::str::FromStr;
use std::sync::Arc;

use flowctl_event::{Batch, ColumnBuilder};
use flowctl_plugin::settings::{HELP, TimeZone};
use flowctl_plugin::{
    BuildContext, Intercepted, Interceptor, OnInvalid, Plugin, Rejection, SettingError,
};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp, tz};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, KeepExisting, Texts};

/// How far ahead of its arrival a time with no year may lie, before it counts as last year's.
const YEARLESS_LEAD: SignedDuration = SignedDuration::from_hours(31 * 24);

/// Reads a time from a header, and sets `timestamp` to it in Unix milliseconds.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParseTime {
    /// The header to read. Left out, the whole body is read.
    header: Option<Header>,
    /// `unix_seconds`, `unix_millis`, `rfc3339`, or a strftime pattern such as
    /// `%d/%b/%Y:%H:%M:%S %z`.
    format: Format,
    /// The time zone of times that do not give their offset.
    #[serde(default)]
    time_zone: TimeZone,
    /// The header to set.
    #[serde(default = "Header::timestamp")]
    target: Header,
    /// What becomes of an event whose time is missing or cannot be read.
    #[serde(default)]
    on_invalid: OnInvalid,
    /// Passes an event that already has the `target` header unchanged.
    #[serde(default)]
    keep_existing: KeepExisting,
}

enum Format {
    /// A decimal count of units that are this many digits coarser than a millisecond.
    Unix(usize),
    Rfc3339,
    Pattern(String),
}

flowctl_plugin::text_setting!(Format, "time-format");

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |cause: &dyn std::fmt::Display| {
            format!(
                "{cause}{HELP}write `unix_seconds`, `unix_millis`, `rfc3339`, or a strftime \
                 pattern such as `%Y-%m-%d %H:%M:%S`"
            )
        };
        match text.to_ascii_lowercase().as_str() {
            "unix_seconds" => Ok(Self::Unix(3)),
            "unix_millis" | "unix_milliseconds" => Ok(Self::Unix(0)),
            "rfc3339" => Ok(Self::Rfc3339),
            _ if !text.contains('%') => Err(refuse(&"unknown time format")),
            _ => {
                // A pattern that cannot read what it writes would reject every event.
                let (sample, zone) = (Timestamp::UNIX_EPOCH, tz::TimeZone::UTC);
                strtime::format(text, &sample.to_zoned_datetime(zone.clone()))
                    .and_then(|written| read_pattern(text, &written, &zone, sample))
                    .map(|_| Self::Pattern(text.to_owned()))
                    .map_err(|error| {
                        refuse(&format_args!("the pattern cannot read a time: {error}"))
                    })
            }
        }
    }
}

impl Plugin for ParseTime {
    const TYPE: &'static str = "parse_time";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        Ok(Arc::new(self))
    }
}

impl Interceptor for ParseTime {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let texts = Texts::of(input, self.header.as_ref());
        let targets = Texts::of(input, Some(&self.target));
        let received = Timestamp::from_millisecond(input.received_millis()).unwrap_or_default();
        let zone = self.time_zone.rules();
        let mut times = ColumnBuilder::with_capacity(input.len());
        let mut digits = itoa::Buffer::new();
        let mut invalid = Vec::new();
        // Neighbouring events mostly share their time.
        let mut last = (None, self.read(None, &zone, received));
        for row in 0..input.len() {
            if self.keep_existing.0 && targets.get(row).is_some() {
                times.push(None);
                continue;
            }
            let text = texts.get(row);
            if text != last.0 {
                last = (text, self.read(text, &zone, received));
            }
            times.push(last.1.as_ref().ok().map(|&millis| digits.format(millis).as_bytes()));
            if let Err(reason) = &last.1 {
                invalid.push(Rejection::new(row, reason.clone()));
            }
        }
        let batch = self.keep_existing.set_all(input, [(&self.target, times.finish())]);
        self.on_invalid.settle(batch, invalid)
    }
}

impl ParseTime {
    fn read(
        &self,
        text: Option<&[u8]>,
        zone: &tz::TimeZone,
        received: Timestamp,
    ) -> Result<i64, Arc<str>> {
        let refuse = |cause: &str| match &self.header {
            Some(Header(name)) => format!("no time in header `{name}`: {cause:.200}").into(),
            None => format!("no time in the body: {cause:.200}").into(),
        };
        let text = String::from_utf8_lossy(text.ok_or_else(|| refuse("it is missing"))?);
        let time = match &self.format {
            Format::Unix(digits) => {
                let millis = read_decimal(text.trim(), *digits);
                Timestamp::from_millisecond(millis.ok_or_else(|| refuse("expected a Unix time"))?)
            }
            Format::Rfc3339 => read_rfc3339(text.trim(), zone),
            Format::Pattern(pattern) => read_pattern(pattern, text.trim(), zone, received),
        };
        time.map(|time| time.as_millisecond()).map_err(|error| refuse(&error.to_string()))
    }
}

/// A decimal number times ten to the `digits`, cut short exactly: 23:59:59.9999 stays in its day.
fn read_decimal(text: &str, digits: usize) -> Option<i64> {
    let scale = 10i64.pow(digits as u32);
    if text.contains(['e', 'E']) {
        let scaled = text.parse::<f64>().ok()? * scale as f64;
        return Some(((scaled * 1e3).round() / 1e3) as i64);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = fraction.bytes().chain(std::iter::repeat(b'0')).take(digits);
    let fraction = fraction.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let fraction = if whole.starts_with('-') { -fraction } else { fraction };
    whole.parse::<i64>().ok()?.checked_mul(scale)?.checked_add(fraction)
}

fn read_rfc3339(text: &str, zone: &tz::TimeZone) -> Result<Timestamp, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(local),
        None => zone.to_timestamp(local),
    }
}

fn read_pattern(
    pattern: &str,
    text: &str,
    zone: &tz::TimeZone,
    received: Timestamp,
) -> Result<Timestamp, jiff::Error> {
    let resolve = |time: &BrokenDownTime| {
        if time.timestamp().is_some() || time.offset().is_some() {
            time.to_timestamp()
        } else if time.iana_time_zone().is_some() {
            Ok(time.to_zoned_datetime()?.timestamp())
        } else {
            zone.to_timestamp(time.to_datetime()?)
        }
    };
    let mut time = strtime::parse(pattern.trim(), text.trim())?;
    if time.year().is_some() || time.iso_week_year().is_some() || time.timestamp().is_some() {
        return resolve(&time);
    }
    // Syslog's times have no year. A December line read in January is last year's.
    let latest = received.checked_add(YEARLESS_LEAD)?;
    let year = zone.to_datetime(latest).year();
    time.set_year(Some(year))?;
    if let Some(found) = resolve(&time).ok().filter(|&found| found <= latest) {
        return Ok(found);
    }
    time.set_year(Some(year - 1))?;
    resolve(&time)
}
