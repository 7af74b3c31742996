//! The last applied copy of each pipeline file, from which a broken one runs after a restart.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use flowctl_config::PipelineFile;
use flowctl_disk::Disk;
use serde::{Deserialize, Serialize};

use crate::Error;

const FILE_NAME: &str = "applied.json";
const FORMAT_VERSION: u32 = 1;

type Copies = BTreeMap<String, PipelineFile>;

#[derive(Serialize, Deserialize)]
struct Stored<P> {
    version: u32,
    pipelines: P,
}

pub struct LastGood {
    disk: Disk,
    path: PathBuf,
    /// As on disk.
    pub copies: Copies,
    /// What an earlier runner wrote may be readable and yet never have been synced.
    is_synced: bool,
}

impl LastGood {
    pub async fn open(disk: Disk, data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.join(FILE_NAME);
        let content = disk
            .run({
                let path = path.clone();
                move |disk| disk.read(&path)
            })
            .await;
        let version = |content: &Vec<u8>| {
            serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(content).ok()
        };
        if let Some(Stored { version, .. }) =
            content.as_ref().ok().and_then(version).filter(|it| it.version > FORMAT_VERSION)
        {
            return Err(Error::NewerFormat { path, version });
        }
        let copies = match content
            .and_then(|content| Ok(serde_json::from_slice::<Stored<Copies>>(&content)?))
        {
            Ok(stored) => stored.pipelines,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Copies::new(),
            Err(error) => {
                tracing::warn!(
                    "going on without the last good pipelines in {}: {error}",
                    path.display()
                );
                Copies::new()
            }
        };
        Ok(Self { disk, path, copies, is_synced: false })
    }

    /// A failure costs no event, and the next reload tries again.
    pub async fn save(&mut self, copies: Copies) {
        if self.is_synced && copies == self.copies {
            return;
        }
        self.is_synced = false;
        let path = self.path.clone();
        let save = move |disk: &Disk| {
            let stored = Stored { version: FORMAT_VERSION, pipelines: copies };
            disk.replace(&path, &serde_json::to_vec(&stored)?).map(|()| stored.pipelines)
        };
        match self.disk.run(save).await {
            Ok(copies) => (self.copies, self.is_synced) = (copies, true),
            Err(error) => tracing::warn!(
                "cannot save the last good pipelines in {}: {error}",
                self.path.display()
            ),
        }
    }
}
