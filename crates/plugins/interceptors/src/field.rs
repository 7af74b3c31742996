//! What interceptors share: reading the body or a header, and setting a header.

use std::str::FromStr;

use flowctl_event::{Batch, Column, HeaderName, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// The name of a header, as a setting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Header(pub HeaderName);

flowctl_plugin::text_setting!(Header, "header-name");

impl Header {
    pub fn timestamp() -> Self {
        Self(flowctl_event::TIMESTAMP_HEADER.into())
    }
}

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.is_empty() { Err("a header's name cannot be empty") } else { Ok(Self(name.into())) }
    }
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0)
    }
}

// Whether a header that an event already has wins over the one being set.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct KeepExisting(pub bool);

impl KeepExisting {
    pub fn set(self, batch: &mut Batch, Header(name): &Header, column: Column) {
        if self.0 {
            batch.fill_header(name.clone(), column);
        } else {
            batch.set_header(name.clone(), column);
        }
    }

    /// A copy of `input` with these headers set.
    pub fn set_all<'a>(
        self,
        input: &Batch,
        columns: impl IntoIterator<Item = (&'a Header, Column)>,
    ) -> Batch {
        let mut batch = input.clone();
        columns.into_iter().for_each(|(header, column)| self.set(&mut batch, header, column));
        batch
    }
}

/// A batch's bodies, or its values of one header.
#[derive(Clone, Copy)]
pub enum Texts<'a> {
    PerRow(&'a [u8], &'a [Span]),
    Same(Option<&'a [u8]>),
}

impl<'a> Texts<'a> {
    /// With no `header`, the bodies.
    pub fn of(batch: &'a Batch, header: Option<&Header>) -> Self {
        match header.map(|Header(name)| batch.header(name)) {
            None => Self::PerRow(batch.data(), batch.spans()),
            Some(Some(Column::PerRow { data, spans })) => Self::PerRow(data, spans),
            Some(Some(Column::Constant(value))) => Self::Same(Some(value)),
            Some(None) => Self::Same(None),
        }
    }

    /// `None` for an event that lacks the header.
    #[inline]
    pub fn get(self, row: usize) -> Option<&'a [u8]> {
        match self {
            Self::PerRow(data, spans) => data.get(spans[row].range()),
            Self::Same(value) => value,
        }
    }
}
