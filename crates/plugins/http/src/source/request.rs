//! Finds a request's head and body. Its bytes stay in the buffer until all of it has arrived.

use std::ops::Range;

use bytes::{Buf, BytesMut};
use httparse::Status;
use hyper::StatusCode;
use subtle::ConstantTimeEq;

use super::reply::{Persistence, Refusal};

/// The most bytes in a head, and in the trailer of a chunked body.
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const MAX_CHUNK_LINE_BYTES: usize = 256;

/// What matters of a request's head.
pub struct Head {
    pub persistence: Persistence,
    pub expects_continue: bool,
    /// A `GET` or `HEAD`, which need not have a body.
    pub is_probe: bool,
    pub is_gzip: bool,
    pub charset: Option<Box<str>>,
}

pub struct Request {
    pub head: Head,
    body_start: usize,
    extent: Extent,
}

enum Extent {
    Length(usize),
    /// The chunks before this index are complete.
    Chunked(usize),
}

/// Some clients send a line end after a body.
pub fn skip_empty_lines(input: &mut BytesMut) {
    input.advance(input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
}

impl Request {
    /// Reads the head at the front of `input`, once it is complete.
    pub fn begin(input: &[u8], token: Option<&str>) -> Result<Option<Self>, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let body_start = match parsed.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let cause =
                    format!("a head may have {MAX_HEADERS} headers in {MAX_HEAD_BYTES} bytes");
                return Err(Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, cause));
            }
            Err(error) => return Err(Refusal::bad(format!("this is not HTTP/1: {error}"))),
        };
        let headers = Headers(parsed.headers);
        if token.is_some_and(|token| !headers.bear(token)) {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong"));
        }
        if !matches!(parsed.method, Some("POST" | "GET" | "HEAD")) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send events with POST"));
        }
        let is_old = parsed.version == Some(0);
        let persists = !headers.has("connection", "close")
            && (!is_old || headers.has("connection", "keep-alive"));
        let head = Head {
            persistence: if persists { Persistence::KeepAlive } else { Persistence::Close },
            expects_continue: !is_old && headers.has("expect", "100-continue"),
            is_probe: parsed.method != Some("POST"),
            is_gzip: headers.is_gzip()?,
            charset: headers.charset(),
        };
        Ok(Some(Self { head, body_start, extent: headers.extent(body_start)? }))
    }

    /// Takes the request from `input` and returns its body, once that is complete.
    pub fn take_body(
        &mut self,
        input: &mut BytesMut,
        max_size: usize,
    ) -> Result<Option<BytesMut>, Refusal> {
        match &mut self.extent {
            Extent::Length(length) if *length > max_size => Err(Refusal::too_large(max_size)),
            Extent::Length(length) if input.len() < self.body_start + *length => Ok(None),
            Extent::Length(length) => {
                input.advance(self.body_start);
                Ok(Some(input.split_to(*length)))
            }
            Extent::Chunked(next) => {
                // The chunks' own lines count towards the limit, which so bounds the buffer.
                let limit = self.body_start + max_size;
                let trailer = loop {
                    match chunk(input, *next)? {
                        Some(data) if data.is_empty() => break data.start,
                        Some(data) if data.end > limit => return Err(Refusal::too_large(max_size)),
                        Some(data) => match input.get(data.end..data.end + 2) {
                            Some(b"\r\n") => *next = data.end + 2,
                            Some(_) => return Err(Refusal::bad("a chunk is longer than it says")),
                            None => return Ok(None),
                        },
                        None => return Ok(None),
                    }
                };
                let Some(length) = trailer_length(&input[trailer..])? else { return Ok(None) };
                let mut body = BytesMut::with_capacity(*next - self.body_start);
                let mut at = self.body_start;
                while let Some(data) = chunk(input, at)?.filter(|data| !data.is_empty()) {
                    at = data.end + 2;
                    body.extend_from_slice(&input[data]);
                }
                input.advance(trailer + length);
                Ok(Some(body))
            }
        }
    }
}

/// Where the data lies of the chunk whose size line is at `start`, once that line is complete.
fn chunk(input: &[u8], start: usize) -> Result<Option<Range<usize>>, Refusal> {
    let line = &input[start..input.len().min(start + MAX_CHUNK_LINE_BYTES)];
    // httparse takes a line without digits for the last chunk.
    let has_digits = line.first().is_none_or(u8::is_ascii_hexdigit);
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((length, size))) if has_digits => {
            let start = start + length;
            Ok(Some(start..start.saturating_add(size.try_into().unwrap_or(usize::MAX))))
        }
        Ok(Status::Partial) if line.len() < MAX_CHUNK_LINE_BYTES => Ok(None),
        _ => Err(Refusal::bad("a chunk's size cannot be read")),
    }
}

fn trailer_length(input: &[u8]) -> Result<Option<usize>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    match httparse::parse_headers(&input[..input.len().min(MAX_HEAD_BYTES)], &mut headers) {
        Ok(Status::Complete((length, _))) => Ok(Some(length)),
        Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => Ok(None),
        _ => Err(Refusal::bad("the trailer cannot be read")),
    }
}

struct Headers<'a>(&'a [httparse::Header<'a>]);

impl<'a> Headers<'a> {
    fn values(&self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.0.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    }

    /// The items of a header that is a list.
    fn items(&self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.values(name).flat_map(|it| it.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    fn has(&self, name: &'a str, item: &str) -> bool {
        self.items(name).any(|it| it.eq_ignore_ascii_case(item.as_bytes()))
    }

    fn bear(&self, token: &str) -> bool {
        let value = self.values("authorization").next().unwrap_or_default();
        value.split_at_checked("Bearer ".len()).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                && given.trim_ascii().ct_eq(token.as_bytes()).into()
        })
    }

    fn is_gzip(&self) -> Result<bool, Refusal> {
        let name = "content-encoding";
        match self.items(name).filter(|item| !item.is_empty()).count() {
            0 => Ok(false),
            1 if self.has(name, "identity") => Ok(false),
            1 if self.has(name, "gzip") || self.has(name, "x-gzip") => Ok(true),
            _ => Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "only gzip is decompressed")),
        }
    }

    fn charset(&self) -> Option<Box<str>> {
        let value = str::from_utf8(self.values("content-type").next()?).ok()?;
        let mut parameters = value.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, label) =
            parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
        Some(label.trim().trim_matches('"').to_ascii_lowercase().into())
    }

    /// Anything ambiguous is refused, since a proxy in front may have read it the other way.
    fn extent(&self, body_start: usize) -> Result<Extent, Refusal> {
        let mut lengths = self.items("content-length");
        match (self.items("transfer-encoding").count(), lengths.next()) {
            (0, None) => Ok(Extent::Length(0)),
            (0, Some(digits))
                if !digits.is_empty()
                    && digits.iter().all(u8::is_ascii_digit)
                    && lengths.all(|other| other == digits) =>
            {
                Ok(Extent::Length(String::from_utf8_lossy(digits).parse().unwrap_or(usize::MAX)))
            }
            (1, None) if self.has("transfer-encoding", "chunked") => {
                Ok(Extent::Chunked(body_start))
            }
            _ => Err(Refusal::bad("give one `Content-Length`, or `Transfer-Encoding: chunked`")),
        }
    }
}
