//! Events in JSON: Flume's array, and lines.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flowctl_plugin::event::{Batch, BatchBuilder};
use hyper::StatusCode;
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::reply::Refusal;

/// A batch has a place for every header name in every event, so both are bounded.
const MAX_HEADER_NAMES: usize = 256;
const MAX_HEADER_PLACES: usize = 2 << 20;

pub fn array(text: &str) -> Result<Batch, Refusal> {
    let mut elements = Elements::default();
    let mut parser = serde_json::Deserializer::from_str(text);
    match parser.deserialize_seq(&mut elements).and_then(|()| parser.end()) {
        Ok(()) => Ok(elements.events.finish()),
        Err(error) => Err(elements.refusal.unwrap_or_else(|| {
            // The parser's message for a value of the wrong type would quote that value.
            let (line, column) = (error.line(), error.column());
            Refusal::bad(match error.is_data() {
                true => format!(
                    "expected an array of objects with `headers` and `body`, at line {line} \
                     column {column}; the source's `format` can take other bodies"
                ),
                false => format!("the body is not JSON: {error}"),
            })
        })),
    }
}

pub fn lines(text: &str) -> Result<Batch, Refusal> {
    let mut events = BatchBuilder::default();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        match serde_json::from_str::<Envelope>(line) {
            Ok(envelope) if envelope.is_exact() => envelope.add_to(&mut events)?,
            Ok(_) => _ = events.push(line.as_bytes()),
            Err(_) => {
                serde_json::from_str::<IgnoredAny>(line).map_err(|error| {
                    Refusal::bad(format!("line {number} is not JSON at column {}", error.column()))
                })?;
                events.push(line.as_bytes());
            }
        }
        check_size(&events)?;
    }
    Ok(events.finish())
}

fn check_size(events: &BatchBuilder) -> Result<(), Refusal> {
    let names = events.header_names();
    if names <= MAX_HEADER_NAMES && names * events.len() <= MAX_HEADER_PLACES {
        return Ok(());
    }
    let cause = format!(
        "a request may have {MAX_HEADER_NAMES} header names, and {MAX_HEADER_PLACES} names times events"
    );
    Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
}

#[derive(Default)]
struct Elements {
    events: BatchBuilder,
    refusal: Option<Refusal>,
}

impl<'de> Visitor<'de> for &mut Elements {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(envelope) = elements.next_element::<Envelope>()? {
            // Flume would confirm this, and keep an empty event.
            if envelope.has_other_keys && envelope.body.is_none() && envelope.headers.is_empty() {
                return Err(A::Error::custom("no body"));
            }
            if let Err(refusal) = envelope.add_to(&mut self.events) {
                self.refusal = Some(refusal);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

/// An event as Flume writes it, with the `_base64` keys that flowctl adds for other bytes.
#[derive(Default)]
struct Envelope<'a> {
    body: Option<Cow<'a, [u8]>>,
    headers: Vec<(Cow<'a, str>, Cow<'a, [u8]>)>,
    has_other_keys: bool,
}

impl Envelope<'_> {
    fn is_exact(&self) -> bool {
        self.body.is_some() && !self.has_other_keys
    }

    fn add_to(&self, events: &mut BatchBuilder) -> Result<(), Refusal> {
        events.push(self.body.as_deref().unwrap_or_default());
        for (name, value) in &self.headers {
            check_size(events.header(name, value))?;
        }
        check_size(events)
    }
}

impl<'de> Deserialize<'de> for Envelope<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Envelope<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(Name(key)) = members.next_key()? {
            let is_base64 = key.ends_with("_base64");
            match &*key {
                "body" | "body_base64" => self.body = scalar(members.next_value()?, is_base64)?,
                "headers" | "headers_base64" => {
                    let headers: Option<BTreeMap<Name, &RawValue>> = members.next_value()?;
                    for (Name(name), value) in headers.into_iter().flatten() {
                        self.headers.extend(scalar(value, is_base64)?.map(|value| (name, value)));
                    }
                }
                _ => {
                    members.next_value::<IgnoredAny>()?;
                    self.has_other_keys = true;
                }
            }
        }
        Ok(self)
    }
}

/// The bytes of a string, or of a number or boolean as it is written. `null` has none.
fn scalar<E: Error>(value: &RawValue, is_base64: bool) -> Result<Option<Cow<'_, [u8]>>, E> {
    let bytes: Cow<[u8]> = match value.get().as_bytes() {
        b"null" => return Ok(None),
        [b'[' | b'{', ..] => return Err(E::custom("not a scalar")),
        [b'"', inner @ .., b'"'] => match unescape(inner) {
            Some(text) => text,
            None => {
                serde_json::from_str::<String>(value.get()).map_err(E::custom)?.into_bytes().into()
            }
        },
        written => written.into(),
    };
    Ok(Some(if is_base64 {
        BASE64_STANDARD.decode(bytes).map_err(E::custom)?.into()
    } else {
        bytes
    }))
}

/// The inside of a string whose escapes, if any, are the common ones. Log lines are full of quotes,
/// and this spares them a second run of the parser.
fn unescape(mut rest: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut text = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        text.reserve(rest.len());
        text.extend_from_slice(&rest[..at]);
        text.push(match *rest.get(at + 1)? {
            same @ (b'"' | b'\\' | b'/') => same,
            b'n' => b'\n',
            b't' => b'\t',
            _ => return None,
        });
        rest = &rest[at + 2..];
    }
    if text.is_empty() {
        return Some(rest.into());
    }
    text.extend_from_slice(rest);
    Some(text.into())
}
