//! What a file holds: text, a compressed stream, or something else.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Bytes, BytesMut};
use flowctl_codec::framing::{Flush, Framed, Framer, Framing};
use flowctl_plugin::Reporter;

use crate::CHUNK;

/// How many of a file's first bytes are looked at to tell what it is.
pub const HEAD: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    const MAGIC: [(Self, &[u8]); 2] =
        [(Self::Gzip, b"\x1f\x8b\x08"), (Self::Zstd, b"\x28\xb5\x2f\xfd")];

    pub fn of(head: &[u8]) -> Option<Self> {
        Self::MAGIC.iter().find(|(_, magic)| head.starts_with(magic)).map(|&(kind, _)| kind)
    }

    /// Whether a file is still too short to tell.
    pub fn is_undecided(head: &[u8]) -> bool {
        Self::MAGIC.iter().any(|(_, magic)| head.len() < magic.len() && magic.starts_with(head))
    }
}

/// Why a file that starts with `head` is not read as lines, if it is not.
pub fn refusal(framing: &Framing, head: &[u8]) -> Option<&'static str> {
    if Framer::resume(framing, 0, head).is_utf16() {
        return None;
    }
    // Text may have a stray zero, a run of them after a crash, or control bytes as separators.
    let zero_runs = head.windows(2).filter(|pair| pair[0] == 0 && pair[1] != 0).count();
    let controls =
        head.iter().filter(|&&byte| byte < b' ').fold(0_u32, |set, byte| set | 1 << byte);
    if zero_runs > 0 && (head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff")) {
        Some("not read: it is UTF-16; set `encoding: utf-16`")
    } else if (zero_runs > 1 && zero_runs * 16 > head.len()) || controls.count_ones() > 12 {
        Some("not read: it is a binary file, or `encoding` is wrong")
    } else {
        None
    }
}

/// A file's content from its start, decompressed if need be.
pub struct Content {
    reader: Box<dyn Read + Send>,
    raw_offset: Arc<AtomicU64>,
}

/// Reads without moving the descriptor's own offset, and tells how far it is.
struct Raw(Arc<File>, Arc<AtomicU64>);

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read_at(buffer, self.1.load(Ordering::Relaxed))?;
        self.1.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}

impl Content {
    pub fn new(file: Arc<File>, compression: Compression) -> io::Result<Self> {
        let raw_offset = Arc::new(AtomicU64::new(0));
        let raw = Raw(file, raw_offset.clone());
        let reader: Box<dyn Read + Send> = match compression {
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Compression::Zstd => Box::new(zstd::Decoder::new(raw)?),
        };
        Ok(Self { reader, raw_offset })
    }

    /// Appends up to `len` bytes to `buffer`, and says whether the content has ended.
    pub fn append(&mut self, buffer: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        buffer.reserve_exact(len);
        Ok(self.reader.by_ref().take(len as u64).read_to_end(buffer)? < len)
    }

    pub fn skip(&mut self, len: u64) -> io::Result<()> {
        io::copy(&mut self.reader.by_ref().take(len), &mut io::sink()).map(drop)
    }

    /// How much of the file itself was read.
    pub fn raw_offset(&self) -> u64 {
        self.raw_offset.load(Ordering::Relaxed)
    }
}

/// The events of a compressed file, which can only be read forwards.
pub struct Unpacker {
    pub content: Content,
    pub framer: Framer,
    /// What was decompressed beyond the last event.
    rest: BytesMut,
    pub has_ended: bool,
    /// Met after the bytes that were framed last, so that damage costs nothing before it.
    error: Option<io::Error>,
}

impl Unpacker {
    /// Starts at the framer's offset.
    pub fn new(mut content: Content, framer: Framer) -> io::Result<Self> {
        content.skip(framer.offset())?;
        Ok(Self { content, framer, rest: BytesMut::new(), has_ended: false, error: None })
    }

    /// Frames one more chunk, having shown it and its offset to `observe`.
    pub fn next(
        &mut self,
        reporter: &Reporter,
        observe: impl FnOnce(u64, &[u8]),
    ) -> io::Result<Option<Framed>> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let len = CHUNK.max(self.rest.len());
        let mut buffer = Vec::with_capacity(self.rest.len() + len);
        buffer.extend_from_slice(&self.rest);
        match self.content.append(&mut buffer, len) {
            Ok(has_ended) => self.has_ended = has_ended,
            Err(error) => self.error = Some(error),
        }
        observe(self.framer.offset(), &buffer);
        self.rest = into_buffer(buffer);
        let flush = if self.has_ended { Flush::Everything } else { Flush::Nothing };
        Ok(self.framer.take(&mut self.rest, flush, reporter))
    }
}

/// Converts without copying.
pub fn into_buffer(bytes: Vec<u8>) -> BytesMut {
    Bytes::from(bytes).into()
}

/// What `status` says about a file that could not be read.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "waiting: the archive is incomplete".to_owned(),
        _ => format!("not read: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use flowctl_codec::framing::MaxLineSize;

    use super::*;

    #[test]
    fn text_with_odd_bytes_is_told_from_binary_files() {
        let is_read = |encoding: &str, head: &[u8]| {
            let framing = Framing::new(MaxLineSize::default(), encoding.parse().unwrap(), None);
            refusal(&framing.unwrap(), head).is_none()
        };
        for text in [&b"a\0b\n"[..], b"\xff\xfe bad\n", b"a\x01b\x01\x1b[0m\r\n", b"a\n\0\0\0\0b\n"]
        {
            assert!(is_read("utf-8", text), "{text:?}");
        }
        let all_bytes: Vec<u8> = (0..=255).collect();
        for binary in [&b"\x7fELF\x02\x01\0\0\0\x03\0>\0\x01"[..], b"\xff\xfea\0\n\0", &all_bytes] {
            assert!(!is_read("utf-8", binary), "{binary:?}");
        }
        assert!(is_read("utf-16", b"\xff\xfea\0\n\0"));
    }
}
