//! Makes events of what a program prints.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use bytes::BytesMut;
use flowctl_codec::framing::{Encoding, Flush, Framer, Framing, MaxLineSize, Multiline};
use flowctl_plugin::{
    BuildContext, Input, Outlet, Plugin, Reporter, Result, SettingError, Source, SourceContext,
    async_trait, settings,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::child::{Child, Ending, Stdout};
use crate::program::Program;

const READ_BYTES: usize = 64 << 10;
/// A child that has lived this long has got over the failure before it.
const SETTLED: Duration = Duration::from_secs(2);

/// Runs a program and makes an event of each line that it prints. Its standard error goes to the
/// runner's log. A crash of the runner loses what it had printed and the runner had not stored.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The program and its arguments, such as `[journalctl, -f]`. It runs in the pipeline file's
    /// folder. There is no shell unless you ask for one: `[sh, -c, '...']`.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// Variables to add to the runner's environment.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// When to run the program again. After a failure, the pause grows each time.
    #[serde(default)]
    restart: Restart,
    /// With `restart: always`, the pause after a run that succeeded.
    #[serde(default = "default_interval")]
    interval: settings::Duration,
    /// A longer line is split into several events and counted in `lines_split`.
    #[serde(default)]
    max_line_size: MaxLineSize,
    /// The output's encoding, such as `gbk` or `utf-16`, which is converted to UTF-8. With
    /// `utf-8`, all bytes pass unchanged.
    #[serde(default)]
    encoding: Encoding,
    /// Joins lines into one event, such as a message and its stack trace.
    multiline: Option<Multiline>,
}

fn default_interval() -> settings::Duration {
    settings::Duration::secs(1)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Restart {
    /// Unless it exited with status 0.
    #[default]
    OnFailure,
    /// However it ended.
    Always,
    /// Not until the source is edited or the runner starts again.
    Never,
}

impl Plugin for Settings {
    const TYPE: &'static str = "exec";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        Ok(Input::reader(Exec {
            program: Program::new(self.command, self.env, context)?,
            framing: Framing::new(self.max_line_size, self.encoding, self.multiline)?,
            restart: self.restart,
            interval: self.interval.0,
        }))
    }
}

struct Exec {
    program: Program,
    framing: Framing,
    restart: Restart,
    interval: Duration,
}

#[async_trait]
impl Source for Exec {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        let Self { program, restart, .. } = self;
        let reporter = &context.reporter;
        while let Some(ending) = self.run_child(outlet, reporter).await? {
            match (ending.code(), restart) {
                (Some(0), _) => reporter.working(),
                (_, Restart::Never) if !context.once => {
                    reporter.failing(format_args!("{program} {ending}"));
                    break;
                }
                _ => return Err(format!("{program} {ending}").into()),
            }
            if context.once || *restart != Restart::Always {
                reporter.info(format_args!("{program} has finished"));
                break;
            }
            tokio::select! {
                biased;
                () = outlet.stopping() => break,
                () = sleep(self.interval) => {}
            }
        }
        Ok(())
    }
}

impl Exec {
    /// Runs the program once and sends all its output. `None` if the source is being stopped.
    async fn run_child(&self, outlet: &dyn Outlet, reporter: &Reporter) -> Result<Option<Ending>> {
        let mut child = Child::spawn(&self.program, Stdio::null(), Stdout::Piped, reporter)?;
        reporter.count("runs", 1);
        let (stdout, ended) = (child.stdout(), CancellationToken::new());
        let supervise = async {
            let settle = async {
                sleep(SETTLED).await;
                reporter.working();
                std::future::pending().await
            };
            let exited = tokio::select! {
                () = child.exited() => true,
                () = outlet.stopping() => false,
                never = settle => never,
            };
            let ending = child.end().await;
            ended.cancel();
            Ok(exited.then_some(ending))
        };
        Ok(tokio::try_join!(supervise, self.forward(stdout, &ended, outlet, reporter))?.0)
    }

    async fn forward(
        &self,
        stdout: ChildStdout,
        ended: &CancellationToken,
        outlet: &dyn Outlet,
        reporter: &Reporter,
    ) -> Result<()> {
        let (mut framer, mut buffer) = (Framer::new(&self.framing), BytesMut::new());
        let (mut stdout, mut draining) = (stdout.take(u64::MAX), false);
        loop {
            buffer.reserve(READ_BYTES);
            let quiet = framer.timeout();
            let flush = tokio::select! {
                biased;
                // A process that has left the group could hold the pipe open for ever.
                () = ended.cancelled(), if !draining => {
                    stdout.set_limit(rustix::io::ioctl_fionread(stdout.get_ref())?);
                    draining = true;
                    continue;
                }
                read = stdout.read_buf(&mut buffer) => {
                    if read? == 0 { Flush::Everything } else { Flush::Nothing }
                }
                () = sleep(quiet.unwrap_or_default()), if quiet.is_some() => Flush::Record,
            };
            if let Some(framed) = framer.take(&mut buffer, flush, reporter) {
                outlet.send(framed.batch, Vec::new()).await?;
            }
            if flush == Flush::Everything {
                return Ok(());
            }
        }
    }
}
