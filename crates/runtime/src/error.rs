use std::io;
use std::path::PathBuf;

/// How many names an error offers in place of one that does not exist.
const NAMES_OFFERED: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] flowctl_channel::Error),
    #[error("{} has format version {version}, which a newer flowctl wrote; it was left untouched", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("there is no {what} {name:?}{hint}")]
    NotFound { what: &'static str, name: String, hint: String },
    #[error("that name is ambiguous: write {0} or {1}")]
    Ambiguous(String, String),
    #[error("the runner is stopping")]
    Stopping,
    #[error("no runner is using {}; start one with `flowctl run`, or name its --data-dir", .0.display())]
    NoRunner(PathBuf),
    #[error("no permission to use {}; try again as its owner, or with sudo", .0.display())]
    Forbidden(PathBuf),
    #[error("{} is not a data directory: no runner has used it; name one with --data-dir", .0.display())]
    NoDataDir(PathBuf),
    #[error("{} belongs to user {uid}; try again as that user, or with sudo", path.display())]
    OtherOwner { path: PathBuf, uid: u32, gid: u32 },
    #[error("the command was interrupted")]
    Interrupted,
    /// What the runner answered.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn not_found(
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let mut known: Vec<String> =
            known.into_iter().map(|known| known.as_ref().to_owned()).collect();
        known.sort_by_cached_key(|known| strsim::levenshtein(known, name));
        known.truncate(NAMES_OFFERED);
        let hint = if known.is_empty() {
            String::new()
        } else {
            format!("; there is {}", known.join(", "))
        };
        Self::NotFound { what, name: name.to_owned(), hint }
    }
}
