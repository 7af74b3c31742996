//! Rendering one event.

use jiff::Timestamp;

use super::{Part, Template, clock};
use crate::{Batch, Column, Span, TIMESTAMP_HEADER};

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4_095;

/// Why an event has no rendering. Such an event is a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unrenderable {
    #[error("header `{0}` is missing or empty, and the template gives no `%{{{0}:-fallback}}`")]
    MissingHeader(String),
    #[error("header `timestamp` is not a time in Unix milliseconds")]
    BadTimestamp,
    #[error("a name in the path would be over {LONGEST_NAME} bytes long")]
    LongName,
    #[error("the path would be over {LONGEST_PATH} bytes long")]
    LongPath,
    #[error("the path ends without a file name")]
    NoFileName,
    #[error("the path holds a NUL character")]
    Nul,
}

/// A template bound to the columns of one batch.
pub struct Renderer<'a> {
    template: &'a Template,
    /// For each part, the column that it reads.
    columns: Vec<Option<&'a Column>>,
    timestamps: Option<&'a Column>,
    received_millis: i64,
    /// The time last rendered, and for each part its place in `time_text`.
    time: Option<i64>,
    time_spans: Vec<Span>,
    time_text: Vec<u8>,
}

impl Template {
    pub fn renderer<'a>(&'a self, batch: &'a Batch) -> Renderer<'a> {
        let column_of = |part: &Part| match part {
            Part::Header { name, .. } => batch.header(name),
            _ => None,
        };
        Renderer {
            template: self,
            columns: self.parts.iter().map(column_of).collect(),
            timestamps: batch.header(TIMESTAMP_HEADER),
            received_millis: batch.received_millis(),
            time: None,
            time_spans: Vec::new(),
            time_text: Vec::new(),
        }
    }
}

impl Renderer<'_> {
    /// Appends the text for one row. After an error, `out` may hold a part of it.
    pub fn render(&mut self, row: usize, out: &mut Vec<u8>) -> Result<(), Unrenderable> {
        let Template { parts, path_reserve, .. } = self.template;
        let start = out.len();
        for (index, part) in parts.iter().enumerate() {
            match part {
                Part::Literal(text) => out.extend_from_slice(text),
                Part::Header { name, fallback } => {
                    let value = self.columns[index].and_then(|column| column.get(row));
                    match (value.filter(|value| !value.is_empty()), fallback) {
                        (Some(value), _) if path_reserve.is_some() => encode_name(value, out)?,
                        (Some(value), _) => out.extend_from_slice(value),
                        (None, Some(fallback)) => out.extend_from_slice(fallback.as_bytes()),
                        (None, None) => return Err(Unrenderable::MissingHeader(name.clone())),
                    }
                }
                Part::Time(_) => {
                    self.set_time(row).ok_or(Unrenderable::BadTimestamp)?;
                    out.extend_from_slice(&self.time_text[self.time_spans[index].range()]);
                }
            }
        }
        path_reserve.map_or(Ok(()), |reserve| check_path(&out[start..], reserve))
    }

    #[inline]
    pub(super) fn millis(&self, row: usize) -> Option<i64> {
        let header = self.timestamps.and_then(|column| column.get(row));
        header.map_or(Some(self.received_millis), clock::parse_millis)
    }

    /// The header columns that differ from row to row.
    pub(super) fn varying_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().flatten().copied().filter(|column| varies(column))
    }

    pub(super) fn time_varies(&self) -> bool {
        self.timestamps.is_some_and(varies)
    }

    fn set_time(&mut self, row: usize) -> Option<()> {
        let millis = self.millis(row)?;
        if self.time == Some(millis) {
            return Some(());
        }
        let Template { parts, zone, rounding, .. } = self.template;
        let exact = Timestamp::from_millisecond(millis).ok()?;
        let rounded = match rounding {
            Some(rounding) => rounding.apply(exact, zone)?,
            None => exact.to_zoned_datetime(zone.clone()),
        };
        self.time = Some(millis);
        self.time_text.clear();
        self.time_spans.clear();
        for part in parts {
            let start = self.time_text.len();
            if let Part::Time(field) = part {
                field.render(exact, &rounded, &mut self.time_text);
            }
            self.time_spans.push(Span::new(start, self.time_text.len()));
        }
        Some(())
    }
}

fn varies(column: &Column) -> bool {
    matches!(column, Column::PerRow { .. })
}

/// Percent-encodes whatever would leave the folder, hide the file or not be text.
fn encode_name(value: &[u8], out: &mut Vec<u8>) -> Result<(), Unrenderable> {
    if value.len() > LONGEST_NAME {
        return Err(Unrenderable::LongName);
    }
    let start = out.len();
    let encode = |bytes: &[u8], out: &mut Vec<u8>| {
        out.extend(bytes.iter().flat_map(|byte| format!("%{byte:02X}").into_bytes()));
    };
    for chunk in value.utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            let bytes = &chunk.valid().as_bytes()[at..at + c.len_utf8()];
            let hides = matches!(c, '.' | '_') && out.len() == start;
            if hides || matches!(c, '/' | '%') || c.is_control() {
                encode(bytes, out);
            } else {
                out.extend_from_slice(bytes);
            }
        }
        encode(chunk.invalid(), out);
    }
    Ok(())
}

fn check_path(path: &[u8], reserve: usize) -> Result<(), Unrenderable> {
    let mut names = path.rsplit(|&byte| byte == b'/');
    let file_name = names.next().unwrap_or_default();
    if matches!(file_name, b"" | b"." | b"..") {
        Err(Unrenderable::NoFileName)
    } else if file_name.len() + reserve > LONGEST_NAME || names.any(|n| n.len() > LONGEST_NAME) {
        Err(Unrenderable::LongName)
    } else if path.len() + reserve > LONGEST_PATH {
        Err(Unrenderable::LongPath)
    } else if path.contains(&0) {
        Err(Unrenderable::Nul)
    } else {
        Ok(())
    }
}
