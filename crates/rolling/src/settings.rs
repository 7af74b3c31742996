//! The settings that all rolling sinks share.

use std::num::{NonZeroU32, NonZeroU64};

use flowctl_codec::{Compression, Format};
use flowctl_event::template::Template;
use flowctl_plugin::SettingError;
use flowctl_plugin::settings::{Duration, Size, TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::PathRules;
use crate::draft::NAME_OVERHEAD;

/// The default of `max_open_files`.
pub const MAX_OPEN_FILES: NonZeroU32 = NonZeroU32::new(128).unwrap();

/// The default of `max_new_files_per_hour`.
pub const MAX_NEW_FILES_PER_HOUR: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

/// When a file is finished and published: at the first of these limits that it reaches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Roll {
    /// How long after its first event.
    pub interval: Duration,
    /// How many bytes of bodies, with a newline each and before compression.
    pub size: Size,
    /// How many events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<NonZeroU64>,
    /// How long after its latest event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Duration>,
}

impl Default for Roll {
    fn default() -> Self {
        Self { interval: Duration::secs(600), size: Size::mib(128), count: None, idle: None }
    }
}

impl Roll {
    fn check(&self) -> Result<(), SettingError> {
        let zeros = [
            ("roll.interval", self.interval.0.is_zero()),
            ("roll.size", self.size.0 == 0),
            ("roll.idle", self.idle.is_some_and(|idle| idle.0.is_zero())),
        ];
        zeros.iter().find(|(_, is_zero)| *is_zero).map_or(Ok(()), |(key, _)| {
            Err(SettingError::new(key, "a limit of zero would make a file of every event")
                .help("leave it out for the default, or write a limit too large to be reached"))
        })
    }
}

/// What a connector gathers from its own settings. Each field is named as its key is.
pub struct RollingSettings {
    /// An absolute path in the store.
    pub directory: Template,
    pub prefix: String,
    pub suffix: Option<String>,
    pub format: Format,
    pub compression: Compression,
    pub time_zone: TimeZone,
    pub round: Option<Duration>,
    pub roll: Roll,
    pub max_open_files: NonZeroU32,
    pub max_new_files_per_hour: NonZeroU32,
}

/// The same, checked.
pub(crate) struct Plan {
    /// Gives a bucket: the directory and the prefix.
    pub buckets: PathRules,
    pub suffix: String,
    pub format: Format,
    pub compression: Compression,
    pub roll: Roll,
    pub max_open_files: usize,
}

impl RollingSettings {
    pub(crate) fn check(self) -> Result<Plan, SettingError> {
        let Self { format, compression, roll, .. } = self;
        roll.check()?;
        let mut suffix = self.suffix.unwrap_or_else(|| format.extension().into());
        if !suffix.ends_with(compression.extension()) {
            suffix += compression.extension();
        }
        if suffix.contains(['/', '%', '\0']) {
            return Err(SettingError::new("suffix", "a suffix is plain text, with no `/` or `%`")
                .help("escapes work in `directory` and `prefix`"));
        }
        let prefix: Template =
            self.prefix.parse().map_err(|error| SettingError::in_template("prefix", error))?;
        if self.prefix.is_empty() || self.prefix.contains('/') {
            return Err(SettingError::new("prefix", "a prefix must be the start of a file's name")
                .help("folders go in `directory`"));
        }
        let buckets = PathRules {
            template: self.directory.join(prefix).source(),
            reserve: NAME_OVERHEAD + suffix.len(),
            time_zone: self.time_zone,
            round: self.round,
            max_new_per_hour: self.max_new_files_per_hour,
        };
        let template =
            buckets.compile().map_err(|error| SettingError::in_template("round", error))?;
        template.check().map_err(|cause| SettingError::new("directory", cause))?;
        let max_open_files = self.max_open_files.get() as usize;
        Ok(Plan { buckets, suffix, format, compression, roll, max_open_files })
    }
}
