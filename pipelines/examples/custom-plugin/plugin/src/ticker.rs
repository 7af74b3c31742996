use flowctl::plugin::event::{Batch, Column};
use flowctl::plugin::settings::Duration;
use flowctl::plugin::*;

/// Makes an event with a random UUID, again and again.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ticker {
    /// The text before the UUID.
    prefix: String,
    /// The value of the `author` header.
    author: String,
    /// The pause between events.
    #[serde(default = "one_second")]
    interval: Duration,
}

fn one_second() -> Duration {
    Duration::secs(1)
}

impl Plugin for Ticker {
    const TYPE: &'static str = "ticker";
    type Built = Input;

    fn build(self, _: &mut BuildContext) -> Result<Input, SettingError> {
        if self.interval.0.is_zero() {
            return Err(SettingError::new("interval", "the interval must be above zero"));
        }
        Ok(Input::reader(self))
    }
}

#[async_trait]
impl Source for Ticker {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        // `run --once` passes over a source that has no end.
        if context.once {
            return Ok(());
        }
        loop {
            let mut batch =
                Batch::from_bodies([format!("{}{}", self.prefix, uuid::Uuid::new_v4())]);
            batch.set_header("author", Column::constant(self.author.clone()));
            outlet.send(batch, Vec::new()).await?;
            tokio::select! {
                () = tokio::time::sleep(self.interval.0) => {}
                () = outlet.stopping() => return Ok(()),
            }
        }
    }
}
