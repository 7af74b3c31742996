use flowctl_event::Batch;
use flowctl_plugin::{
    BuildContext, Output, Plugin, Rejection, Result, SettingError, Sink, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// Confirms every event and keeps none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {}

impl Plugin for Discard {
    const TYPE: &'static str = "discard";
    type Built = Output;

    fn build(self, _: &mut BuildContext) -> Result<Output, SettingError> {
        Ok(Output::plain(|_| Self {}))
    }
}

#[async_trait]
impl Sink for Discard {
    async fn write(&mut self, _: &Batch) -> Result<Vec<Rejection>> {
        Ok(Vec::new())
    }
}
