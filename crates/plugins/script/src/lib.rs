//! The script interceptor: sandboxed Luau.
//!
//! Events cross into the interpreter a few hundred at a time, packed in one buffer (`wire`), and
//! a loop written in Luau (`driver.luau`) calls the user's function for each. That costs a
//! fraction of a call from Rust for each event.

mod deadline;
mod failure;
mod json;
mod machine;
mod runner;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use flowctl_plugin::settings::{Duration, Size};
use flowctl_plugin::{
    BuildContext, CancelFlag, Interceptor, OnInvalid, Plugin, Registry, SettingError,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::machine::{Machine, Program};
use crate::runner::Runner;

const MAX_SCRIPT_SIZE: Size = Size::mib(1);
const MEMORY_RANGE: [Size; 2] = [Size::mib(4), Size::mib(1024)];
const TIME_RANGE: [Duration; 2] = [Duration::millis(1), Duration::secs(10)];

pub fn register(registry: &mut Registry) {
    registry.interceptor::<Script>();
}

/// Runs a sandboxed Luau function that changes, drops or splits each event.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Script {
    /// The script, which defines `function process(event)`. Saving it reloads the pipeline.
    file: PathBuf,
    /// How much processor time the script may spend on one event, up to `10s`.
    #[serde(default = "default_timeout")]
    timeout: Duration,
    /// How much memory the script may hold, from `4MiB` to `1GiB`.
    #[serde(default = "default_max_memory")]
    max_memory: Size,
    /// What becomes of an event on which the script fails or overruns a limit.
    #[serde(default)]
    on_invalid: OnInvalid,
}

fn default_timeout() -> Duration {
    Duration::millis(250)
}

fn default_max_memory() -> Size {
    Size::mib(32)
}

impl Plugin for Script {
    const TYPE: &'static str = "script";
    type Built = Arc<dyn Interceptor>;

    fn build(self, context: &mut BuildContext) -> Result<Self::Built, SettingError> {
        let timeout = within("timeout", self.timeout, TIME_RANGE)?;
        let max_memory = within("max_memory", self.max_memory, MEMORY_RANGE)?;
        let source = context.read_file("file", &self.file)?;
        if source.len() as u64 > MAX_SCRIPT_SIZE.0 {
            let message = format!("a script can be at most {MAX_SCRIPT_SIZE}");
            return Err(SettingError::new("file", message));
        }
        let name = self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let program = Program::compile(name, &source, timeout, max_memory)
            .map_err(|failure| SettingError::new("file", failure))?;
        // This machine is only a trial. An idle pipeline holds none.
        Machine::start(&program, &CancelFlag::default())
            .map_err(|failure| SettingError::new("file", failure))?;
        Ok(Arc::new(Runner::new(program, self.on_invalid)))
    }
}

fn within<T: Ord + std::fmt::Display>(
    key: &str,
    value: T,
    [least, most]: [T; 2],
) -> Result<T, SettingError> {
    if least <= value && value <= most {
        return Ok(value);
    }
    Err(SettingError::new(key, format_args!("`{key}` must be from {least} to {most}")))
}
