use std::sync::Arc;

use flowctl_event::{Batch, Column, Span};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::fmt::Hyphenated;
use xxhash_rust::xxh3::xxh3_128;

use crate::field::{Header, KeepExisting};

const MAX_PREFIX_BYTES: usize = 256;

/// Gives each event a UUID. An event that is read again after a crash gets the same one, and no
/// two events share one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct UniqueId {
    /// The header to set.
    header: Header,
    /// Text to put before the UUID.
    prefix: String,
    /// Leaves the header alone if the event already has it, so that an id survives many hops.
    keep_existing: KeepExisting,
}

impl Default for UniqueId {
    fn default() -> Self {
        Self {
            header: Header("id".into()),
            prefix: String::new(),
            keep_existing: KeepExisting(true),
        }
    }
}

impl Plugin for UniqueId {
    const TYPE: &'static str = "uuid";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        if self.prefix.len() > MAX_PREFIX_BYTES {
            let message = format!("a prefix can have at most {MAX_PREFIX_BYTES} bytes");
            return Err(SettingError::new("prefix", message));
        }
        Ok(Arc::new(self))
    }
}

impl Interceptor for UniqueId {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let origin = input.origin();
        let width = self.prefix.len() + Hyphenated::LENGTH;
        let mut data = vec![0; width * input.len()];
        // The parts of a split event share an offset, and may share a body too.
        let mut part = 0;
        for (row, (slot, body)) in data.chunks_exact_mut(width).zip(input.bodies()).enumerate() {
            let offset = origin.offset(row);
            part = if row > 0 && origin.offset(row - 1) == offset { part + 1 } else { 0 };
            let key = [origin.id(), u128::from(offset) << 64 | part, xxh3_128(body)];
            let hash = xxh3_128(key.map(u128::to_le_bytes).as_flattened());
            let (prefix, text) = slot.split_at_mut(self.prefix.len());
            prefix.copy_from_slice(self.prefix.as_bytes());
            let id = uuid::Builder::from_custom_bytes(hash.to_be_bytes()).into_uuid();
            id.hyphenated().encode_lower(text);
        }
        let spans = (0..input.len()).map(|row| Span::new(row * width, (row + 1) * width));
        let ids = Column::PerRow { data: data.into(), spans: Arc::new(spans.collect()) };
        self.keep_existing.set_all(input, [(&self.header, ids)]).into()
    }
}
