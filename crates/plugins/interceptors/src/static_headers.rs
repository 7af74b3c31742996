use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_event::{Batch, Column};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, KeepExisting};

/// Sets the same headers on every event.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Static {
    /// The value of each header.
    headers: BTreeMap<Header, String>,
    /// Leaves a header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
}

impl Plugin for Static {
    const TYPE: &'static str = "static";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        if self.headers.is_empty() {
            return Err(SettingError::new("headers", "there is no header to set")
                .help("write them like `headers: {env: production}`"));
        }
        let columns = self.headers.into_iter().map(|(name, value)| (name, Column::constant(value)));
        Ok(Arc::new(Constants { columns: columns.collect(), keep_existing: self.keep_existing }))
    }
}

struct Constants {
    columns: Vec<(Header, Column)>,
    keep_existing: KeepExisting,
}

impl Interceptor for Constants {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let columns = self.columns.iter().map(|(header, column)| (header, column.clone()));
        self.keep_existing.set_all(input, columns).into()
    }
}
