//! What each reload did, for the log and for `status`.

use std::collections::BTreeMap;

use flowctl_config::Diagnostic;
use flowctl_event::now_millis;

use crate::plan::{Action, Change, PipelineChange, Plan};
use crate::status::LastReload;

#[derive(Default)]
pub struct History {
    /// By pipeline. One that is as it was at start has no entry.
    pub reloads: BTreeMap<String, LastReload>,
    pub problems: Vec<String>,
    started: bool,
}

impl History {
    /// Logs and remembers the news in `plan`. A mistake that was there before is no news.
    pub fn record(&mut self, plan: &Plan, applied: bool) {
        let at_start = !std::mem::replace(&mut self.started, true);
        let is_there = |name: &String| {
            plan.pipelines.iter().any(|it| it.name == *name && it.action != Action::Removed)
        };
        self.reloads.retain(|name, _| plan.rejected.contains_key(name) || is_there(name));

        for change in plan.pipelines.iter().filter(|_| applied) {
            log(change, at_start);
            let was_rejected = self.reloads.get(&change.name).is_some_and(|last| !last.applied);
            let is_cured = was_rejected && !plan.rejected.contains_key(&change.name);
            if change.action != Action::Removed && (is_cured || (change.is_change() && !at_start)) {
                let reload =
                    LastReload { at_millis: now_millis(), applied: true, errors: Vec::new() };
                self.reloads.insert(change.name.clone(), reload);
            }
        }
        for (name, mistakes) in &plan.rejected {
            let errors: Vec<_> = mistakes.iter().map(Diagnostic::summary).collect();
            if self.reloads.get(name).is_none_or(|last| last.errors != errors) {
                let verdict = match (is_there(name), at_start) {
                    (true, true) => "degraded: the file is rejected, and its last good copy runs",
                    (true, false) => "edit rejected; the running version is kept",
                    (false, _) => "not started",
                };
                tracing::error!("{name}: {verdict}");
                errors.iter().for_each(|error| tracing::error!("{error}"));
                self.reloads.insert(
                    name.clone(),
                    LastReload { at_millis: now_millis(), applied: false, errors },
                );
            }
        }
        let problems: Vec<_> = plan.problems.iter().map(Diagnostic::summary).collect();
        problems
            .iter()
            .filter(|it| !self.problems.contains(it))
            .for_each(|it| tracing::error!("{it}"));
        self.problems = problems;
    }
}

/// One line for each component that changed.
fn log(pipeline: &PipelineChange, at_start: bool) {
    let name = &pipeline.name;
    if let Some(old) = &pipeline.renamed_from {
        tracing::info!("{name}: renamed from {old}");
    }
    if let Some(version) = pipeline.new_version.as_ref().filter(|_| at_start) {
        tracing::info!("{name}: started, version {version}");
    }
    if at_start && pipeline.action == Action::Added {
        return;
    }
    for change in pipeline.components.iter().filter(|change| change.is_worth_telling()) {
        let Change { settings, stakes, .. } = change;
        let details =
            settings.iter().map(ToString::to_string).chain(stakes.iter().map(ToString::to_string));
        tracing::info!(
            "{name}: {change}{}",
            details.map(|detail| format!("; {detail}")).collect::<String>()
        );
    }
}
