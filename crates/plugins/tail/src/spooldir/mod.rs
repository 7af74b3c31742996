//! The spooldir source: reads the files that are put into a folder, and marks each as done.
//!
//! A file keeps its position until it is marked, and it is marked only once its events are safe.
//! So a crash at any step neither loses a file nor reads it again.

mod finish;
mod progress;
mod queue;
mod spool;
mod writers;

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_codec::framing::{Encoding, Framing, MaxLineSize, Multiline};
use flowctl_event::HeaderName;
use flowctl_plugin::settings::{Duration, Size};
use flowctl_plugin::{
    BuildContext, Claim, Input, Outlet, Plugin, Result, SettingError, Source, SourceContext,
    async_trait, unblock,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver, UnboundedSender};

use self::finish::{Finished, Marked};
use self::spool::{Round, Spool};
use crate::globs::{Globs, Patterns, without_dots};
use crate::headers::FileHeaders;

/// Reads each file that is put into a folder, oldest first, and then renames or deletes it. Files
/// compressed with gzip or zstd are decompressed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spooldir {
    /// The folder to read.
    directory: PathBuf,
    /// Reads its subfolders too.
    #[serde(default)]
    recursive: bool,
    /// Glob patterns of the file names to read. Names that start with a dot match only a pattern
    /// that does.
    #[serde(default = "default_include")]
    #[schemars(length(min = 1))]
    include: Vec<String>,
    /// Glob patterns of files and folders to leave alone. One without a `/` is matched against
    /// names, and any other starts at `directory`.
    #[serde(default)]
    exclude: Vec<String>,
    /// What is done to a file once its events are committed.
    #[serde(default)]
    when_done: WhenDone,
    /// What `when_done: rename` adds to a name. Files that end in it are not read.
    #[serde(default = "default_done_suffix")]
    done_suffix: String,
    /// A file is read once it has not been written for this long.
    #[serde(default = "default_settle")]
    settle: Duration,
    /// What becomes an event.
    #[serde(default)]
    read_as: ReadAs,
    /// With `read_as: file`, a larger file is reported and left where it is. At most 256MiB.
    #[serde(default = "default_max_file_size")]
    max_file_size: Size,
    /// A longer line is split into several events and counted in `lines_split`.
    #[serde(default)]
    max_line_size: MaxLineSize,
    /// The files' encoding, such as `gbk` or `utf-16`, which is converted to UTF-8. With `utf-8`,
    /// all bytes pass unchanged.
    #[serde(default)]
    encoding: Encoding,
    /// Joins lines into one event, such as a message and its stack trace.
    multiline: Option<Multiline>,
    /// The header that gets the file's path.
    file_header: Option<HeaderName>,
    /// The header that gets the file's name, without its folder.
    name_header: Option<HeaderName>,
    /// The header that gets the offset in bytes at which the event starts in its file.
    offset_header: Option<HeaderName>,
}

fn default_include() -> Vec<String> {
    vec!["*".into()]
}

fn default_done_suffix() -> String {
    ".COMPLETED".into()
}

fn default_settle() -> Duration {
    Duration::secs(1)
}

