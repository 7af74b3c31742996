use std::sync::Arc;

use bytes::Bytes;

use crate::span::{Span, pick};

/// The values of one header across a batch.
#[derive(Clone, Debug)]
pub enum Column {
    /// Every row has this value.
    Constant(Bytes),
    /// A span of `data` for each row, or [`Column::ABSENT`].
    PerRow { data: Bytes, spans: Arc<Vec<Span>> },
}

impl Column {
    /// The span of a row that lacks the header. It lies outside every buffer.
    pub const ABSENT: Span = Span { start: u32::MAX, end: u32::MAX };

    pub fn constant(value: impl Into<Bytes>) -> Self {
        Self::Constant(value.into())
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        match self {
            Self::Constant(value) => Some(value),
            Self::PerRow { data, spans } => data.get(spans[row].range()),
        }
    }

    /// This column's values, and those of `fallback` for the rows that have none.
    pub fn or(self, fallback: &Column) -> Column {
        match &self {
            Self::PerRow { spans, .. } if spans.contains(&Self::ABSENT) => {
                (0..spans.len()).map(|row| self.get(row).or(fallback.get(row))).collect()
            }
            _ => self,
        }
    }

    /// An equal column that keeps alive only the bytes that its rows use.
    pub fn compact(&self) -> Column {
        match self {
            Self::Constant(_) => self.clone(),
            Self::PerRow { spans, .. } => (0..spans.len()).map(|row| self.get(row)).collect(),
        }
    }

    pub(crate) fn select(&self, rows: &[u32]) -> Column {
        match self {
            Self::Constant(_) => self.clone(),
            Self::PerRow { data, spans } => {
                Self::PerRow { data: data.clone(), spans: Arc::new(pick(spans, rows)) }
            }
        }
    }

    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Constant(value) => value.len(),
            Self::PerRow { data, spans } => data.len() + size_of_val(spans.as_slice()),
        }
    }
}

impl<V: AsRef<[u8]>> FromIterator<Option<V>> for Column {
    fn from_iter<I: IntoIterator<Item = Option<V>>>(values: I) -> Self {
        let values = values.into_iter();
        let mut column = ColumnBuilder::with_capacity(values.size_hint().0);
        values.for_each(|value| column.push(value.as_ref().map(AsRef::as_ref)));
        column.finish()
    }
}

/// Builds a [`Column`] a row at a time.
#[derive(Debug, Default)]
pub struct ColumnBuilder {
    data: Vec<u8>,
    spans: Vec<Span>,
}

impl ColumnBuilder {
    pub fn with_capacity(rows: usize) -> Self {
        Self { data: Vec::new(), spans: Vec::with_capacity(rows) }
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        self.spans.push(value.map_or(Column::ABSENT, |value| Span::append(&mut self.data, value)));
    }

    /// Makes the column `rows` long; rows that this adds lack the header.
    #[inline]
    pub fn resize(&mut self, rows: usize) {
        self.spans.resize(rows, Column::ABSENT);
    }

    pub fn finish(mut self) -> Column {
        self.data.shrink_to_fit();
        Column::PerRow { data: self.data.into(), spans: Arc::new(self.spans) }
    }
}
