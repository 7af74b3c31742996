use crate::batch::append_line;
use crate::{Batch, ColumnBuilder, HeaderName, Span};

/// Builds a [`Batch`] an event at a time, copying each. Input that already lies in one buffer is
/// cheaper through [`Batch::new`].
#[derive(Debug, Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    spans: Vec<Span>,
    headers: Vec<(HeaderName, ColumnBuilder)>,
}

impl BatchBuilder {
    /// Adds an event with no headers yet.
    pub fn push(&mut self, body: &[u8]) -> &mut Self {
        self.spans.push(append_line(&mut self.data, body));
        self
    }

    /// Adds one event of another batch, with its headers.
    pub fn copy(&mut self, batch: &Batch, row: usize) -> &mut Self {
        self.push(batch.body(row));
        batch.headers_of(row).fold(self, |event, (name, value)| event.header(name, value))
    }

    /// Sets a header on the event pushed last.
    pub fn header(&mut self, name: &str, value: &[u8]) -> &mut Self {
        let index = self.headers.iter().position(|(known, _)| **known == *name);
        let index = index.unwrap_or_else(|| {
            self.headers.push((name.into(), ColumnBuilder::default()));
            self.headers.len() - 1
        });
        let column = &mut self.headers[index].1;
        column.resize(self.spans.len().saturating_sub(1));
        column.push(Some(value));
        self
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// How many different header names the events have.
    pub fn header_names(&self) -> usize {
        self.headers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn finish(mut self) -> Batch {
        self.data.shrink_to_fit();
        let mut batch = Batch::new(self.data.into(), self.spans);
        for (name, mut column) in self.headers {
            column.resize(batch.len());
            batch.set_header(name, column.finish());
        }
        batch
    }
}
