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
use crate::board::Note;
use crate::file::{append_at, read_at};
use crate::fingerprint::Fingerprint;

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
pub fn refusal(framing: &Framing, head: &[u8]) -> Option<Note> {
    if Framer::resume(framing, 0, head).is_utf16() {
        return None;
    }
    // Text may have a stray zero, a run of them after a crash, or control bytes as separators.
    let zero_runs = head.windows(2).filter(|pair| pair[0] == 0 && pair[1] != 0).count();
    let controls =
        head.iter().filter(|&&byte| byte < b' ').fold(0_u32, |set, byte| set | 1 << byte);
    if zero_runs > 0 && (head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff")) {
        Some(Note::refused("it is UTF-16; set `encoding: utf-16`"))
    } else if (zero_runs > 1 && zero_runs * 16 > head.len()) || controls.count_ones() > 12 {
        Some(Note::refused("it is a binary file, or `encoding` is wrong"))
    } else {
        None
    }
}

/// A file, and the start of its content.
pub struct Peek {
    pub file: Arc<File>,
    /// Decompressed, if need be.
    pub head: Vec<u8>,
    pub compression: Option<Compression>,
}

impl Peek {
    pub fn new(file: Arc<File>) -> io::Result<Self> {
        let head = read_at(&file, 0, HEAD)?;
        let mut peek = Self { compression: Compression::of(&head), file, head };
        if peek.compression.is_some() {
            let mut head = Vec::new();
            peek.content(0)?.append(&mut head, HEAD)?;
            peek.head = head;
        }
        Ok(peek)
    }

    /// The content from `offset` on.
    pub fn content(&self, offset: u64) -> io::Result<Content> {
        let raw_offset = Arc::new(AtomicU64::new(0));
        let raw = Raw(self.file.clone(), raw_offset.clone());
        let mut decoder: Box<dyn Read + Send> = match self.compression {
            None => return Ok(Content::Plain { file: raw.0, offset }),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(raw)?),
        };
        io::copy(&mut decoder.by_ref().take(offset), &mut io::sink())?;
        Ok(Content::Compressed { decoder, raw_offset })
    }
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

pub enum Content {
    Plain { file: Arc<File>, offset: u64 },
    Compressed { decoder: Box<dyn Read + Send>, raw_offset: Arc<AtomicU64> },
}

impl Content {
    /// Appends up to `len` bytes to `buffer`, and says whether the content has ended.
    pub fn append(&mut self, buffer: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        let appended = match self {
            Self::Plain { file, offset } => {
                let appended = append_at(file, *offset, len, buffer)?;
                *offset += appended as u64;
                appended
            }
            Self::Compressed { decoder, .. } => decoder.take(len as u64).read_to_end(buffer)?,
        };
        Ok(appended < len)
    }

    /// How much of the file itself was read.
    pub fn raw_offset(&self) -> u64 {
        match self {
            Self::Plain { offset, .. } => *offset,
            Self::Compressed { raw_offset, .. } => raw_offset.load(Ordering::Relaxed),
        }
    }
}

/// The events of a file that is complete, from an offset to its end.
pub struct Events {
    pub content: Content,
    pub framer: Framer,
    /// The size of the file itself.
    len: u64,
    /// What was read beyond the last event.
    rest: BytesMut,
    pub has_ended: bool,
    /// Met after the bytes that were framed last, so that damage costs nothing before it.
    error: Option<io::Error>,
}

impl Events {
    pub fn new(peek: &Peek, len: u64, offset: u64, framing: &Framing) -> io::Result<Self> {
        let (content, framer) =
            (peek.content(offset)?, Framer::resume(framing, offset, &peek.head));
        Ok(Self { content, framer, len, rest: BytesMut::new(), has_ended: false, error: None })
    }

    /// Frames one more chunk, and has `print` take it in.
    pub fn next(
        &mut self,
        print: &mut Fingerprint,
        reporter: &Reporter,
    ) -> io::Result<Option<Framed>> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let left = match self.content {
            Content::Plain { offset, .. } => self.len.saturating_sub(offset),
            Content::Compressed { .. } => u64::MAX,
        };
        let len = left.min(CHUNK.max(self.rest.len()) as u64) as usize;
        let mut buffer = Vec::with_capacity(self.rest.len() + len);
        buffer.extend_from_slice(&self.rest);
        match self.content.append(&mut buffer, len) {
            Ok(has_ended) => self.has_ended = has_ended || len as u64 == left,
            Err(error) => self.error = Some(error),
        }
        print.observe(self.framer.offset(), &buffer);
        self.rest = into_buffer(buffer);
        let flush = if self.has_ended { Flush::Everything } else { Flush::Nothing };
        Ok(self.framer.take(&mut self.rest, flush, reporter))
    }
}

/// Converts without copying.
pub fn into_buffer(bytes: Vec<u8>) -> BytesMut {
    Bytes::from(bytes).into()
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
