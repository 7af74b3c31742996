use std::sync::Arc;

use bytes::Bytes;

use crate::span::{Span, pick};
use crate::{BatchBuilder, Column, Origin, now_millis};

pub type HeaderName = Arc<str>;

/// What a batch costs beyond its buffers, so that a flood of one-line batches is bounded too.
const FIXED_WEIGHT: usize = 384;

/// Events that travel together: one shared buffer, a span for each body, and a column for each
/// header. Cloning copies references, never events.
#[derive(Clone, Debug)]
pub struct Batch {
    data: Bytes,
    spans: Arc<Vec<Span>>,
    headers: Vec<(HeaderName, Column)>,
    received_millis: i64,
    origin: Origin,
}

impl Batch {
    /// A batch received now, whose bodies are `spans` of `data`.
    ///
    /// Memory is charged by `data.len()`, so `data` should be most of its allocation.
    pub fn new(data: Bytes, spans: Vec<Span>) -> Self {
        debug_assert!(spans.iter().all(|span| span.end as usize <= data.len()));
        Self {
            data,
            spans: Arc::new(spans),
            headers: Vec::new(),
            received_millis: now_millis(),
            origin: Origin::unique(),
        }
    }

    pub fn empty() -> Self {
        Self::new(Bytes::new(), Vec::new())
    }

    /// A batch that holds a copy of each body.
    pub fn from_bodies(bodies: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let (data, spans) = pack(bodies, 0);
        Self::new(data, spans)
    }

    /// The events of all `parts`, copied unless there is only one, as received with the first.
    pub fn concat<'a>(parts: impl IntoIterator<Item = &'a Batch>) -> Self {
        let mut parts = parts.into_iter().peekable();
        let Some(first) = parts.next() else { return Self::empty() };
        if parts.peek().is_none() {
            return first.clone();
        }
        let mut whole = BatchBuilder::default();
        for part in std::iter::once(first).chain(parts) {
            (0..part.len()).for_each(|row| _ = whole.copy(part, row));
        }
        whole.finish().with_received_millis(first.received_millis)
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    pub fn with_received_millis(self, received_millis: i64) -> Self {
        Self { received_millis, ..self }
    }

    /// The same events with other bodies: one span of `data` for each row.
    pub fn with_bodies(self, data: Bytes, spans: Vec<Span>) -> Self {
        debug_assert_eq!(spans.len(), self.len());
        Self { data, spans: Arc::new(spans), ..self }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn body(&self, row: usize) -> &[u8] {
        &self.data[self.spans[row].range()]
    }

    #[inline]
    pub fn bodies(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let data: &[u8] = &self.data;
        self.spans.iter().map(move |span| &data[span.range()])
    }

    /// The buffer that [`spans`](Self::spans) point into. It may hold other bytes too.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The bodies as one slice of LF-terminated lines, if that is how they lie in the buffer.
    pub fn as_lines(&self) -> Option<&[u8]> {
        let data: &[u8] = &self.data;
        let start = self.spans.first()?.start;
        let end = self.spans.iter().try_fold(start, |next, span| {
            let follows = span.start == next && data.get(span.end as usize) == Some(&b'\n');
            follows.then_some(span.end + 1)
        })?;
        Some(&data[start as usize..end as usize])
    }

    /// When the runner received these events, in Unix milliseconds.
    pub fn received_millis(&self) -> i64 {
        self.received_millis
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn headers(&self) -> &[(HeaderName, Column)] {
        &self.headers
    }

    pub fn header(&self, name: &str) -> Option<&Column> {
        self.headers.iter().find(|(known, _)| **known == *name).map(|(_, column)| column)
    }

    /// The headers that one event has.
    pub fn headers_of(&self, row: usize) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter().filter_map(move |(name, column)| Some((&**name, column.get(row)?)))
    }

    /// Sets a header on the rows that `column` has a value for. Other rows keep what they had.
    pub fn set_header(&mut self, name: impl Into<HeaderName>, column: Column) {
        self.merge_header(name.into(), column, |old, new| new.or(&old));
    }

    /// Sets a header on the rows that do not have it yet.
    pub fn fill_header(&mut self, name: impl Into<HeaderName>, column: Column) {
        self.merge_header(name.into(), column, |old, new| old.or(&new));
    }

    pub fn retain_headers(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.headers.retain(|(name, _)| keep(name));
    }

    /// The events at `rows`, in that order. They share this batch's buffers.
    pub fn select(&self, rows: &[u32]) -> Batch {
        Self {
            data: self.data.clone(),
            spans: Arc::new(pick(&self.spans, rows)),
            headers: self.map_columns(|column| column.select(rows)),
            received_millis: self.received_millis,
            origin: self.origin.select(rows),
        }
    }

    /// The events whose row `keep` accepts.
    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Batch {
        let rows: Vec<u32> = (0..self.len() as u32).filter(|&row| keep(row as usize)).collect();
        if rows.len() == self.len() { self.clone() } else { self.select(&rows) }
    }

    /// The total length of the bodies.
    pub fn body_bytes(&self) -> usize {
        self.spans.iter().map(|span| span.len()).sum()
    }

    /// The memory that this batch keeps alive, in bytes.
    pub fn weight(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(_, column)| column.weight()).sum();
        FIXED_WEIGHT + self.data.len() + size_of_val(self.spans()) + self.origin.weight() + headers
    }

    /// An equal batch in buffers of its own, if this one uses under `1 / divisor` of its buffer.
    pub fn compact_below(self, divisor: usize) -> Batch {
        let used = self.body_bytes() + self.len();
        if used * divisor >= self.data.len() {
            return self;
        }
        let (data, spans) = pack(self.bodies(), used);
        Self { headers: self.map_columns(Column::compact), ..self }.with_bodies(data, spans)
    }

    fn map_columns(&self, map: impl Fn(&Column) -> Column) -> Vec<(HeaderName, Column)> {
        self.headers.iter().map(|(name, column)| (name.clone(), map(column))).collect()
    }

    fn merge_header(&mut self, name: HeaderName, new: Column, merge: fn(Column, Column) -> Column) {
        match self.headers.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = merge(old.clone(), new),
            None => self.headers.push((name, new)),
        }
    }
}

