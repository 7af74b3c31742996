//! `flowctl test`

mod compare;
mod outcome;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use flowctl_codec::Printable;
use flowctl_config::{Checked, Diagnostic, Place, Routing, Severity, TestCase};
use flowctl_plugin::Registry;

use self::compare::Line;
use super::Outcome;
use super::validate::{check_all, count, print_diagnostics};
use crate::cli::Global;
use crate::style::{BAD, GOOD};

#[derive(Args)]
pub struct Test {
    /// Pipeline files, or folders of them
    #[arg(default_value = "pipelines", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

enum Verdict {
    Passed,
    Differs(Vec<Line>),
    CannotRun(String),
}

struct Finished {
    title: String,
    place: Place,
    verdict: Verdict,
}

impl Test {
    pub fn execute(self, global: &Global, registry: Arc<Registry>) -> Outcome {
        let mut finished = Vec::new();
        let mut found = check_all(&self.paths, global, registry, |pipeline, checked| {
            if checked.diagnostics.iter().all(|it| it.severity != Severity::Error) {
                finished.extend(run_all(&pipeline, checked));
            }
        });
        found.retain(|it| it.severity == Severity::Error);
        if found.is_empty() && finished.is_empty() {
            return Err("none of these pipelines has a `tests` key".into());
        }
        let printed = print_diagnostics(&found).and_then(|()| print(&finished, &found));
        // The verdict stands even if nobody is left to read the reasons.
        if !found.is_empty() || !finished.iter().all(Finished::passed) {
            return Ok(ExitCode::FAILURE);
        }
        printed?;
        Ok(ExitCode::SUCCESS)
    }
}

fn run_all(pipeline: &str, checked: &Checked) -> Vec<Finished> {
    let redact = |text: &str| Printable((checked.redactor)(text).as_bytes()).to_string();
    let finish = |(index, (place, case)): (usize, &(Place, Option<TestCase>))| {
        let verdict = match case.as_ref().map(|case| (case, routing_of(case, checked))) {
            None => Verdict::CannotRun(lacks_values(checked, place.key.as_deref().unwrap_or(""))),
            Some((_, Err(cause))) => Verdict::CannotRun(redact(&cause)),
            Some((case, Ok(routing))) => {
                let actual = outcome::of(&case.event, routing);
                let lines = compare::diff(&case.expect, &actual, &redact);
                if lines.iter().all(Line::is_same) {
                    Verdict::Passed
                } else {
                    Verdict::Differs(lines)
                }
            }
        };
        let name = case.as_ref().map_or(format!("tests.{index}"), |case| redact(&case.name));
        Finished { title: format!("{pipeline}: {name}"), place: place.clone(), verdict }
    };
    checked.tests.iter().enumerate().map(finish).collect()
}

fn routing_of<'a>(case: &TestCase, checked: &'a Checked) -> Result<&'a Routing, String> {
    let routings = &checked.routings;
    let chosen = match &case.source {
        Some(source) => routings.get_key_value(source),
        None => routings.first_key_value().filter(|_| routings.len() == 1),
    };
    let (source, routing) = chosen.ok_or_else(|| {
        let names: Vec<_> = routings.keys().map(|name| format!("`{name}`")).collect();
        format!("the test's `source` must be one of {}", names.join(", "))
    })?;
    routing.as_ref().ok_or_else(|| lacks_values(checked, &format!("sources.{source}")))
}

/// Names the references without a value under the dotted `key`.
fn lacks_values(checked: &Checked, key: &str) -> String {
    let prefix = format!("{key}.");
    let is_below =
        |it: &&Diagnostic| it.place.key.as_ref().is_some_and(|at| at.starts_with(&prefix));
    let causes: Vec<_> =
        checked.diagnostics.iter().filter(is_below).map(|it| &*it.message).collect();
    format!("the test cannot run: {}", causes.join("; "))
}

impl Finished {
    fn passed(&self) -> bool {
        matches!(self.verdict, Verdict::Passed)
    }
}

fn print(finished: &[Finished], errors: &[Diagnostic]) -> std::io::Result<()> {
    let mut out = anstream::stdout().lock();
    for Finished { title, place, verdict } in finished {
        match verdict {
            Verdict::Passed => writeln!(out, "{GOOD}ok{GOOD:#}      {title}")?,
            Verdict::CannotRun(cause) => {
                writeln!(out, "{BAD}FAILED{BAD:#}  {title}\n        {place}: {cause}")?;
            }
            Verdict::Differs(lines) => {
                writeln!(
                    out,
                    "{BAD}FAILED{BAD:#}  {title}\n        {place} (- expected, + actual)"
                )?;
                for line in lines {
                    match line {
                        Line::Same(text) => writeln!(out, "          {text}")?,
                        Line::Expected(text) => writeln!(out, "        {BAD}- {text}{BAD:#}")?,
                        Line::Actual(text) => writeln!(out, "        {GOOD}+ {text}{GOOD:#}")?,
                    }
                }
            }
        }
    }
    let passed = finished.iter().filter(|test| test.passed()).count();
    write!(out, "{passed} passed, {} failed", finished.len() - passed)?;
    match errors.len() {
        0 => writeln!(out),
        errors => writeln!(out, "; files with errors were not tested ({})", count(errors, "error")),
    }
}