fn default_max_file_size() -> Size {
    Size::mib(16)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WhenDone {
    /// Add `done_suffix` to its name.
    #[default]
    Rename,
    /// Delete it.
    Delete,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReadAs {
    /// Each line, or each multiline record.
    #[default]
    Lines,
    /// Each whole file, with its bytes unchanged.
    File,
}

struct Settings {
    directory: Arc<Path>,
    globs: Globs,
    when_done: WhenDone,
    done_suffix: String,
    settle: std::time::Duration,
    read_as: ReadAs,
    max_file_size: Size,
    framing: Framing,
    headers: FileHeaders,
}

impl Settings {
    fn wants(&self, path: &Path) -> bool {
        !path.as_os_str().as_bytes().ends_with(self.done_suffix.as_bytes())
            && self.globs.matches(path)
    }
}

impl Spooldir {
    fn check(&self) -> Result<(), SettingError> {
        let for_lines = "this applies to lines, and `read_as` is `file`";
        let (key, message) = if self.done_suffix.is_empty()
            || self.done_suffix.contains(['/', '\0'])
        {
            ("done_suffix", "`done_suffix` must be the end of a file name, such as `.done`")
        } else if self.include.iter().any(|pattern| pattern.contains('/')) {
            ("include", "`include` matches names; for subfolders, set `recursive` and `exclude`")
        } else if self.max_file_size > Size::mib(256) {
            ("max_file_size", "`max_file_size` can be at most 256MiB")
        } else if self.read_as == ReadAs::File && self.multiline.is_some() {
            ("multiline", for_lines)
        } else if self.read_as == ReadAs::File && self.encoding != Encoding::default() {
            ("encoding", for_lines)
        } else {
            return Ok(());
        };
        Err(SettingError::new(key, message))
    }
}

impl Plugin for Spooldir {
    const TYPE: &'static str = "spooldir";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        self.check()?;
        let directory = without_dots(&context.path(&self.directory));
        if directory == context.folder() && self.include == default_include() {
            return Err(SettingError::new("directory", "this folder holds the pipeline file")
                .help("name a folder of its own, since the files in it are renamed or deleted"));
        }
        context.claim("directory", Claim::Folder(context.path(&self.directory)));
        let depth = if self.recursive { "**/" } else { "" };
        let include: Vec<_> = self.include.iter().map(|name| format!("{depth}{name}")).collect();
        Ok(Input::reader(Spooler(Arc::new(Settings {
            globs: Globs::new(Patterns::new(&directory, &include, &self.exclude), "include")?,
            directory: directory.into(),
            when_done: self.when_done,
            done_suffix: self.done_suffix,
            settle: self.settle.0,
            read_as: self.read_as,
            max_file_size: self.max_file_size,
            framing: Framing::new(self.max_line_size, self.encoding, self.multiline)?,
            headers: FileHeaders {
                path: self.file_header,
                name: self.name_header,
                offset: self.offset_header,
            },
        }))))
    }
}

struct Spooler(Arc<Settings>);

#[async_trait]
impl Source for Spooler {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        let work = async {
            let is_new = context.is_new;
            let (spool, adopted) = Spool::new(self.0.clone(), context)?;
            if is_new {
                outlet.checkpoint(adopted).await?;
            }
            let (rounds, mut to_send) = mpsc::channel::<Round>(1);
            let (sent, to_mark) = mpsc::unbounded_channel();
            let (marked, to_forget) = mpsc::unbounded_channel();
            let send = async move {
                while let Some(Round { parcels, finished }) = to_send.recv().await {
                    let mut ticket = 0;
                    for (batch, changes) in parcels {
                        ticket = outlet.send(batch, changes).await?;
                    }
                    if !finished.is_empty() {
                        sent.send((ticket, finished))?;
                    }
                }
                Ok(())
            };
            let mark = self.mark(to_mark, marked, outlet);
            tokio::try_join!(read(Box::new(spool), rounds, to_forget), send, mark).map(drop)
        };
        tokio::select! {
            result = work => result,
            () = outlet.stopping() => Ok(()),
        }
    }

    fn can_read_again(&self) -> bool {
        true
    }
}

impl Spooler {
    /// Marks files as their tickets become safe, as many at a time as there are.
    async fn mark(
        &self,
        mut sent: UnboundedReceiver<(u64, Vec<Finished>)>,
        marked: UnboundedSender<Vec<Marked>>,
        outlet: &dyn Outlet,
    ) -> Result<()> {
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                waiting.extend(sent.recv().await);
            }
            let Some(&(oldest, _)) = waiting.front() else { return Ok(()) };
            let safe = outlet.safe(oldest).await;
            waiting.extend(std::iter::from_fn(|| sent.try_recv().ok()));
            let count = waiting.partition_point(|&(ticket, _)| ticket <= safe);
            let files = waiting.drain(..count).flat_map(|(_, files)| files).collect();
            let settings = self.0.clone();
            marked.send(unblock(move || finish::mark(files, &settings)).await)?;
        }
    }
}

async fn read(
    mut spool: Box<Spool>,
    rounds: Sender<Round>,
    mut marked: UnboundedReceiver<Vec<Marked>>,
) -> Result<()> {
    let inbox = spool.queue.watch.inbox.clone();
    while !spool.is_finished() {
        let has_work = spool.has_work();
        tokio::select! {
            biased;
            Some(files) = marked.recv() => spool.take_marked(files),
            room = rounds.reserve(), if has_work => {
                spool.queue.take_hints(inbox.take());
                let round;
                (round, spool) = unblock(move || (spool.step(), spool)).await;
                room?.send(round);
            }
            () = inbox.wait(spool.queue.deadline()), if !has_work => spool.queue.take_hints(inbox.take()),
        }
    }
    spool.queue.board.log_what_is_left();
    Ok(())
}
