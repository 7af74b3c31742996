use flowctl::plugin::{event::Batch, *};
use tokio::io::{AsyncWriteExt, stdout};

/// Prints each event as `{headers} ::: body`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

impl Plugin for Settings {
    const TYPE: &'static str = "printer";
    type Built = Output;

    fn build(self, _: &mut BuildContext) -> Result<Output, SettingError> {
        Ok(Output::plain(Printer))
    }
}

struct Printer(Reporter);

#[async_trait]
impl Sink for Printer {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let mut text = String::new();
        for (row, body) in batch.bodies().enumerate() {
            let headers = batch.headers_of(row).map(|(k, v)| format!("{k}={}", v.escape_ascii()));
            let headers = headers.collect::<Vec<_>>().join(", ");
            text += &format!("{{{headers}}} ::: {}\n", body.escape_ascii());
        }
        let mut out = stdout();
        out.write_all(text.as_bytes()).await?;
        out.flush().await?;
        self.0.count("bytes_printed", text.len() as u64);
        Ok(Vec::new())
    }
}
