//! Flume's events to a batch: bodies stay where they are, and headers become columns.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use flowctl_event::{Batch, Column, ColumnBuilder, Span};

use super::{Error, Reader};

/// The most header names that the events of one batch may have between them.
pub const MAX_HEADER_NAMES: usize = 1024;
/// A column may cost a span for each event, also for those that lack the header. This bounds the
/// spans of a batch, at 16 MiB.
const MAX_SPANS: usize = 2 << 20;

/// Collects events that lie in one buffer.
///
/// Neighbours mostly have the same headers, byte for byte. Such a run costs one comparison for
/// each event, and its headers are read once.
#[derive(Default)]
pub struct EventDecoder<'a> {
    bodies: Vec<Span>,
    /// The first row of the present run, and its encoded headers.
    run: Option<(usize, &'a [u8])>,
    columns: Vec<(&'a [u8], Values<'a>)>,
    by_name: HashMap<&'a [u8], usize>,
}

impl<'a> EventDecoder<'a> {
    /// Reads one event. After an error the decoder is of no more use.
    #[inline]
    pub fn read(&mut self, reader: &mut Reader<'a>) -> Result<(), Error> {
        match self.run {
            Some((_, headers)) if starts_with(reader.rest(), headers) => {
                reader.fixed(headers.len())?;
            }
            _ => {
                self.end_run()?;
                self.run = Some((self.bodies.len(), reader.skip_map()?));
            }
        }
        self.bodies.push(reader.span()?);
        if self.bodies.len() > MAX_SPANS { Err(Error::TooManyEvents) } else { Ok(()) }
    }

    /// `data` is the buffer that was read. In a name, what is not UTF-8 becomes U+FFFD.
    pub fn finish(mut self, data: Bytes) -> Result<Batch, Error> {
        self.end_run()?;
        let mut batch = Batch::new(data, self.bodies);
        for (name, values) in self.columns {
            batch.set_header(String::from_utf8_lossy(name), values.finish(batch.len()));
        }
        Ok(batch)
    }

    fn end_run(&mut self) -> Result<(), Error> {
        let Some((start, headers)) = self.run.take() else { return Ok(()) };
        let (rows, mut next) = (start..self.bodies.len(), 0);
        self.check_size()?;
        Reader::new(headers).map(|name, value| {
            // Names mostly come in the same order, which spares hashing them.
            let is_next = self.columns.get(next).is_some_and(|(known, _)| *known == name);
            let index = if is_next { next } else { self.column_of(name)? };
            self.columns[index].1.set(rows.clone(), value);
            next = index + 1;
            Ok(())
        })
    }

    fn column_of(&mut self, name: &'a [u8]) -> Result<usize, Error> {
        let index = *self.by_name.entry(name).or_insert(self.columns.len());
        if index == self.columns.len() {
            self.columns.push((name, Values::Same { value: &[], rows: 0 }));
            self.check_size()?;
        }
        Ok(index)
    }

    fn check_size(&self) -> Result<(), Error> {
        if self.columns.len() > MAX_HEADER_NAMES {
            Err(Error::TooManyNames)
        } else if self.bodies.len() * (1 + self.columns.len()) > MAX_SPANS {
            Err(Error::TooManyEvents)
        } else {
            Ok(())
        }
    }
}

/// Spares the call to `memcmp` for the commonest headers, which are none.
#[inline]
fn starts_with(data: &[u8], headers: &[u8]) -> bool {
    if let [only] = headers { data.first() == Some(only) } else { data.starts_with(headers) }
}

/// One header's values so far.
enum Values<'a> {
    /// The first `rows` rows all have this value.
    Same {
        value: &'a [u8],
        rows: usize,
    },
    Varied(ColumnBuilder),
}

impl<'a> Values<'a> {
    /// Of a name that an event repeats, the last value holds, as in Java's map.
    fn set(&mut self, run: Range<usize>, new: &'a [u8]) {
        match self {
            Self::Same { value, rows } if *rows == run.start && (*rows == 0 || *value == new) => {
                (*value, *rows) = (new, run.end);
            }
            Self::Same { value, rows } => {
                *self = Self::Varied(repeated(value, *rows));
                self.set(run, new);
            }
            Self::Varied(column) => {
                column.resize(run.start);
                run.for_each(|_| column.push(Some(new)));
            }
        }
    }

    fn finish(self, len: usize) -> Column {
        let mut column = match self {
            // A copy, since a selection must not keep the whole buffer alive through its headers.
            Self::Same { value, rows } if rows == len => return Column::constant(value.to_vec()),
            Self::Same { value, rows } => repeated(value, rows),
            Self::Varied(column) => column,
        };
        column.resize(len);
        column.finish()
    }
}

fn repeated(value: &[u8], rows: usize) -> ColumnBuilder {
    let mut column = ColumnBuilder::with_capacity(rows);
    (0..rows).for_each(|_| column.push(Some(value)));
    column
}
