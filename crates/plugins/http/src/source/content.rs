//! Turns a request's body into events.

use std::borrow::Cow;
use std::io::Read;

use bytes::{Bytes, BytesMut};
use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use flate2::bufread::MultiGzDecoder;
use flowctl_codec::framing::{Flush, Framer, Framing, MaxLineSize};
use flowctl_plugin::Reporter;
use flowctl_plugin::event::Batch;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reply::Refusal;
use super::request::Head;
use super::{LARGEST_LIMIT, json};

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Flume's array: `[{"headers": {"a": "b"}, "body": "text"}]`.
    #[default]
    Json,
    /// A JSON value on each line, which becomes a body as it is. An object that has a `body` and
    /// at most `headers` besides is read as in `json`.
    JsonLines,
    /// Any bytes. Each line is an event.
    Lines,
    /// Any bytes. The whole body is one event.
    Raw,
}

pub fn read(
    format: Format,
    head: &Head,
    mut body: BytesMut,
    max_size: usize,
    reporter: &Reporter,
) -> Result<Batch, Refusal> {
    if head.is_gzip {
        body = gunzip(&body, max_size)?;
    }
    match format {
        Format::Json => json::array(&text(&body, head.charset.as_deref())?),
        Format::JsonLines => json::lines(&text(&body, head.charset.as_deref())?),
        Format::Lines => {
            let framing = Framing::new(MaxLineSize(LARGEST_LIMIT), Default::default(), None);
            let mut framer = Framer::new(&framing.map_err(Refusal::bad)?);
            let framed = framer.take(&mut body, Flush::Everything, reporter);
            Ok(framed.map_or_else(Batch::empty, |framed| framed.batch))
        }
        Format::Raw => Ok(Batch::from_bodies([body])),
    }
}

fn gunzip(compressed: &[u8], max_size: usize) -> Result<BytesMut, Refusal> {
    let mut plain = Vec::new();
    match MultiGzDecoder::new(compressed).take(max_size as u64 + 1).read_to_end(&mut plain) {
        Ok(size) if size > max_size => Err(Refusal::too_large(max_size)),
        Ok(_) => Ok(Bytes::from(plain).into()),
        Err(error) => Err(Refusal::bad(format!("the body is not valid gzip: {error}"))),
    }
}

/// JSON as UTF-8. It begins with an ASCII character or a byte-order mark, which tells the order.
fn text<'a>(body: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, Refusal> {
    let is_big_endian = body.first() == Some(&0);
    let decode = |declared: &'static Encoding| {
        let (encoding, mark) = Encoding::for_bom(body).unwrap_or((declared, 0));
        encoding.decode_without_bom_handling_and_without_replacement(&body[mark..])
    };
    let decoded = match charset {
        None => decode(UTF_8),
        Some("utf-16") if is_big_endian => decode(UTF_16BE),
        Some("utf-32" | "utf-32be" | "utf-32le") => utf32(body, is_big_endian).map(Cow::Owned),
        Some(label) => {
            decode(Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the charset is unknown")
            })?)
        }
    };
    decoded.ok_or_else(|| Refusal::bad("the body is not valid in its charset, by default UTF-8"))
}

fn utf32(body: &[u8], is_big_endian: bool) -> Option<String> {
    let (units, []) = body.as_chunks() else { return None };
    let value = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let characters = units.iter().map(|&unit| char::from_u32(value(unit)));
    characters.skip_while(|&character| character == Some('\u{feff}')).collect()
}
