//! Compiles the files of a snapshot, but only those that changed since the last one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use flowctl_config::{Compiler, Diagnostic, Environment, Pipeline, PipelineFile};
use flowctl_plugin::Registry;
use parking_lot::Mutex;

use super::Snapshot;
use crate::plan::{Pipelines, is_unchanged};

type Outcome = Result<Arc<Pipeline>, Vec<Diagnostic>>;

/// Each file's pipeline, or what is wrong with it.
#[derive(Default)]
pub struct Compiled {
    pub files: BTreeMap<String, Outcome>,
    /// Paths under which nothing is known, and why.
    pub unknown: Vec<(PathBuf, Diagnostic)>,
}

impl Compiled {
    /// The pipelines whose file is missing, broken or other than what runs.
    pub fn differences<'a>(&'a self, running: &'a Pipelines) -> impl Iterator<Item = &'a String> {
        let is_running = |name, outcome: &Outcome| {
            running
                .get(name)
                .zip(outcome.as_ref().ok())
                .is_some_and(|(old, new)| is_unchanged(old, new))
        };
        let edited = self.files.iter().filter(move |(name, outcome)| !is_running(*name, outcome));
        edited
            .map(|(name, _)| name)
            .chain(running.keys().filter(|name| !self.files.contains_key(*name)))
    }
}

pub struct Loader {
    compiler: Compiler,
    cache: Mutex<Cache>,
}

#[derive(Clone, Default)]
struct Cache {
    environment: Option<Environment>,
    entries: BTreeMap<String, Arc<Entry>>,
}

struct Entry {
    file: PipelineFile,
    /// The files that it refers to, with what the snapshot said of each.
    referred: Vec<(PathBuf, Option<Option<u128>>)>,
    outcome: Outcome,
}

impl Loader {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { compiler: Compiler::new(registry), cache: Mutex::default() }
    }

    /// The files that the pipelines last compiled refer to.
    pub fn referred(&self) -> BTreeSet<PathBuf> {
        let cache = self.cache.lock();
        cache
            .entries
            .values()
            .flat_map(|entry| &entry.referred)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Compiles the runner's own files. Blocks while it reads what they refer to.
    pub fn load(&self, snapshot: &Snapshot) -> Compiled {
        let (compiled, cache) = self.compile(snapshot);
        *self.cache.lock() = cache;
        compiled
    }

    /// Like [`load`](Self::load), for files that may never be applied.
    pub fn preview(&self, snapshot: &Snapshot) -> Compiled {
        self.compile(snapshot).0
    }

    /// Compiles stored copies, leaving out those that no longer compile.
    pub fn revive(
        &self,
        copies: &BTreeMap<String, PipelineFile>,
        environment: &Environment,
    ) -> Pipelines {
        let cache = self.cache.lock().clone();
        let revive = |(name, copy): (&String, &PipelineFile)| {
            let current = cache.entries.get(name).and_then(|entry| entry.outcome.as_ref().ok());
            let pipeline = match current.filter(|current| current.file == *copy) {
                Some(current) => current.clone(),
                None => Arc::new(self.compiler.compile(copy, environment).result.ok()?),
            };
            Some((name.clone(), pipeline))
        };
        copies.iter().filter_map(revive).collect()
    }

    fn compile(&self, snapshot: &Snapshot) -> (Compiled, Cache) {
        let old = self.cache.lock().clone();
        let environment = match &snapshot.environment {
            Ok(environment) => environment,
            // Any pipeline may depend on the env file, so nothing is known of any.
            Err(mistakes) => {
                let unknown =
                    mistakes.iter().map(|mistake| ("/".into(), mistake.clone())).collect();
                return (Compiled { files: BTreeMap::new(), unknown }, old);
            }
        };
        let reusable = old.environment.as_ref() == Some(environment);
        let mut compiled =
            Compiled { files: BTreeMap::new(), unknown: snapshot.listing.unreadable.clone() };
        let mut cache = Cache { environment: Some(environment.clone()), entries: BTreeMap::new() };
        for (name, file) in &snapshot.listing.files {
            let outcome = file.as_ref().map_err(|mistake| vec![mistake.clone()]).and_then(|file| {
                let entry = old
                    .entries
                    .get(name)
                    .filter(|entry| reusable && entry.is_current(file, snapshot));
                let entry =
                    entry.cloned().unwrap_or_else(|| self.entry(file, environment, snapshot));
                cache.entries.entry(name.clone()).or_insert(entry).outcome.clone()
            });
            compiled.files.insert(name.clone(), outcome);
        }
        (compiled, cache)
    }

    fn entry(
        &self,
        file: &PipelineFile,
        environment: &Environment,
        snapshot: &Snapshot,
    ) -> Arc<Entry> {
        let compilation = self.compiler.compile(file, environment);
        let seen = |path: PathBuf| (path.clone(), snapshot.referred.get(&path).copied());
        Arc::new(Entry {
            file: file.clone(),
            referred: compilation.watched.into_iter().map(seen).collect(),
            outcome: compilation.result.map(Arc::new),
        })
    }
}

impl Entry {
    fn is_current(&self, file: &PipelineFile, snapshot: &Snapshot) -> bool {
        let unchanged = |(path, seen): &(PathBuf, Option<_>)| {
            seen.is_some() && snapshot.referred.get(path) == seen.as_ref()
        };
        self.file == *file && self.referred.iter().all(unchanged)
    }
}
