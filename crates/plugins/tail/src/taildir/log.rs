//! One log, and how its position is stored.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_plugin::Position;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::descriptors::{self, Handle};
use crate::content::HEAD;
use crate::file::{self, FileTime, Inode, Stamp, Stat};
use crate::fingerprint::{Fingerprint, Likeness};

/// A file that was not written for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

/// Derived from the file that first held the log, so that a crash before the first position is
/// saved does not give its events other identities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(u64);

impl LogId {
    pub fn new(inode: Inode, truncations: u64) -> Self {
        Self(xxh3_64(
            [inode.number, inode.born.0, truncations].map(u64::to_le_bytes).as_flattened(),
        ))
    }

    pub fn key(self) -> String {
        format!("{:016x}", self.0)
    }

    pub fn from_key(key: &str) -> Option<Self> {
        u64::from_str_radix(key, 16).ok().map(Self)
    }
}

/// Where a file is, and what it is read as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub path: Arc<Path>,
    /// The path that matched the patterns: that of a link, or the one before rotation.
    pub name: Arc<Path>,
    pub is_rotated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    #[default]
    Plain,
    /// Offsets count decompressed bytes. Their total is known once they were all seen.
    Archive { len: Option<u64> },
    /// An archive from before the source's time, which is not read.
    OldArchive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    pub since: FileTime,
    /// Any unread bytes were counted as lost.
    pub is_written_off: bool,
}

/// What is stored of a log, beside its place and offset.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub inode: Inode,
    /// The file as it was when it last proved to hold this log.
    pub stamp: Stamp,
    pub print: Fingerprint,
    pub form: Form,
    /// How many logs this inode held before.
    pub truncations: u64,
    /// The file's time when the log was found, which orders a file's rotated forms.
    pub found: FileTime,
    /// No file is known to hold the log.
    pub missing: Option<Missing>,
}

/// Paths are left out where they follow from the position's name.
#[derive(Serialize, Deserialize)]
enum Detail {
    V1 { identity: Identity, path: Option<OsString>, name: Option<OsString>, is_rotated: bool },
}

#[derive(Debug)]
pub struct Log {
    pub id: LogId,
    pub place: Place,
    pub identity: Identity,
    /// Everything before this was handed out.
    pub offset: u64,
    pub handle: Option<Handle>,
    /// Only `handle` still leads to the file.
    pub is_deleted: bool,
    /// Since when the file has been neither written nor renamed.
    pub quiet_since: Instant,
    /// The unfinished event at `offset` was searched up to here.
    pub searched: u64,
    /// With `--once`, where reading stops.
    pub limit: Option<u64>,
}

impl Log {
    pub fn new(id: LogId, place: Place, identity: Identity, offset: u64) -> Self {
        let quiet_since = Instant::now();
        let (handle, is_deleted, searched, limit) = (None, false, 0, None);
        Self { id, place, identity, offset, handle, is_deleted, quiet_since, searched, limit }
    }

    pub fn load(id: LogId, position: &Position) -> postcard::Result<Self> {
        let Detail::V1 { identity, path, name, is_rotated } =
            postcard::from_bytes(&position.detail)?;
        let path: Arc<Path> = Path::new(path.as_deref().unwrap_or(position.name.as_ref())).into();
        let name = name.map_or_else(|| path.clone(), |name| Path::new(&name).into());
        Ok(Self::new(id, Place { path, name, is_rotated }, identity, position.offset))
    }

    pub fn position(&self) -> Position {
        let Place { path, name, is_rotated } = &self.place;
        let detail = Detail::V1 {
            identity: self.identity,
            path: path.to_str().is_none().then(|| path.as_os_str().to_owned()),
            name: (name != path).then(|| name.as_os_str().to_owned()),
            is_rotated: *is_rotated,
        };
        let mut detail = postcard::to_stdvec(&detail).expect("numbers and bytes always serialize");
        detail.shrink_to_fit();
        Position { name: path.to_string_lossy().into_owned(), offset: self.offset, detail }
    }

    /// The first line tells apart files that had one inode where birth times are not kept.
    pub fn origin(&self, data_dir_id: u128) -> u128 {
        let log =
            u128::from(self.id.0) << 64 | u128::from(self.identity.print.opening.unwrap_or(0));
        xxh3_128([data_dir_id, log].map(u128::to_le_bytes).as_flattened())
    }

    pub fn is_missing(&self) -> bool {
        self.identity.missing.is_some()
    }

    /// Nothing was seen in the file yet, so it may still turn out to be a copy or an archive.
    pub fn is_blank(&self) -> bool {
        self.offset == 0 && self.identity.form == Form::Plain && self.identity.print.is_blank()
    }

    /// The unread bytes. An archive of unknown length counts with its compressed size.
    pub fn behind(&self) -> u64 {
        match self.identity.form {
            Form::Plain => self.identity.stamp.len.saturating_sub(self.offset),
            Form::Archive { len: Some(len) } => len.saturating_sub(self.offset),
            Form::Archive { len: None } => self.identity.stamp.len,
            Form::OldArchive => 0,
        }
    }

    pub fn is_at_its_path(&self) -> bool {
        Stat::at(&self.place.path).is_ok_and(|stat| stat.inode == self.identity.inode)
    }

    pub fn open(&mut self) -> io::Result<(Arc<File>, Stat)> {
        if let Some(Handle(file)) = &self.handle {
            return Ok((file.clone(), Stat::of(file)?));
        }
        let (file, stat) = file::open(&self.place.path, self.identity.inode)?;
        Ok((self.handle.insert(Handle::new(file)).0.clone(), stat))
    }

    /// Closes the file, unless it should be kept from vanishing and a descriptor can be spared.
    pub fn rest(&mut self) {
        let has_unread = self.behind() > 0;
        let is_active = self.identity.form == Form::Plain
            && self.quiet_since.elapsed() < IDLE
            && self.identity.stamp.modified.age() < IDLE;
        if !(self.is_deleted || (has_unread || is_active) && descriptors::may_keep(has_unread)) {
            self.handle = None;
        }
    }

    /// Checks that the file still holds this log and, if so, takes note of its size.
    pub fn refresh(&mut self) -> io::Result<bool> {
        let (file, stat) = self.open()?;
        if self.identity.form != Form::Plain {
            return Ok(stat.stamp == self.identity.stamp);
        }
        self.verify(&file, &file::read_at(&file, 0, HEAD)?, stat.stamp)
    }

    /// [`Self::refresh`] for a plain file that is open, and starts with `head`.
    pub fn verify(&mut self, file: &File, head: &[u8], stamp: Stamp) -> io::Result<bool> {
        let was_cut = stamp.len < self.offset.min(self.identity.stamp.len);
        if was_cut || self.identity.print.compare(file, head)? != Likeness::Whole {
            return Ok(false);
        }
        if stamp != self.identity.stamp {
            (self.identity.stamp, self.quiet_since) = (stamp, Instant::now());
        }
        // An operator can set an offset beyond the end.
        self.offset = self.offset.min(stamp.len);
        Ok(true)
    }
}
