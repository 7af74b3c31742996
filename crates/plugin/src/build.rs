use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use flowctl_event::template::TemplateError;

use crate::net::Transport;

/// A setting's place within a component: keys, and list indexes as decimal text.
pub type KeyPath = Vec<String>;

/// Splits a dotted key such as `rules.2.when`. The empty key is the component itself.
fn key_path(dotted: &str) -> KeyPath {
    dotted.split('.').filter(|key| !key.is_empty()).map(String::from).collect()
}

/// A setting that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SettingError {
    pub key: KeyPath,
    pub message: String,
    pub help: Option<String>,
}

impl SettingError {
    /// `key` is dotted, such as `roll.size`.
    pub fn new(key: &str, message: impl Display) -> Self {
        Self { key: key_path(key), message: message.to_string(), help: None }
    }

    /// A mistake in the template at `key`.
    pub fn in_template(key: &str, error: TemplateError) -> Self {
        Self::new(key, error.message).help(error.help)
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }
}

/// Something that only one component in a runner may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    Listen(Transport, SocketAddr),
    /// A folder whose files the component renames, deletes or owns.
    Folder(PathBuf),
}

/// What a plugin may use while it is built, and the record of what it used.
pub struct BuildContext {
    folder: PathBuf,
    /// Copies to read in place of the files on disk, when a last good version is rebuilt.
    pub copies: BTreeMap<PathBuf, Vec<u8>>,
    pub claims: Vec<(KeyPath, Claim)>,
    /// The files read, with their content. A change to one counts as an edit of the component.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Like `files`, but no copy of these is ever stored.
    pub secret_files: Vec<(PathBuf, Vec<u8>)>,
}

impl BuildContext {
    /// `folder` is the absolute folder of the pipeline file.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            copies: BTreeMap::new(),
            claims: Vec::new(),
            files: Vec::new(),
            secret_files: Vec::new(),
        }
    }

    /// The absolute folder of the pipeline file.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes a path from the settings absolute. Links stay unresolved.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path).components().collect()
    }

    pub fn claim(&mut self, key: &str, claim: Claim) {
        self.claims.push((key_path(key), claim));
    }

    /// Reads a script or the like, has the runner watch it, and keeps a copy with the last good
    /// version of the pipeline.
    pub fn read_file(
        &mut self,
        key: &str,
        path: impl AsRef<Path>,
    ) -> Result<Vec<u8>, SettingError> {
        self.read_file_as(key, path.as_ref(), |_| false)
    }

    /// Reads a private key or the like, and has the runner watch it. No copy is kept.
    pub fn read_secret_file(
        &mut self,
        key: &str,
        path: impl AsRef<Path>,
    ) -> Result<Vec<u8>, SettingError> {
        self.read_file_as(key, path.as_ref(), |_| true)
    }

    pub(crate) fn read_file_as(
        &mut self,
        key: &str,
        path: &Path,
        is_secret: fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>, SettingError> {
        let path = self.path(path);
        let content = self.copies.get(&path).cloned().map_or_else(|| std::fs::read(&path), Ok);
        // A missing file is watched too, so that creating it cures the pipeline.
        let seen = content.as_ref().cloned().unwrap_or_default();
        let record = if is_secret(&seen) { &mut self.secret_files } else { &mut self.files };
        record.push((path.clone(), seen));
        content.map_err(|error| {
            SettingError::new(key, format_args!("cannot read {}: {error}", path.display()))
        })
    }
}
