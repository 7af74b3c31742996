use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use encoding_rs::{Encoding, UTF_8};
use flowctl_event::{Batch, Span};
use flowctl_plugin::Reporter;

use super::decode::Decoder;
use super::lines::{Line, Lines, Unit};
use super::settings::Joining;
use super::{Framing, LINES_SPLIT, RECORDS_SPLIT, UNDECODABLE_BYTES};

/// What [`Framer::take`] hands out beyond the events that are certainly complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// More may follow.
    Nothing,
    /// Nothing followed for [`Framer::timeout`], so the pending multiline record is complete. A
    /// line without its newline stays.
    Record,
    /// The stream has ended.
    Everything,
}

/// The events that were taken from a buffer.
#[derive(Debug)]
pub struct Framed {
    pub batch: Batch,
    /// Where each event starts in the stream, in raw bytes.
    pub offsets: Vec<u64>,
    /// How many lines of the input ended in these events.
    pub lines: usize,
}

/// Frames one stream.
///
/// It remembers how far it has looked, so between calls the buffer may only grow at its end.
#[derive(Clone, Debug)]
pub struct Framer {
    framing: Framing,
    /// The configured encoding, or the one that a byte-order mark named.
    encoding: &'static Encoding,
    offset: u64,
    /// The unfinished record, which starts at the front of the buffer.
    pending: Option<Record>,
    /// The line after `pending` has no newline before this index.
    searched: usize,
    /// A flush took the first half of a UTF-16 unit. Its second half would misalign all the rest.
    owes_a_byte: bool,
}

/// One event's lines.
#[derive(Clone, Copy, Debug)]
struct Record {
    extent: Line,
    lines: usize,
}

/// What one pass over the buffer found.
#[derive(Default)]
struct Found {
    spans: Vec<Span>,
    consumed: usize,
    lines: usize,
    lines_split: u64,
    records_split: u64,
}

impl Found {
    #[inline]
    fn push(&mut self, Record { extent, lines }: Record) {
        self.spans.push(Span::new(extent.start, extent.end));
        self.consumed = extent.next;
        self.lines += lines - usize::from(extent.is_cut);
        self.lines_split += u64::from(extent.is_cut);
    }
}

impl Framer {
    /// Frames a stream from its start.
    pub fn new(framing: &Framing) -> Self {
        Self::resume(framing, 0, &[])
    }

    /// Frames a stream from `offset` on. `head` is its first bytes, for the byte-order mark.
    pub fn resume(framing: &Framing, offset: u64, head: &[u8]) -> Self {
        let configured = framing.0.encoding.0;
        let encoding = mark(configured, head).map_or(configured, |(encoding, _)| encoding);
        let framing = framing.clone();
        Self { framing, encoding, offset, pending: None, searched: 0, owes_a_byte: false }
    }

    /// Goes on under `framing`, if an edit has replaced the settings that this began with.
    pub fn follow(&mut self, framing: &Framing) {
        if Arc::ptr_eq(&self.framing.0, &framing.0) {
            return;
        }
        if self.framing.0.encoding != framing.0.encoding {
            self.encoding = framing.0.encoding.0;
        }
        (self.framing, self.pending, self.searched) = (framing.clone(), None, 0);
    }

    /// Where the front of the buffer lies in the stream: all before it was handed out.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether text in this stream has zero bytes in it as a matter of course.
    pub fn is_utf16(&self) -> bool {
        Unit::of(self.encoding) != Unit::Byte
    }

    /// Whether the last line of `input` lacks its newline.
    pub fn ends_inside_a_line(&self, input: &[u8]) -> bool {
        let unit = Unit::of(self.encoding);
        input.chunks(unit.width()).next_back().is_some_and(|last| !unit.is_at(last, 0, b'\n'))
    }

    /// If a record is pending, after how much silence to call with [`Flush::Record`].
    pub fn timeout(&self) -> Option<Duration> {
        self.pending.and(self.framing.timeout())
    }

    /// Takes all complete events from the front of `input`, and counts what was wrong with them.
    pub fn take(
        &mut self,
        input: &mut BytesMut,
        flush: Flush,
        reporter: &Reporter,
    ) -> Option<Framed> {
        self.skip_what_is_not_text(input);
        let Found { spans, consumed, lines, lines_split, records_split } = self.find(input, flush);
        if spans.is_empty() {
            return None;
        }
        reporter.count(LINES_SPLIT, lines_split);
        reporter.count(RECORDS_SPLIT, records_split);
        let offsets = spans.iter().map(|span| self.offset + u64::from(span.start)).collect();
        self.offset += consumed as u64;
        self.owes_a_byte = self.is_utf16() && consumed % 2 == 1;

        let joins_lines = self.framing.0.multiline.is_some();
        let may_have_inner_cr = joins_lines && memchr::memchr(b'\r', &input[..consumed]).is_some();
        let batch = if self.encoding == UTF_8 && !may_have_inner_cr {
            Batch::new(detach(input, consumed), spans)
        } else {
            let batch = self.rewrite(&input[..consumed], spans, reporter);
            input.advance(consumed);
            batch
        };
        Some(Framed { batch, offsets, lines })
    }

