//! Marks files as done.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{Settings, WhenDone};
use crate::file::{FileTime, Stat};

/// A file whose events were all sent, as it was then.
pub struct Finished {
    pub path: PathBuf,
    pub stat: Stat,
}

pub enum Outcome {
    Done,
    /// It was written, replaced or moved since it was read.
    Changed,
    Failed(io::Error),
}

pub type Marked = (Finished, Outcome);

pub fn mark(files: Vec<Finished>, settings: &Settings) -> Vec<Marked> {
    let outcome = |file: &Finished| mark_one(file, settings).unwrap_or_else(Outcome::Failed);
    let outcomes: Vec<_> = files.iter().map(outcome).collect();
    // A position is forgotten next. Were the mark lost in a power cut, the file would be read again.
    let mut synced = HashMap::new();
    let confirm = |(file, outcome): (&Finished, Outcome)| {
        let folder = file.path.parent().unwrap_or(&settings.directory).to_owned();
        let sync = |folder: &PathBuf| File::open(folder).and_then(|folder| folder.sync_all());
        match (outcome, synced.entry(folder).or_insert_with_key(sync)) {
            (Outcome::Done, Err(error)) => Outcome::Failed(error.kind().into()),
            (outcome, _) => outcome,
        }
    };
    let outcomes: Vec<_> = files.iter().zip(outcomes).map(confirm).collect();
    files.into_iter().zip(outcomes).collect()
}

fn mark_one(Finished { path, stat }: &Finished, settings: &Settings) -> io::Result<Outcome> {
    let done_path = (settings.when_done == WhenDone::Rename).then(|| free_name(path, settings));
    if !Stat::at(path).is_ok_and(|now| (now.inode, now.stamp) == (stat.inode, stat.stamp)) {
        return Ok(Outcome::Changed);
    }
    match done_path {
        Some(done_path) => std::fs::rename(path, done_path)?,
        None => std::fs::remove_file(path)?,
    }
    Ok(Outcome::Done)
}

/// When a name is used again, the earlier file is kept and this one gets the time in its name.
fn free_name(path: &Path, settings: &Settings) -> PathBuf {
    let mut infix = String::new();
    loop {
        let parts = [path.as_os_str(), infix.as_ref(), settings.done_suffix.as_ref()];
        let name = PathBuf::from(OsString::from_iter(parts));
        if name.symlink_metadata().is_err() {
            return name;
        }
        infix = format!(".{}", FileTime::now().0 / 1_000_000);
    }
}
