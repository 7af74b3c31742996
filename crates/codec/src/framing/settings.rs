use std::str::FromStr;
use std::sync::Arc;

use flowctl_plugin::SettingError;
use flowctl_plugin::settings::{Duration, HELP, Pattern, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::start::RecordStart;

/// The size at which a line is split.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct MaxLineSize(pub Size);

impl MaxLineSize {
    const LEAST: Size = Size(16);
    const MOST: Size = Size::mib(64);
}

impl Default for MaxLineSize {
    fn default() -> Self {
        Self(Size::mib(1))
    }
}

/// A character encoding, by any of its labels in the WHATWG Encoding Standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

flowctl_plugin::text_setting!(Encoding, "encoding");

impl Default for Encoding {
    fn default() -> Self {
        Self(encoding_rs::UTF_8)
    }
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or_else(
            || {
                format!(
                    "unknown encoding{HELP}use a label of the WHATWG Encoding Standard, such as \
                 `utf-8`, `utf-16`, `gbk`, `gb18030`, `big5`, `shift_jis`, `euc-kr` or `latin1`"
                )
            },
        )
    }
}

impl Serialize for Encoding {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0.name().to_ascii_lowercase())
    }
}

/// Joins lines into one event, such as a message and its stack trace.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Multiline {
    /// A line that matches this regular expression starts an event. Any other line is added to
    /// the event before it.
    pub start: Pattern,
    /// An event is complete once nothing has followed it for this long.
    #[serde(default = "Multiline::default_timeout")]
    pub timeout: Duration,
    /// An event with more lines than this, or more bytes than `max_line_size`, is split between
    /// two lines and counted in `records_split`.
    #[serde(default = "Multiline::default_max_lines")]
    #[schemars(range(min = 1))]
    pub max_lines: usize,
}

impl Multiline {
    fn default_timeout() -> Duration {
        Duration::secs(1)
    }

    fn default_max_lines() -> usize {
        1000
    }
}

/// The checked settings that every line source has. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Framing(pub(super) Arc<Rules>);

#[derive(Debug)]
pub(super) struct Rules {
    pub max_size: usize,
    pub encoding: Encoding,
    pub multiline: Option<Joining>,
}

#[derive(Debug)]
pub(super) struct Joining {
    pub start: RecordStart,
    pub timeout: std::time::Duration,
    pub max_lines: usize,
}

impl Framing {
    /// Takes the settings `max_line_size`, `encoding` and `multiline`.
    pub fn new(
        MaxLineSize(size): MaxLineSize,
        encoding: Encoding,
        multiline: Option<Multiline>,
    ) -> Result<Self, SettingError> {
        let (least, most) = (MaxLineSize::LEAST, MaxLineSize::MOST);
        if !(least..=most).contains(&size) {
            let message = format!("`max_line_size` must be from {least} to {most}");
            return Err(SettingError::new("max_line_size", message));
        }
        let compile = |Multiline { start, timeout, max_lines }| {
            let start = RecordStart::new(start.as_str())
                .map_err(|error| SettingError::new("multiline.start", error))?;
            Ok(Joining { start, timeout: timeout.0, max_lines })
        };
        let multiline = multiline.map(compile).transpose()?;
        Ok(Self(Arc::new(Rules { max_size: size.0 as usize, encoding, multiline })))
    }

    /// The most raw bytes that one event holds.
    pub fn max_size(&self) -> usize {
        self.0.max_size
    }

    /// After how much silence a multiline record is complete, if lines are joined.
    pub fn timeout(&self) -> Option<std::time::Duration> {
        self.0.multiline.as_ref().map(|multiline| multiline.timeout)
    }
}