    fn skip_what_is_not_text(&mut self, input: &mut BytesMut) {
        let skipped = match mark(self.encoding, input) {
            Some((encoding, len)) if self.offset == 0 => {
                self.encoding = encoding;
                len
            }
            _ if self.owes_a_byte && !input.is_empty() => 1,
            _ => return,
        };
        input.advance(skipped);
        self.offset += skipped as u64;
        (self.searched, self.owes_a_byte) = (0, false);
    }

    fn find(&mut self, input: &[u8], flush: Flush) -> Found {
        let rules = &self.framing.0;
        let from = (self.pending.map_or(0, |record| record.extent.next), self.searched);
        let lines =
            Lines::new(input, from, self.encoding, rules.max_size, flush == Flush::Everything);
        let mut found = Found::default();
        found.spans.reserve((input.len() - self.searched) / 128);
        match &rules.multiline {
            None => lines.for_each(|extent| found.push(Record { extent, lines: 1 })),
            Some(multiline) => self.pending = self.join(input, lines, multiline, &mut found),
        }
        if let Some(record) = self.pending.take_if(|_| flush != Flush::Nothing) {
            found.push(record);
        }
        if let Some(Record { extent, .. }) = &mut self.pending {
            extent.start -= found.consumed;
            extent.end -= found.consumed;
            extent.next -= found.consumed;
        }
        let left = input.len() - found.consumed;
        self.searched = left - left % Unit::of(self.encoding).width();
        found
    }

    /// Groups `lines` into records, and returns the last one, which may go on.
    fn join(
        &self,
        input: &[u8],
        lines: Lines,
        multiline: &Joining,
        found: &mut Found,
    ) -> Option<Record> {
        let mut decoder = Decoder::new(self.encoding);
        let mut starts_record = multiline.start.matcher();
        let mut pending = self.pending;
        for line in lines {
            if let Some(record) = &mut pending {
                let continues = !record.extent.is_cut
                    && !starts_record(decoder.decode(&input[line.start..line.end]));
                let fits = record.lines < multiline.max_lines
                    && line.end - record.extent.start <= self.framing.0.max_size;
                if continues && fits {
                    record.extent = Line { start: record.extent.start, ..line };
                    record.lines += 1;
                    continue;
                }
                found.records_split += u64::from(continues);
                found.push(*record);
            }
            pending = Some(Record { extent: line, lines: 1 });
        }
        pending
    }

    /// Copies the events into a new buffer, as UTF-8 and with LF alone between a record's lines.
    fn rewrite(&self, raw: &[u8], mut spans: Vec<Span>, reporter: &Reporter) -> Batch {
        let mut decoder = Decoder::new(self.encoding);
        let mut data = Vec::with_capacity(raw.len() + raw.len() / 4);
        for span in &mut spans {
            let (start, mut text) = (data.len(), decoder.decode(&raw[span.range()]));
            if self.framing.0.multiline.is_some() {
                while let Some(cr) =
                    memchr::memchr_iter(b'\r', text).find(|&cr| text.get(cr + 1) == Some(&b'\n'))
                {
                    data.extend_from_slice(&text[..cr]);
                    text = &text[cr + 1..];
                }
            }
            data.extend_from_slice(text);
            *span = Span::new(start, data.len());
            data.push(b'\n');
        }
        reporter.count(UNDECODABLE_BYTES, decoder.undecodable);
        data.shrink_to_fit();
        Batch::new(data.into(), spans)
    }
}

/// The encoding that a leading byte-order mark names, and the mark's length. A UTF-8 stream may
/// hold any bytes, so there only UTF-8's own mark counts.
fn mark(configured: &'static Encoding, head: &[u8]) -> Option<(&'static Encoding, usize)> {
    Encoding::for_bom(head).filter(|&(named, _)| configured != UTF_8 || named == UTF_8)
}

/// Takes the first `len` bytes. A small part of a large buffer is copied, since a batch is charged
/// by its length and would keep the whole buffer alive.
pub fn detach(input: &mut BytesMut, len: usize) -> Bytes {
    if len * 2 >= input.capacity() {
        return input.split_to(len).freeze();
    }
    let copy = Bytes::copy_from_slice(&input[..len]);
    input.advance(len);
    copy
}
