//! How events are written as lines.

use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use flowctl_event::{Batch, Column};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Headers are repeated in every JSON line, so a batch can grow a thousandfold when encoded.
const CHUNK_BYTES: usize = 1 << 20;

/// How each event is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// The body as it is, and a newline.
    #[default]
    Text,
    /// One `{"headers":{...},"body":"..."}` a line. What is not UTF-8 goes in `body_base64` or
    /// `headers_base64`.
    Json,
}

impl Format {
    /// The usual ending of a file's name.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Text => ".log",
            Self::Json => ".json",
        }
    }

    /// Encodes a batch, about a megabyte of whole events at a time. The same events always give
    /// the same bytes, and text that already lies as lines is not copied.
    pub fn encode(self, batch: Batch) -> impl Iterator<Item = Bytes> + Send + use<> {
        let mut row = 0;
        std::iter::from_fn(move || {
            if row == batch.len() {
                return None;
            }
            if let (Self::Text, 0) = (self, row)
                && let Some(lines) = batch.as_lines()
            {
                row = batch.len();
                return Some(batch.data().slice_ref(lines));
            }
            let text_bytes = batch.body_bytes() + batch.len();
            let mut out = Vec::with_capacity(text_bytes.min(CHUNK_BYTES));
            let json = (self == Self::Json).then(|| JsonLines::new(&batch));
            while row < batch.len() && out.len() < CHUNK_BYTES {
                match &json {
                    Some(json) => json.write(row, &mut out),
                    None => out.extend_from_slice(batch.body(row)),
                }
                out.push(b'\n');
                row += 1;
            }
            Some(out.into())
        })
    }
}

/// A batch, with what its JSON lines have in common encoded once.
struct JsonLines<'a> {
    batch: &'a Batch,
    /// `"name":` and the column.
    headers: Vec<(Vec<u8>, &'a Column)>,
}

impl<'a> JsonLines<'a> {
    fn new(batch: &'a Batch) -> Self {
        let keyed = batch.headers().iter().map(|(name, column)| {
            let mut key = Vec::new();
            write_text(name, &mut key);
            key.push(b':');
            (key, column)
        });
        Self { batch, headers: keyed.collect() }
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) {
        let mut binary = Vec::new();
        out.extend_from_slice(br#"{"headers":{"#);
        for (key, column) in &self.headers {
            let Some(value) = column.get(row) else { continue };
            match str::from_utf8(value) {
                Ok(text) => write_text(text, begin_member(key, out)),
                Err(_) => binary.push((key, value)),
            }
        }
        if !binary.is_empty() {
            out.extend_from_slice(br#"},"headers_base64":{"#);
            binary.iter().for_each(|(key, value)| write_base64(value, begin_member(key, out)));
        }
        out.push(b'}');
        let body = self.batch.body(row);
        match str::from_utf8(body) {
            Ok(text) => write_text(text, begin_member(br#""body":"#, out)),
            Err(_) => write_base64(body, begin_member(br#""body_base64":"#, out)),
        }
        out.push(b'}');
    }
}

fn begin_member<'a>(key: &[u8], out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    out.extend_from_slice(key);
    out
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes any string");
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    write!(out, "\"{}\"", Base64Display::new(bytes, &BASE64_STANDARD))
        .expect("a vector takes any string");
}

#[cfg(test)]
mod tests {
    use flowctl_event::BatchBuilder;

    use super::*;

    fn encoded(format: Format, batch: Batch) -> String {
        String::from_utf8(format.encode(batch).flatten().collect()).unwrap()
    }

    #[test]
    fn text_is_copied_only_when_the_rows_are_apart() {
        let batch = Batch::from_bodies(["a", "", "c"]);
        assert_eq!(
            Format::Text.encode(batch.clone()).next().unwrap().as_ptr(),
            batch.data().as_ptr()
        );
        assert_eq!(encoded(Format::Text, batch.select(&[0, 2])), "a\nc\n");
        assert_eq!(encoded(Format::Text, Batch::empty()), "");
    }

    #[test]
    fn json_keeps_every_byte() {
        let mut events = BatchBuilder::default();
        events.push("日\"\n".as_bytes()).header("a\"", b"{").header("b", b"2");
        events.push(b"\xff\x00").header("b", b"\xfe");
        assert_eq!(
            encoded(Format::Json, events.finish()).lines().collect::<Vec<_>>(),
            [
                r#"{"headers":{"a\"":"{","b":"2"},"body":"日\"\n"}"#,
                r#"{"headers":{},"headers_base64":{"b":"/g=="},"body_base64":"/wA="}"#,
            ]
        );
    }

    #[test]
    fn a_large_header_on_many_rows_is_encoded_in_bounded_chunks() {
        let mut batch = Batch::from_bodies([""; 100]);
        batch.set_header("large", Column::constant("x".repeat(50_000)));
        let chunks: Vec<_> = Format::Json.encode(batch).collect();
        assert!(
            chunks.iter().all(|chunk| chunk.len() < 2 * CHUNK_BYTES && chunk.ends_with(b"}\n"))
        );
        assert_eq!(
            chunks.iter().map(|chunk| memchr::memchr_iter(b'\n', chunk).count()).sum::<usize>(),
            100
        );
    }
}
