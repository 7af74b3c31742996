//! Loads, checks and compiles pipeline files.
#![allow(unused_variables, clippy::todo)]

mod pipeline;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_plugin::Registry;
pub use pipeline::*;

/// One mistake, with its place. It never holds the value of a reference.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {}

impl Diagnostic {
    /// A mistake that only the runner can see, placed at a key of a compiled pipeline.
    pub fn at(pipeline: &Pipeline, key: &[&str], message: impl Into<String>) -> Self {
        todo!()
    }
    /// A mistake that concerns a whole file.
    pub fn in_file(path: &Path, message: impl Into<String>) -> Self {
        todo!()
    }
    /// As rustc would print it, with ANSI colours or without.
    pub fn render(&self, colour: bool) -> String {
        todo!()
    }
    /// `file:line:column: message`, on one line.
    pub fn summary(&self) -> String {
        todo!()
    }
}

/// The process's variables, and over them those of an env file.
#[derive(Clone, PartialEq, Eq)]
pub struct Environment {}

impl Environment {
    pub fn load(env_file: Option<&Path>) -> Result<Self, Vec<Diagnostic>> {
        todo!()
    }
}

/// The pipeline files under some paths, as they are now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// By pipeline name. An error is a file that is there but cannot be used: unreadable, too
    /// large, a dangling link, or one of two with a stem.
    pub files: std::collections::BTreeMap<String, Result<PipelineFile, Diagnostic>>,
    /// Paths that could not be listed, so that nothing is known of the pipelines under them.
    pub unreadable: Vec<(PathBuf, Diagnostic)>,
}

impl Listing {
    pub fn read(paths: &[PathBuf]) -> Self {
        todo!()
    }
}

pub struct Compilation {
    pub result: Result<Pipeline, Vec<Diagnostic>>,
    /// Includes and `${file:}` secrets, whether or not they could be read.
    pub watched: Vec<PathBuf>,
}

/// Two pipelines that cannot run together.
pub struct Conflict {
    pub pipelines: [String; 2],
    /// Names both places.
    pub diagnostic: Diagnostic,
}

pub struct Compiler {}

impl Compiler {
    pub fn new(registry: Arc<Registry>) -> Self {
        todo!()
    }
    /// Compiles for running: an unresolved reference is an error.
    pub fn compile(&self, file: &PipelineFile, environment: &Environment) -> Compilation {
        todo!()
    }
}

/// Checks pipelines against each other, in time linear in their number.
pub fn conflicts<'a>(pipelines: impl IntoIterator<Item = &'a Pipeline>) -> Vec<Conflict> {
    todo!()
}
