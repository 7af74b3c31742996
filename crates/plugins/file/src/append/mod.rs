//! The file sink, which appends to files that others may read, write and rotate.
//!
//! It never cuts a file. Its commit record says where in each file the bytes of the events after
//! the cursor begin, so recovery can encode those events again and append only what is missing.

mod committer;
mod files;
mod tail;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use flowctl_codec::Format;
use flowctl_disk::Disk;
use flowctl_plugin::settings::{Duration, TimeZone};
use flowctl_plugin::{
    BuildContext, CommittingSink, Feed, Output, Parcel, Plugin, Recovery, Result, SettingError,
    SinkContext, async_trait,
};
use flowctl_rolling::{Chunks, Obstacles, PathRules, Sorter, state};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::committer::{Committer, Recorded};
use self::files::Files;
use crate::local::{self, FileError};

/// Appends events to a file, and follows its path when the file is rotated.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileSettings {
    /// The file, as a template such as `/srv/logs/%Y-%m-%d/%{kind:-other}.log`. Missing folders
    /// are created. It may also be `/dev/stdout` or a named pipe.
    path: String,
    /// How each event is written.
    #[serde(default)]
    format: Format,
    /// The zone of the times in `path`, such as `Asia/Shanghai`, `+08:00` or `local`.
    #[serde(default)]
    time_zone: TimeZone,
    /// Lowers the times in `path` to a multiple of this, such as `10m`.
    round: Option<Duration>,
    /// How many files are open at once. Others are opened again as they are needed.
    #[serde(default = "local::max_open_files")]
    max_open_files: NonZeroU32,
    /// How many new paths are begun in an hour. Events for more become dead letters.
    #[serde(default = "local::max_new_files_per_hour")]
    max_new_files_per_hour: NonZeroU32,
}

impl Plugin for FileSettings {
    const TYPE: &'static str = "file";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        let paths = PathRules {
            template: local::path_template("path", &self.path, context)?.source(),
            reserve: 0,
            time_zone: self.time_zone,
            round: self.round,
            max_new_per_hour: self.max_new_files_per_hour,
        };
        let template =
            paths.compile().map_err(|error| SettingError::in_template("round", error))?;
        template.check().map_err(|cause| SettingError::new("path", cause))?;
        let sink = FileSink { paths, format: self.format, max_open_files: self.max_open_files };
        Ok(Output::Committing(Arc::new(sink)))
    }
}

/// The checked settings, which every commit record repeats.
#[derive(Clone, Serialize, Deserialize)]
struct FileSink {
    paths: PathRules,
    format: Format,
    max_open_files: NonZeroU32,
}

#[async_trait]
impl CommittingSink for FileSink {
    async fn run(&self, context: SinkContext, feed: Arc<dyn Feed>) -> Result<()> {
        let mut appender = Appender::new(self, context, feed)?;
        let committer = appender.committer.clone();
        committer.beside(appender.deliver()).await
    }
}

pub(crate) struct FileRecovery;

#[async_trait]
impl Recovery for FileRecovery {
    async fn finish(
        &self,
        state: Bytes,
        context: SinkContext,
        feed: Option<Arc<dyn Feed>>,
    ) -> Result<()> {
        // What was confirmed is in place already.
        let Some(feed) = feed else { return Ok(()) };
        let (sink, recorded): (FileSink, Vec<Recorded>) = state::decode(&state)?;
        let mut appender = Appender::new(&sink, context, feed)?;
        recorded.iter().for_each(|file| appender.sorter.allow(file.path.clone()));
        appender.committer.inherit(&recorded);
        appender.on_files(|files| files.resume(recorded)).await?;
        let committer = appender.committer.clone();
        committer.beside(appender.catch_up()).await
    }
}

/// Encoded events for one path.
struct Job {
    path: PathBuf,
    chunks: Chunks,
}

/// Moves events from the feed to the files, a round of batches at a time.
struct Appender {
    disk: Disk,
    feed: Arc<dyn Feed>,
    format: Format,
    sorter: Sorter,
    files: Arc<Mutex<Files>>,
    committer: Arc<Committer>,
}

impl Appender {
    fn new(sink: &FileSink, context: SinkContext, feed: Arc<dyn Feed>) -> Result<Self> {
        let disk = context.disk.clone();
        let committer = Arc::new(Committer::new(sink.clone(), disk.clone(), feed.clone()));
        let files = Files::new(context, feed.clone(), committer.clone(), sink.max_open_files);
        let (sorter, files) = (Sorter::new(&sink.paths)?, Arc::new(Mutex::new(files)));
        Ok(Self { disk, feed, format: sink.format, sorter, files, committer })
    }

    async fn deliver(&mut self) -> Result<()> {
        loop {
            let parcels = tokio::select! {
                biased;
                error = self.committer.failure() => return Err(error),
                parcels = self.feed.next() => parcels?,
            };
            let Some(parcels) = parcels else { return Ok(()) };
            self.write(parcels).await?;
        }
    }

    /// Writes with the recorded settings until no file holds bytes that are unaccounted for.
    async fn catch_up(&mut self) -> Result<()> {
        while self.files.lock().is_catching_up() {
            let parcels = self.feed.queued().await?;
            if parcels.is_empty() {
                break;
            }
            self.write(parcels).await?;
        }
        self.on_files(Files::abandon_tails).await
    }

    async fn write(&mut self, parcels: Vec<Parcel>) -> Result<()> {
        let Some(mark) = parcels.last().map(|parcel| parcel.mark) else { return Ok(()) };
        let format = self.format;
        let sorted = self.sorter.sort(&parcels, &*self.feed, &InTheWay(&self.disk)).await?;
        let jobs = sorted.into_iter().map(|(path, batches)| {
            let chunks = batches.into_iter().flat_map(move |batch| format.encode(batch));
            Job { path, chunks: Box::new(chunks) }
        });
        let mut jobs: Vec<_> = jobs.collect();
        loop {
            jobs = self.on_files(|files| files.write(jobs)).await?;
            if jobs.is_empty() {
                break;
            }
            self.committer.commit().await?;
        }
        self.feed.written(mark);
        self.files.lock().end_round(mark);
        Ok(())
    }

    async fn on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Files) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T> {
        let files = self.files.clone();
        Ok(self.disk.run(move |_| work(&mut files.lock())).await?)
    }
}

struct InTheWay<'a>(&'a Disk);

#[async_trait]
impl Obstacles for InTheWay<'_> {
    async fn obstruct(&self, base: &Path, path: &Path) -> bool {
        local::is_obstructed(self.0, base, path.to_owned()).await
    }
}
