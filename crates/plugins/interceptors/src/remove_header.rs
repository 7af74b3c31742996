use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_plugin::settings::Pattern;
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::Header;

/// Removes headers, by name or by pattern.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveHeader {
    /// The names of the headers to remove.
    #[serde(default)]
    headers: Vec<Header>,
    /// Also removes each header whose name has a match, such as `^tmp_`.
    regex: Option<Pattern>,
}

impl Plugin for RemoveHeader {
    const TYPE: &'static str = "remove_header";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        if self.headers.is_empty() && self.regex.is_none() {
            return Err(SettingError::new("", "there is no header to remove")
                .help("list them in `headers`, or give a `regex` for their names"));
        }
        Ok(Arc::new(self))
    }
}

impl Interceptor for RemoveHeader {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let mut batch = input.clone();
        batch.retain_headers(|name| {
            let listed = self.headers.iter().any(|Header(listed)| **listed == *name);
            !listed && !self.regex.as_ref().is_some_and(|regex| regex.is_match(name.as_bytes()))
        });
        batch.into()
    }
}
