//! Chooses each pipeline's version: the new one if it can run, else the one that runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_config::{Conflict, Diagnostic, conflicts};

use super::Compiled;
use crate::plan::{Pipelines, Plan, diff, is_unchanged};

pub struct Wanted {
    pub pipelines: Pipelines,
    running: Pipelines,
    rejected: BTreeMap<String, Vec<Diagnostic>>,
    problems: Vec<Diagnostic>,
}

impl Wanted {
    pub fn new(compiled: Compiled, running: Pipelines) -> Self {
        let is_unknown = |path: &std::path::Path| {
            compiled.unknown.iter().any(|(root, _)| path.starts_with(root))
        };
        let mut pipelines = running.clone();
        pipelines.retain(|name, pipeline| {
            compiled.files.contains_key(name) || is_unknown(&pipeline.file.path)
        });
        let mut rejected = BTreeMap::new();
        for (name, outcome) in compiled.files {
            match outcome {
                Ok(pipeline) => drop(pipelines.insert(name, pipeline)),
                Err(mistakes) => drop(rejected.insert(name, mistakes)),
            }
        }
        let problems = compiled.unknown.into_iter().map(|(_, problem)| problem).collect();
        let mut wanted = Self { pipelines, running, rejected, problems };
        wanted.settle_conflicts();
        wanted
    }

    /// Gives up a version that could not be prepared, and any edit that depended on it.
    pub fn reject(&mut self, name: &str, reason: Diagnostic) {
        self.hold_back(name, reason);
        self.settle_conflicts();
    }

    pub fn plan(&self) -> Plan {
        Plan {
            pipelines: diff(&self.running, &self.pipelines),
            rejected: self.rejected.clone(),
            problems: self.problems.clone(),
        }
    }

    /// Holding one file back can bring an old claim into conflict with another edit, and so on.
    fn settle_conflicts(&mut self) {
        loop {
            let mut held = BTreeMap::<String, Vec<Diagnostic>>::new();
            for Conflict { pipelines, diagnostic } in
                conflicts(self.pipelines.values().map(Arc::as_ref))
            {
                let edited: Vec<_> = pipelines.iter().filter(|name| self.is_edited(name)).collect();
                // Stored copies can come to conflict unedited, when a variable changes.
                for name in if edited.is_empty() { vec![&pipelines[1]] } else { edited } {
                    held.entry(name.clone()).or_default().push(diagnostic.clone());
                }
            }
            if held.is_empty() {
                return;
            }
            for (name, mut reasons) in held {
                self.hold_back(&name, reasons.remove(0));
                self.rejected.entry(name).or_default().extend(reasons);
            }
        }
    }

    fn is_edited(&self, name: &str) -> bool {
        let versions = self.running.get(name).zip(self.pipelines.get(name));
        !versions.is_some_and(|(old, new)| is_unchanged(old, new))
    }

    /// Falls back from the new version to the running one, or from that to none.
    fn hold_back(&mut self, name: &str, reason: Diagnostic) {
        let first_time = !self.rejected.contains_key(name);
        let fall_back = first_time && self.is_edited(name);
        let reasons = self.rejected.entry(name.to_owned()).or_default();
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
        let plan = if fall_back { diff(&self.running, &self.pipelines) } else { Vec::new() };
        self.pipelines.remove(name);
        // The version that runs may have another name, if this edit was a rename.
        let old_name =
            plan.iter().find(|change| change.name == name).map(|change| change.old_name());
        if let Some((name, old)) = old_name.and_then(|name| self.running.get_key_value(name)) {
            self.pipelines.insert(name.clone(), old.clone());
        }
    }
}
