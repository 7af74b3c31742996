use std::fmt::Write;

use flowctl_codec::{Format, Printable, is_hazard};
use flowctl_event::template::Template;
use flowctl_event::{Batch, Column, TIMESTAMP_HEADER};
use flowctl_plugin::settings::TimeZone;
use flowctl_plugin::{
    BuildContext, Output, Plugin, Rejection, Result, SettingError, Sink, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::stdout;

/// Every line repeats the headers, so a batch's text is made and written a part at a time.
const BYTES_PER_WRITE: usize = 256 << 10;

/// Prints each event as one line on standard output. Text in any script is shown as text; control
/// characters and bytes that are not UTF-8 are escaped.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `text` for the body alone, `json` for what the `file` sink writes, or a template. There,
    /// `%{body}` is the body, `%{headers}` is all headers as `{a=1, b=2}`, and a missing header
    /// is left empty.
    #[serde(default = "default_format")]
    format: String,
    /// The time zone of the time escapes in `format`.
    #[serde(default)]
    time_zone: TimeZone,
}

fn default_format() -> String {
    "%{headers} %{body}".into()
}

impl Plugin for Settings {
    const TYPE: &'static str = "logger";
    type Built = Output;

    fn build(self, _: &mut BuildContext) -> Result<Output, SettingError> {
        let format = match &*self.format {
            "json" => return Ok(Output::plain(|_| JsonLogger)),
            "text" => "%{body}",
            template => template,
        };
        let template: Template =
            format.parse().map_err(|error| SettingError::in_template("format", error))?;
        if template.header_names().next().is_none() {
            return Err(SettingError::new("format", "this format shows nothing of the event")
                .help("write `text`, `json`, or a template such as `%{headers} ::: %{body}`"));
        }
        let template = template.lenient().in_zone(self.time_zone.rules());
        Ok(Output::plain(move |_| Logger(template.clone())))
    }
}

struct Logger(Template);

#[async_trait]
impl Sink for Logger {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let (mut rejected, mut next) = (Vec::new(), 0);
        while next < batch.len() {
            let rows = rows_for_one_write(batch, next);
            next += rows.len();
            let shown = self.shown(&batch.select(&rows));
            let (mut renderer, mut text) = (self.0.renderer(&shown), Vec::new());
            for (index, &row) in rows.iter().enumerate() {
                let start = text.len();
                match renderer.render(index, &mut text) {
                    Ok(()) => text.push(b'\n'),
                    Err(error) => {
                        text.truncate(start);
                        rejected.push(Rejection::new(row as usize, error.to_string()));
                    }
                }
            }
            print(text).await?;
        }
        Ok(rejected)
    }
}

impl Logger {
    /// The batch with a printable header for each name in the template.
    fn shown(&self, batch: &Batch) -> Batch {
        let mut shown = batch.clone();
        shown.retain_headers(|name| name == TIMESTAMP_HEADER);
        for name in self.0.header_names() {
            let column = batch.header(name);
            let text = |row| match name {
                "body" => Some(Printable(batch.body(row)).to_string()),
                "headers" => Some(all_headers(batch, row)),
                _ => Some(Printable(column?.get(row)?).to_string()),
            };
            shown.set_header(name, (0..batch.len()).map(text).collect::<Column>());
        }
        shown
    }
}

fn rows_for_one_write(batch: &Batch, first: usize) -> Vec<u32> {
    let mut bytes = 0;
    let rows = (first..batch.len()).take_while(|&row| {
        let has_room = bytes < BYTES_PER_WRITE;
        let headers = batch.headers_of(row).map(|(name, value)| name.len() + value.len());
        bytes += 1 + batch.body(row).len() + headers.sum::<usize>();
        has_room
    });
    rows.map(|row| row as u32).collect()
}

fn all_headers(batch: &Batch, row: usize) -> String {
    let mut text = String::from("{");
    for (index, (name, value)) in batch.headers_of(row).enumerate() {
        let comma = if index == 0 { "" } else { ", " };
        let _ = write!(text, "{comma}{}={}", Printable(name.as_bytes()), Printable(value));
    }
    text + "}"
}

struct JsonLogger;

#[async_trait]
impl Sink for JsonLogger {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        for lines in Format::Json.encode(batch.clone()) {
            // JSON leaves some characters bare that a terminal acts on.
            let mut text = String::with_capacity(lines.len());
            for character in str::from_utf8(&lines)?.chars() {
                if character != '\n' && is_hazard(character) {
                    write!(text, "\\u{:04x}", u32::from(character))?;
                } else {
                    text.push(character);
                }
            }
            print(text.into()).await?;
        }
        Ok(Vec::new())
    }
}

async fn print(text: Vec<u8>) -> Result<()> {
    let written = stdout::write(text).await;
    written.map_err(|error| format!("cannot write to standard output: {error}").into())
}
