//! Turns messages into a batch, whose bodies stay where they were read.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use flowctl_plugin::Reporter;
use flowctl_plugin::event::{Batch, Column, HeaderName, Span};

use crate::Decoder;
use crate::frames::Part;
use crate::message::{self, Fields, MAX_PRIORITY};
use crate::time::Clock;

/// The headers that are text of the message, or about it. The spelling is Flume's.
const TEXT_HEADERS: [&str; 6] =
    ["version", "host", "app_name", "proc_id", "msg_id", "flume.syslog.status"];

/// The decimal text of each number that a priority can be or hold.
static NUMBERS: LazyLock<(Bytes, Vec<Span>)> = LazyLock::new(|| {
    let mut text = Vec::new();
    let append = |number: u8| Span::append(&mut text, number.to_string().as_bytes());
    let spans = (0..=MAX_PRIORITY).map(append).collect();
    (text.into(), spans)
});

pub struct Events<'a> {
    keep_fields: bool,
    clock: Clock<'a>,
    bodies: Vec<Span>,
    priorities: Vec<Option<u8>>,
    last_millis: Option<i64>,
    timestamps: Runs,
    texts: [Runs; TEXT_HEADERS.len()],
    unparsed: u64,
}

impl<'a> Events<'a> {
    pub fn new(decoder: &'a Decoder, expected: usize) -> Self {
        Self {
            keep_fields: decoder.keep_fields,
            clock: Clock::new(&decoder.zone, jiff::Timestamp::now()),
            bodies: Vec::with_capacity(expected),
            priorities: Vec::with_capacity(expected),
            last_millis: None,
            timestamps: Runs::default(),
            texts: Default::default(),
            unparsed: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    /// Adds the message at `span` of `data`. An empty one is no event.
    pub fn push(&mut self, data: &[u8], mut span: Span, part: Part) {
        if span.is_empty() {
            return;
        }
        let row = self.bodies.len();
        let head = message::priority(&data[span.range()]).filter(|_| part != Part::Later);
        let parsed = head.and_then(|(_, rest)| message::fields(rest, &mut self.clock));
        let status: &[u8] = match (part, &parsed) {
            (Part::Whole, Some(_)) => b"",
            (Part::Whole, None) => b"Invalid",
            _ => b"Incomplete",
        };
        self.unparsed += u64::from(parsed.is_none() && part != Part::Later);
        if let Some(fields) = parsed.as_ref().filter(|_| !self.keep_fields) {
            span.start = span.end - fields.content.len() as u32;
        }
        self.bodies.push(span);
        self.priorities.push(head.map(|(priority, _)| priority));

        let Fields { version, millis, host, app_name, proc_id, msg_id, .. } =
            parsed.unwrap_or_default();
        if std::mem::replace(&mut self.last_millis, millis) != millis {
            let mut digits = itoa::Buffer::new();
            self.timestamps.begin(row, millis.map_or("", |it| digits.format(it)).as_bytes());
        }
        let values = [version, host, app_name, proc_id, msg_id, status];
        self.texts.iter_mut().zip(values).for_each(|(column, value)| column.set(row, value));
    }

    pub fn finish(self, data: Bytes, reporter: &Reporter) -> Batch {
        reporter.count("messages_not_parsed", self.unparsed);
        let rows = self.bodies.len();
        let numbers = [
            ("Facility", derive(&self.priorities, |priority| priority / 8)),
            ("Severity", derive(&self.priorities, |priority| priority % 8)),
            ("priority", derive(&self.priorities, |priority| priority)),
            ("timestamp", self.timestamps.finish(rows)),
        ];
        let texts = TEXT_HEADERS.into_iter().zip(self.texts.map(|column| column.finish(rows)));
        let mut batch = Batch::new(data, self.bodies);
        for (name, column) in numbers.into_iter().chain(texts) {
            column.into_iter().for_each(|column| batch.set_header(HeaderName::from(name), column));
        }
        batch
    }
}

/// A column of numbers that follow from the priorities, unless no row has one.
fn derive(priorities: &[Option<u8>], number: impl Fn(u8) -> u8) -> Option<Column> {
    let (text, spans) = &*NUMBERS;
    let span = |priority: u8| spans[usize::from(number(priority))];
    let first = priorities.first()?.map(span);
    if priorities.iter().all(|priority| priority.map(span) == first) {
        return first.map(|span| Column::Constant(text.slice(span.range())));
    }
    let spans = priorities.iter().map(|priority| priority.map_or(Column::ABSENT, span));
    Some(Column::PerRow { data: text.clone(), spans: Arc::new(spans.collect()) })
}

/// Builds a column whose value seldom changes, and pays only when it does.
#[derive(Default)]
struct Runs {
    data: Vec<u8>,
    /// For the rows before the present run.
    spans: Vec<Span>,
    /// Where the present value starts in `data`. An empty one means that the header is absent.
    start: usize,
}

impl Runs {
    #[inline]
    fn set(&mut self, row: usize, value: &[u8]) {
        // Values are so short that a call to `memcmp` would cost more than this loop.
        let present = &self.data[self.start..];
        if present.len() != value.len() || present.iter().zip(value).any(|(old, new)| old != new) {
            self.begin(row, value);
        }
    }

    fn begin(&mut self, row: usize, value: &[u8]) {
        self.end_run(row);
        self.start = self.data.len();
        self.data.extend_from_slice(value);
    }

    fn end_run(&mut self, rows: usize) {
        let span = Span::new(self.start, self.data.len());
        self.spans.resize(rows, if span.is_empty() { Column::ABSENT } else { span });
    }

    fn finish(mut self, rows: usize) -> Option<Column> {
        if self.data.is_empty() {
            return None;
        } else if self.spans.is_empty() {
            return Some(Column::constant(self.data));
        }
        self.end_run(rows);
        self.data.shrink_to_fit();
        self.spans.shrink_to_fit();
        Some(Column::PerRow { data: self.data.into(), spans: Arc::new(self.spans) })
    }
}
