//! How far a spooled file was read, and how that is stored.

use std::path::Path;

use flowctl_plugin::{Position, PositionChange, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::file::{FileTime, Inode, Stamp, Stat};
use crate::fingerprint::Fingerprint;

/// A file's inode without its device, whose number may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(u64, FileTime);

impl FileId {
    pub fn of(inode: Inode) -> Self {
        Self(inode.number, inode.born)
    }

    pub fn key(self) -> String {
        format!("{:x}-{:x}", self.0, self.1.0)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub id: FileId,
    /// The file's time when it was first read, which tells apart contents that had one inode.
    first_modified: FileTime,
    /// The file as it was last read.
    pub stamp: Stamp,
    pub print: Fingerprint,
    #[serde(skip)]
    pub offset: u64,
    /// The offset of the end, once it was reached.
    pub end: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Detail {
    V1(Progress),
}

impl Progress {
    pub fn new(Stat { inode, stamp, .. }: Stat) -> Self {
        let (id, print) = (FileId::of(inode), Fingerprint::default());
        Self { id, first_modified: stamp.modified, stamp, print, offset: 0, end: None }
    }

    pub fn load(position: &Position) -> Result<Self> {
        let Detail::V1(progress) = postcard::from_bytes(&position.detail)
            .map_err(|error| format!("cannot read the position of {}: {error}", position.name))?;
        Ok(Self { offset: position.offset, ..progress })
    }

    pub fn save(&self, path: &Path) -> PositionChange {
        let detail = postcard::to_stdvec(&Detail::V1(*self)).expect("numbers always serialize");
        let name = path.to_string_lossy().into_owned();
        PositionChange::set(self.id.key(), Position { name, offset: self.offset, detail })
    }

    pub fn is_complete(&self) -> bool {
        self.end.is_some_and(|end| self.offset >= end)
    }

    pub fn origin(&self, data_dir_id: u128) -> u128 {
        let FileId(number, born) = self.id;
        let parts = [data_dir_id, number.into(), born.0.into(), self.first_modified.0.into()];
        xxh3_128(parts.map(u128::to_le_bytes).as_flattened())
    }
}
