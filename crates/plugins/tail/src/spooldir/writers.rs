//! Finds the files that programs have open for writing.

use std::collections::HashSet;
use std::fs::{DirEntry, read_dir};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Those under `folder`, among the processes that this user may inspect. File events tell of all
/// writers, but only from when the folder was first watched.
pub fn under(folder: &Path) -> HashSet<PathBuf> {
    let Ok(resolved) = folder.canonicalize() else { return HashSet::new() };
    let entries = |folder: PathBuf| read_dir(folder).into_iter().flatten().flatten();
    let written_file = |descriptor: DirEntry| {
        let target = descriptor.path().read_link().ok()?;
        let path = folder.join(target.strip_prefix(&resolved).ok()?);
        // The link's own permissions say how the descriptor was opened.
        (descriptor.metadata().ok()?.mode() & 0o200 != 0).then_some(path)
    };
    let descriptors =
        entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    descriptors.filter_map(written_file).collect()
}
