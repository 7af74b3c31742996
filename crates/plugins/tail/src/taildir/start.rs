//! Where reading begins in files that were there before the source first looked.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use flowctl_codec::framing::{Framer, Framing};
use flowctl_plugin::{Position, PositionChange, Positions, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::log::Place;
use crate::file::{FileTime, Stat, read_at, trim_zeros};
use crate::globs::{Globs, Patterns};

/// The key of the position that holds the patterns of the last run. It has no name, as it is
/// not a file's.
pub const PATTERNS_KEY: &str = "patterns";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartAt {
    /// Read all that the files hold.
    #[default]
    Beginning,
    /// Read only the lines that are completed from now on.
    End,
}

#[derive(Serialize, Deserialize)]
enum Stored {
    V1(Patterns),
}

pub fn save_patterns(globs: &Globs) -> Result<PositionChange> {
    let detail = postcard::to_stdvec(&Stored::V1(globs.patterns.clone()))?;
    Ok(PositionChange::set(PATTERNS_KEY, Position { name: String::new(), offset: 0, detail }))
}

pub fn saved_patterns(positions: &Positions) -> Option<Globs> {
    let Stored::V1(patterns) = postcard::from_bytes(&positions.get(PATTERNS_KEY)?.detail).ok()?;
    Globs::new(patterns, "paths").ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(u64),
    /// After the last complete line.
    LastLine,
    /// Nothing that the file holds now is read.
    PastEverything,
}

/// The rules for the first survey of a run.
pub struct FirstLook {
    /// What earlier runs followed, also under another name. Whatever is found there is news.
    pub followed: Vec<Globs>,
    pub start_at: StartAt,
    pub flume: Option<FlumePositions>,
}

impl FirstLook {
    pub fn start(&self, place: &Place, stat: &Stat, file: &File) -> Start {
        if self.followed.iter().any(|globs| globs.matches(&place.name)) {
            return Start::At(0);
        }
        match self.flume.as_ref().and_then(|flume| flume.offset(place, stat, file)) {
            Some(offset) => Start::At(offset),
            None if place.is_rotated => Start::PastEverything,
            None if self.start_at == StartAt::End => Start::LastLine,
            None => Start::At(0),
        }
    }
}

/// Where the unfinished last line of a file starts.
pub fn last_line(file: &File, head: &[u8], len: u64, framing: &Framing) -> io::Result<u64> {
    if Framer::resume(framing, 0, head).is_utf16() {
        return Ok(len - len % 2);
    }
    let mut end = len;
    while end > 0 {
        let start = end.saturating_sub(8 << 10);
        let block = read_at(file, start, (end - start) as usize)?;
        match memchr::memrchr(b'\n', &block) {
            Some(newline) => return Ok(start + newline as u64 + 1),
            None if len - start > framing.max_size() as u64 && !trim_zeros(&block).is_empty() => {
                return Ok(len);
            }
            None => end = start,
        }
    }
    Ok(0)
}

#[derive(Deserialize)]
struct FlumeEntry {
    inode: u64,
    pos: u64,
    file: PathBuf,
}

/// The position file of Flume's TAILDIR source.
pub struct FlumePositions {
    by_inode: HashMap<u64, FlumeEntry>,
    written: FileTime,
}

impl FlumePositions {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let text = std::fs::read_to_string(path)?;
            let entries: Vec<FlumeEntry> = match text.trim_start_matches('\u{FEFF}').trim() {
                "" => Vec::new(),
                json => serde_json::from_str(json)?,
            };
            let by_inode = entries.into_iter().map(|entry| (entry.inode, entry)).collect();
            Ok(Self { by_inode, written: Stat::at(path)?.stamp.modified })
        };
        // Going on without it would send again all that Flume has sent.
        read().map_err(|error| {
            format!(
                "cannot read Flume's positions from {}: {error}; correct `flume_positions`, or \
                 remove it if Flume never ran here",
                path.display()
            )
            .into()
        })
    }

    fn offset(&self, place: &Place, stat: &Stat, file: &File) -> Option<u64> {
        // Flume keeps no fingerprint. A file born since has only been given the same inode.
        let entry = self.by_inode.get(&stat.inode.number);
        let entry =
            entry.filter(|entry| entry.pos <= stat.stamp.len && stat.inode.born <= self.written);
        let is_same_file = |entry: &&FlumeEntry| {
            let ends_a_line = |last| read_at(file, last, 1).is_ok_and(|byte| byte == b"\n");
            *entry.file == *place.name || entry.pos.checked_sub(1).is_none_or(ends_a_line)
        };
        let unseen_by_flume = (stat.stamp.modified > self.written).then_some(0);
        entry.filter(is_same_file).map(|entry| entry.pos).or(unseen_by_flume)
    }
}
