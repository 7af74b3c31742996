use std::sync::Arc;

use flowctl_event::{Batch, Column};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, KeepExisting};

/// Sets a header to the time when the event was received, in Unix milliseconds.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timestamp {
    /// The header to set.
    #[serde(default = "Header::timestamp")]
    header: Header,
    /// Leaves the header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
}

impl Plugin for Timestamp {
    const TYPE: &'static str = "timestamp";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        Ok(Arc::new(self))
    }
}

impl Interceptor for Timestamp {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let time = Column::constant(input.received_millis().to_string());
        self.keep_existing.set_all(input, [(&self.header, time)]).into()
    }
}
