//! The file_roll sink: the local disk as a [`FileStore`].

use std::io::{self, ErrorKind};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use flowctl_codec::{Compression, Format};
use flowctl_disk::{Disk, File, Open, parent_of};
use flowctl_plugin::settings::{Duration, TimeZone};
use flowctl_plugin::{
    BuildContext, Feed, Output, Plugin, Result, SettingError, SinkContext, async_trait,
};
use flowctl_rolling::{
    Destination, FileStore, FileWriter, Obstacles, Roll, RollingSettings, RollingSink,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::local::{self, Context, Turn, if_present};

/// Writes events into a series of files. Each has a hidden name until it is complete.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileRoll {
    /// The folder, as a template such as `/srv/logs/%Y-%m-%d`. It is created if it is missing.
    directory: String,
    /// The start of each file's name, as a template. A dot and a unique number follow it.
    #[serde(default = "default_prefix")]
    prefix: String,
    /// The end of each file's name: `.log` or `.json` unless given. `.gz` or `.zst` is added to
    /// it for a compressed file.
    suffix: Option<String>,
    /// How each event is written.
    #[serde(default)]
    format: Format,
    /// How the files are compressed.
    #[serde(default)]
    compression: Compression,
    /// The zone of the times in `directory` and `prefix`, such as `Asia/Shanghai`, `+08:00` or
    /// `local`.
    #[serde(default)]
    time_zone: TimeZone,
    /// Lowers the times in `directory` and `prefix` to a multiple of this, such as `10m`.
    round: Option<Duration>,
    /// When a file is finished and published: at the first of these limits that it reaches.
    #[serde(default)]
    roll: Roll,
    /// How many files are open at once. Others in progress are opened again as they are needed.
    #[serde(default = "local::max_open_files")]
    max_open_files: NonZeroU32,
    /// How many new pairs of directory and prefix are begun in an hour. Events for more become
    /// dead letters. Rolling over to the next file does not count.
    #[serde(default = "local::max_new_files_per_hour")]
    max_new_files_per_hour: NonZeroU32,
}

fn default_prefix() -> String {
    "events".into()
}

impl Plugin for FileRoll {
    const TYPE: &'static str = "file_roll";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        let settings = RollingSettings {
            directory: local::path_template("directory", &self.directory, context)?,
            prefix: self.prefix,
            suffix: self.suffix,
            format: self.format,
            compression: self.compression,
            time_zone: self.time_zone,
            round: self.round,
            roll: self.roll,
            max_open_files: self.max_open_files,
            max_new_files_per_hour: self.max_new_files_per_hour,
        };
        Ok(Output::Committing(Arc::new(RollingSink::new(settings, LocalDisk)?)))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocalDisk;

impl Destination for LocalDisk {
    fn store(&self, context: &SinkContext, feed: Option<Arc<dyn Feed>>) -> Arc<dyn FileStore> {
        Arc::new(LocalStore { disk: context.disk.clone(), feed })
    }
}

#[derive(Clone)]
struct LocalStore {
    disk: Disk,
    feed: Option<Arc<dyn Feed>>,
}

impl LocalStore {
    async fn run<T: Send + 'static>(
        &self,
        action: &'static str,
        path: &Path,
        work: impl FnOnce(&Self, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, path) = (self.clone(), path.to_owned());
        Ok(self.disk.run(move |_| work(&store, &path).during(action, &path)).await?)
    }

    fn writer(&self, path: &Path, file: Arc<dyn File>, len: u64) -> Box<dyn FileWriter> {
        let (store, path) = (self.clone(), path.to_owned());
        Box::new(LocalWriter { store, path, file, len, has_durable_name: len > 0 })
    }

    /// Opens a file for writing, unless it is missing.
    fn open_existing(&self, path: &Path) -> io::Result<Option<Arc<dyn File>>> {
        let found = if_present(self.disk.metadata(path))?;
        found.map(|_| self.disk.open(path, Open::Write)).transpose()
    }

    /// Makes a rename or removal of `path` durable.
    #[track_caller]
    fn sync_name(&self, path: &Path) -> io::Result<()> {
        if_present(self.disk.sync_dir(parent_of(path))).map(drop)
    }
}

#[async_trait]
impl Obstacles for LocalStore {
    async fn obstruct(&self, base: &Path, bucket: &Path) -> bool {
        // The bucket itself is only the start of a name, and may well be a folder's too.
        local::is_obstructed(&self.disk, base, bucket.with_file_name(".tmp")).await
    }
}

#[async_trait]
impl FileStore for LocalStore {
    async fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>> {
        self.run("create", path, |store, path| {
            let file = local::open_in_folders(&store.disk, path, Open::CreateNew)?;
            // If the sink was cancelled, its recovery may have looked for this file already.
            Turn::take(&*file, store.feed.as_deref())
                .inspect_err(|_| drop(store.disk.remove_file(path)))?;
            Ok(store.writer(path, file, 0))
        })
        .await
    }

    async fn reopen(&self, path: &Path, len: u64) -> Result<Box<dyn FileWriter>> {
        self.run("open", path, move |store, path| {
            Ok(store.writer(path, store.open_existing(path)?.ok_or(ErrorKind::NotFound)?, len))
        })
        .await
    }

    async fn recover(&self, path: &Path, len: u64) -> Result<()> {
        self.run("recover", path, move |store, path| {
            if len == 0 {
                if_present(store.disk.remove_file(path))?;
                return store.sync_name(path);
            }
            let Some(file) = store.open_existing(path)? else { return Ok(()) };
            let _turn = Turn::take(&*file, store.feed.as_deref())?;
            file.set_len(len.min(file.metadata()?.len))?;
            file.sync()
        })
        .await
    }

    async fn publish(&self, from: &Path, to: &Path) -> Result<bool> {
        let to = to.to_owned();
        self.run("publish", from, move |store, from| {
            let renamed = if_present(store.disk.rename(from, &to))?;
            store.sync_name(from)?;
            Ok(renamed.is_some() || store.disk.metadata(&to).is_ok())
        })
        .await
    }
}

struct LocalWriter {
    store: LocalStore,
    path: PathBuf,
    file: Arc<dyn File>,
    len: u64,
    has_durable_name: bool,
}

#[async_trait]
impl FileWriter for LocalWriter {
    async fn append(&mut self, parts: Vec<Bytes>) -> Result<()> {
        let (file, offset) = (self.file.clone(), self.len);
        self.len += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let write = move |store: &LocalStore, _: &Path| {
            let _turn = Turn::take(&*file, store.feed.as_deref())?;
            file.write_at(offset, &parts.iter().map(|part| &part[..]).collect::<Vec<_>>())
        };
        self.store.run("write to", &self.path, write).await
    }

    async fn sync(&mut self) -> Result<()> {
        let (file, path) = (self.file.clone(), self.path.clone());
        let has_durable_name = std::mem::replace(&mut self.has_durable_name, true);
        let sync = move |disk: &Disk| {
            file.sync().during("sync", &path)?;
            if has_durable_name { Ok(()) } else { local::sync_folder(disk, parent_of(&path)) }
        };
        Ok(self.store.disk.run(sync).await?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