/// Copies bodies into one buffer, as lines, so that [`Batch::as_lines`] holds for the result.
fn pack(bodies: impl IntoIterator<Item: AsRef<[u8]>>, capacity: usize) -> (Bytes, Vec<Span>) {
    let mut data = Vec::with_capacity(capacity);
    let spans = bodies.into_iter().map(|body| append_line(&mut data, body.as_ref())).collect();
    data.shrink_to_fit();
    (data.into(), spans)
}

#[inline]
pub(crate) fn append_line(data: &mut Vec<u8>, body: &[u8]) -> Span {
    let span = Span::append(data, body);
    data.push(b'\n');
    span
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_shares_the_buffer_until_it_is_compacted() {
        let mut batch = Batch::from_bodies(["a long first body", "b", "c"]);
        batch.set_header("kind", [Some("x"), None, Some("z")].into_iter().collect());

        let selected = batch.select(&[1, 2]);
        assert_eq!(selected.data().as_ptr(), batch.data().as_ptr());

        let compact = selected.compact_below(4);
        assert_eq!(&compact.data()[..], b"b\nc\n");
        assert_eq!(compact.headers_of(0).count(), 0);
        assert_eq!(compact.headers_of(1).collect::<Vec<_>>(), [("kind", &b"z"[..])]);
    }

    #[test]
    fn only_adjacent_rows_are_lines() {
        let batch = Batch::from_bodies(["a", "", "c"]);
        assert_eq!(batch.as_lines(), Some(&b"a\n\nc\n"[..]));
        assert_eq!(batch.select(&[1, 2]).as_lines(), Some(&b"\nc\n"[..]));
        assert_eq!(batch.select(&[0, 2]).as_lines(), None);
        assert_eq!(Batch::new("a\r\n".into(), vec![Span::new(0, 1)]).as_lines(), None);
    }

    #[test]
    fn setting_wins_over_old_values_and_filling_yields_to_them() {
        let values = |batch: &Batch| -> Vec<_> {
            (0..2).map(|row| batch.header("h").unwrap().get(row).map(<[u8]>::to_vec)).collect()
        };
        let mut batch = Batch::from_bodies(["a", "b"]);
        batch.set_header("h", [Some("1"), None].into_iter().collect());
        batch.fill_header("h", Column::constant("2"));
        assert_eq!(values(&batch), [Some(b"1".to_vec()), Some(b"2".to_vec())]);
        batch.set_header("h", [None, Some("3")].into_iter().collect());
        assert_eq!(values(&batch), [Some(b"1".to_vec()), Some(b"3".to_vec())]);
    }
}
