//! Cuts a batch into the bodies of requests.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use flowctl_codec::Compression;
use flowctl_plugin::Rows;
use flowctl_plugin::event::Batch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Batches lighter than this are copied together, so that a backlog of them is not a request each.
const SMALL_BATCH_WEIGHT: usize = 32 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Each event's body, and a newline.
    #[default]
    Text,
    /// One `{"headers":{...},"body":"..."}` a line. What is not UTF-8 goes in `body_base64` or
    /// `headers_base64`.
    Json,
    /// An array of those objects, as Flume's http source and flowctl's take by default.
    Flume,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; charset=utf-8",
            Self::Json => "application/x-ndjson",
            Self::Flume => "application/json; charset=utf-8",
        }
    }
}

pub struct Packing {
    pub format: Format,
    pub compression: Compression,
    pub max_events: usize,
    pub max_bytes: usize,
}

/// Consecutive events of a batch, each encoded as a line.
pub struct Lines {
    pub first_row: usize,
    text: Bytes,
    /// Where each event starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Packing {
    /// The first events that wait, as many as might fit one request.
    pub fn front_of(&self, waiting: &[Rows<'_>]) -> Batch {
        let names = |batch| Batch::headers(batch).iter().map(|(name, _)| name);
        let is_small = |rows: &Rows| rows.batch.weight() < SMALL_BATCH_WEIGHT;
        let mut runs = waiting
            .chunk_by(|a, b| is_small(a) && is_small(b) && names(a.batch).eq(names(b.batch)));
        let (mut events, mut bytes, mut parts) = (0, 0, Vec::new());
        for Rows { batch, range } in runs.next().unwrap_or_default() {
            let fits = |&row: &usize| {
                (events, bytes) = (events + 1, bytes + batch.body(row).len() + 1);
                events == 1 || (events <= self.max_events && bytes <= self.max_bytes)
            };
            let end = range.start + range.clone().take_while(fits).count();
            parts.push(Rows { batch, range: range.start..end }.to_batch());
            if end < range.end {
                break;
            }
        }
        Batch::concat(&parts)
    }

    pub fn encode<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = Lines> + use<'a> {
        let is_text = self.format == Format::Text;
        let format =
            if is_text { flowctl_codec::Format::Text } else { flowctl_codec::Format::Json };
        let mut row = 0;
        format.encode(batch.clone()).map(move |text| {
            let (first_row, mut bounds, mut end) = (row, vec![0], 0);
            while end < text.len() {
                // A body may hold newlines, but its JSON cannot.
                end += 1 + match is_text {
                    true => batch.body(row).len(),
                    false => memchr::memchr(b'\n', &text[end..]).unwrap_or_default(),
                };
                bounds.push(end);
                row += 1;
            }
            Lines { first_row, text, bounds }
        })
    }

    /// The events of each request, as indexes into `lines`.
    pub fn requests(&self, Lines { bounds, .. }: &Lines) -> Vec<Range<usize>> {
        let room = self.max_bytes.saturating_sub(usize::from(self.format == Format::Flume));
        let (mut requests, mut start) = (Vec::new(), 0);
        while start + 1 < bounds.len() {
            let fitting = bounds[start + 1..].partition_point(|end| end - bounds[start] <= room);
            let end = start + fitting.clamp(1, self.max_events);
            requests.push(std::mem::replace(&mut start, end)..end);
        }
        requests
    }

    pub fn body(&self, lines: &Lines, events: Range<usize>) -> io::Result<Bytes> {
        let (start, end) = (lines.bounds[events.start], lines.bounds[events.end]);
        let plain = match self.format {
            Format::Text if self.max_events == 1 => lines.text.slice(start..end - 1),
            Format::Text | Format::Json => lines.text.slice(start..end),
            Format::Flume => {
                let mut array = [b"[", &lines.text[start..end - 1], b"]"].concat();
                let separators = &lines.bounds[events.start + 1..events.end];
                separators.iter().for_each(|bound| array[bound - start] = b',');
                array.into()
            }
        };
        Ok(self.compression.member(vec![plain])?.pop().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(format: Format, max_events: usize, max_bytes: usize, events: &[&str]) -> Vec<Bytes> {
        let packing = Packing { format, compression: Compression::None, max_events, max_bytes };
        let lines = packing.encode(&Batch::from_bodies(events)).next().unwrap();
        packing.requests(&lines).into_iter().map(|it| packing.body(&lines, it).unwrap()).collect()
    }

    #[test]
    fn requests_keep_to_both_limits_and_never_cut_an_event() {
        let events = ["a", "b\nb", "long one", "", "d", "e"];
        assert_eq!(
            bodies(Format::Text, 2, 6, &events),
            ["a\nb\nb\n", "long one\n", "\nd\n", "e\n"]
        );
        assert_eq!(bodies(Format::Text, 1, 100, &events), events);
        let array = r#"[{"headers":{},"body":"a"},{"headers":{},"body":"b\nb"}]"#;
        assert_eq!(bodies(Format::Flume, 9, array.len(), &events)[0], array);
        assert_eq!(bodies(Format::Flume, 9, array.len() - 1, &events[..2]).len(), 2);
    }
}
