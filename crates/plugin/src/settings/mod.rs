//! Types for settings that many plugins share. Each checks its value as it is deserialized.

mod address;
mod pattern;
mod time_zone;
mod units;

pub use address::ListenAddress;
pub use pattern::Pattern;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
pub use time_zone::TimeZone;
pub use units::{Duration, Size};

use crate::SettingError;

/// In a deserialization error, separates the cause from the suggestion.
pub const HELP: &str = "\nhelp: ";

/// Deserializes settings, keeping the place of a mistake.
pub fn from_value<T: DeserializeOwned>(settings: Value) -> Result<T, SettingError> {
    serde_path_to_error::deserialize(settings).map_err(|error| {
        let key = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
            Segment::Unknown => None,
        });
        let text = error.inner().to_string();
        let (message, help) = match text.split_once(HELP) {
            Some((message, help)) => (message.to_owned(), Some(help.to_owned())),
            None => (text, None),
        };
        SettingError { key: key.collect(), message, help }
    })
}

/// Makes a type with `FromStr` a setting that is written as text. `$format` names it in the schema.
#[macro_export]
macro_rules! text_setting {
    ($type:ty, $format:literal) => {
        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(::serde::de::Error::custom)
            }
        }

        impl ::schemars::JsonSchema for $type {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                $format.into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                ::schemars::json_schema!({"type": "string", "format": $format})
            }
        }
    };
}
