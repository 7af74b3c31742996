//! Delivers events to a program's standard input.

mod exit;
mod reply;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use flowctl_codec::Format;
use flowctl_event::Batch;
use flowctl_plugin::{BuildContext, Output, Plugin, Reporter, SettingError, settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use crate::program::Program;

/// Writes events to a program's standard input, one a line. An event leaves its channel only once
/// the program has confirmed it; otherwise it is written again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The program and its arguments, such as `[python3, load.py]`. It runs in the pipeline
    /// file's folder. There is no shell unless you ask for one: `[sh, -c, '...']`.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// Variables to add to the runner's environment.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// How each event is written.
    #[serde(default)]
    format: Format,
    /// How the program confirms events.
    #[serde(default)]
    confirm: Confirm,
    /// A program that owes a confirmation for this long is ended and started again.
    #[serde(default = "default_timeout")]
    timeout: settings::Duration,
}

fn default_timeout() -> settings::Duration {
    settings::Duration::secs(60)
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Confirm {
    /// The program runs once for each batch, reads all of its input and exits with status 0.
    /// Status 65 makes dead letters of the batch. Any ordinary program works this way.
    #[default]
    Exit,
    /// The program keeps running, and answers each line on its standard output with `OK`, or with
    /// `REJECT` and a reason to make a dead letter of it.
    Reply,
}

impl Plugin for Settings {
    const TYPE: &'static str = "exec";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        if self.timeout.0.is_zero() {
            return Err(SettingError::new("timeout", "`timeout` must be above zero"));
        }
        let program = Program::new(self.command, self.env, context)?;
        let target = Arc::new(Target { program, format: self.format, timeout: self.timeout.0 });
        Ok(match self.confirm {
            Confirm::Exit => Output::plain(move |reporter| exit::RunPerBatch {
                target: target.clone(),
                reporter,
            }),
            Confirm::Reply => Output::plain(move |reporter: Reporter| {
                reply::Conversation::new(target.clone(), reporter)
            }),
        })
    }
}

struct Target {
    program: Program,
    format: Format,
    timeout: Duration,
}

impl Target {
    async fn feed(&self, stdin: &mut pipe::Sender, batch: &Batch) -> io::Result<()> {
        for lines in self.format.encode(batch.clone()) {
            stdin.write_all(&lines).await?;
        }
        Ok(())
    }

    fn shown_timeout(&self) -> settings::Duration {
        settings::Duration(self.timeout)
    }
}

/// A pipe for a child's standard input. Only the runner's end is non-blocking.
fn input_pipe() -> io::Result<(io::PipeReader, pipe::Sender)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader, pipe::Sender::from_owned_fd(writer.into())?))
}
