//! The taildir source: follows files through rotation.
//!
//! What has a position is a [`log::Log`], one file's worth of content, which may move: to another
//! name, into a copy, into an archive. A *survey* lists the folders and finds each log's file, by
//! inode and then by content; files that are left over hold new logs. Between surveys, logs with
//! unread bytes take turns, and every read checks that the file still holds what was read before.

mod admit;
mod descriptors;
mod log;
mod logs;
mod names;
mod newcomer;
mod plain;
mod start;
mod survey;
mod tailer;
#[cfg(test)]
mod tests;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flowctl_codec::framing::{Encoding, Framing, MaxLineSize, Multiline};
use flowctl_event::{Batch, HeaderName};
use flowctl_plugin::settings::Size;
use flowctl_plugin::{
    BuildContext, Input, Outlet, Plugin, Result, SettingError, Source, SourceContext, async_trait,
    unblock,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::start::StartAt;
use self::tailer::Tailer;
use crate::globs::{Globs, Patterns};
use crate::headers::FileHeaders;

use crate::{FILES_PER_ROUND, Parcel};

/// While a channel is full, changes to the files are taken in no more often than this.
const BLOCKED_PACE: Duration = Duration::from_millis(10);

/// Follows files as they grow and are rotated, and makes an event of each line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taildir {
    /// Glob patterns of the files to follow, such as `/var/log/shop/**/*.log`. Rotated files need
    /// not match.
    #[schemars(length(min = 1))]
    paths: Vec<String>,
    /// Glob patterns of files and folders to leave out. One without a `/` is matched against names.
    #[serde(default)]
    exclude: Vec<String>,
    /// Where to begin in the files that exist when the source runs for the first time. Files that
    /// appear later are always read from their beginning.
    #[serde(default)]
    start_at: StartAt,
    /// Flume's TAILDIR position file. When the source runs for the first time, it goes on where
    /// Flume stopped.
    flume_positions: Option<PathBuf>,
    /// A longer line is split into several events and counted in `lines_split`.
    #[serde(default)]
    max_line_size: MaxLineSize,
    /// The files' encoding, such as `gbk` or `utf-16`, which is converted to UTF-8. With `utf-8`,
    /// all bytes pass unchanged.
    #[serde(default)]
    encoding: Encoding,
    /// Joins lines into one event, such as a message and its stack trace.
    multiline: Option<Multiline>,
    /// The header that gets the file's path, as it was before any rotation.
    file_header: Option<HeaderName>,
    /// The header that gets the file's name, without its folder.
    name_header: Option<HeaderName>,
    /// The header that gets the offset in bytes at which the event starts in its file.
    offset_header: Option<HeaderName>,
    /// The most disk space that deleted files may keep in use while they wait to be read. Beyond
    /// it, the oldest are given up and counted in `bytes_lost`. Left out, none is given up.
    max_deleted_size: Option<Size>,
    /// How long the position of a file that is gone is kept, in case it comes back.
    #[serde(default = "default_forget_after")]
    forget_after: flowctl_plugin::settings::Duration,
}

fn default_forget_after() -> flowctl_plugin::settings::Duration {
    flowctl_plugin::settings::Duration::secs(24 * 3600)
}

struct Settings {
    globs: Globs,
    start_at: StartAt,
    flume_positions: Option<PathBuf>,
    framing: Framing,
    headers: FileHeaders,
    max_deleted_size: Option<Size>,
    forget_after: Duration,
}

impl Plugin for Taildir {
    const TYPE: &'static str = "taildir";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        let names_a_folder = |path: &String| path.is_empty() || path.ends_with('/');
        if let Some(index) = self.paths.iter().position(names_a_folder) {
            return Err(SettingError::new(&format!("paths.{index}"), "this names no file")
                .help("to follow the files in a folder, end the pattern with `/*`"));
        }
        let patterns = Patterns::new(context.folder(), &self.paths, &self.exclude);
        Ok(Input::reader(Follower(Arc::new(Settings {
            globs: Globs::new(patterns, "paths")?,
            start_at: self.start_at,
            flume_positions: self.flume_positions.map(|path| context.path(path)),
            framing: Framing::new(self.max_line_size, self.encoding, self.multiline)?,
            headers: FileHeaders {
                path: self.file_header,
                name: self.name_header,
                offset: self.offset_header,
            },
            max_deleted_size: self.max_deleted_size,
            forget_after: self.forget_after.0,
        }))))
    }
}

struct Follower(Arc<Settings>);

#[async_trait]
impl Source for Follower {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        let (settings, is_new) = (self.0.clone(), context.is_new);
        let follow = async {
            let (mut tailer, patterns) = unblock(move || Tailer::start(settings, context)).await?;
            // A source is new until its checkpoint, so this much need not be saved as a whole.
            while is_new && tailer.logs.unsaved() > FILES_PER_ROUND {
                outlet.send(Batch::empty(), tailer.logs.some_changes(FILES_PER_ROUND)).await?;
            }
            let changes: Vec<_> = tailer.logs.changes().into_iter().chain(patterns).collect();
            if is_new || !changes.is_empty() {
                outlet.checkpoint(changes).await?;
            }
            let (rounds, mut to_send) = mpsc::channel::<Vec<Parcel>>(1);
            let send = async {
                while let Some(round) = to_send.recv().await {
                    for (batch, changes) in round {
                        outlet.send(batch, changes).await?;
                    }
                }
                Ok(())
            };
            tokio::try_join!(read(tailer, rounds), send).map(drop)
        };
        tokio::select! {
            result = follow => result,
            () = outlet.stopping() => Ok(()),
        }
    }

    fn can_read_again(&self) -> bool {
        true
    }
}

/// Reads while there is room in `rounds`. Without room it still keeps track of the files and
/// opens them, so that rotation cannot outrun a slow sink.
async fn read(mut tailer: Box<Tailer>, rounds: mpsc::Sender<Vec<Parcel>>) -> Result<()> {
    let inbox = tailer.watch.inbox.clone();
    while !tailer.is_finished() {
        let (has_output, deadline) = (tailer.has_output(), tailer.deadline());
        let chore = async {
            if has_output {
                sleep(BLOCKED_PACE).await;
            }
            inbox.wait(deadline).await;
        };
        tokio::select! {
            biased;
            _ = rounds.reserve(), if has_output => {}
            () = chore => {}
        }
        tailer.take_hints(inbox.take());
        if !tailer.has_work() {
            continue;
        }
        let room = rounds.try_reserve().ok();
        let has_room = room.is_some();
        let round;
        (round, tailer) = unblock(move || (tailer.step(has_room), tailer)).await;
        if let Some(room) = room.filter(|_| !round.is_empty()) {
            room.send(round);
        }
    }
    tailer.logs.board.log_what_is_left();
    Ok(())
}
