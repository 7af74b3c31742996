//! `flowctl plan` and `flowctl reload`, which print the same thing before and after.

use std::io::{self, Write};
use std::path::{PathBuf, absolute};
use std::process::ExitCode;

use anstyle::Style;
use clap::Args;
use flowctl_codec::Printable;
use flowctl_config::Listing;
use flowctl_runtime::Reloaded;
use flowctl_runtime::control::{Proposal, Request};
use flowctl_runtime::plan::{Action, PipelineChange, Plan};

use super::validate::print_diagnostics;
use super::{Outcome, exit_status, print_json};
use crate::cli::Global;
use crate::style::{BAD, DIM, GOOD, HEADING, WARN};

#[derive(Args)]
pub struct PlanArgs {
    /// Files to try in place of the runner's own of the same name, or a folder in place of all
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl PlanArgs {
    pub fn execute(self, global: &Global) -> Outcome {
        let mut proposal = None;
        if !self.paths.is_empty() {
            let paths: Vec<_> = self.paths.iter().map(absolute).collect::<Result<_, _>>()?;
            let Listing { files, unreadable } = Listing::read(&paths);
            let mut mistakes: Vec<_> = unreadable.into_iter().map(|(_, mistake)| mistake).collect();
            let files = files
                .into_values()
                .filter_map(|file| file.map_err(|it| mistakes.push(it)).ok())
                .collect();
            if !mistakes.is_empty() {
                print_diagnostics(&mistakes)?;
                return Ok(ExitCode::FAILURE);
            }
            proposal = Some(Proposal { files, complete: paths.iter().any(|path| path.is_dir()) });
        }
        let plan: Plan = global.connect()?.call(&Request::Plan { proposal })?;
        if self.json {
            print_json(&plan)?;
        } else {
            print_plan(&plan, "Plan")?;
        }
        Ok(exit_status(plan.is_clean()))
    }
}

#[derive(Args)]
pub struct Reload {
    /// Apply all the files or, if any is rejected, none
    #[arg(long)]
    atomic: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Reload {
    pub fn execute(self, global: &Global) -> Outcome {
        let reloaded: Reloaded =
            global.connect()?.call(&Request::Reload { atomic: self.atomic })?;
        if self.json {
            print_json(&reloaded)?;
        } else if reloaded.applied {
            print_plan(&reloaded.plan, "Reloaded")?;
        } else {
            print_rejections(&reloaded.plan)?;
            writeln!(anstream::stdout(), "Nothing was applied.")?;
        }
        Ok(exit_status(reloaded.plan.is_clean()))
    }
}

pub fn print_rejections(plan: &Plan) -> io::Result<()> {
    let mut mistakes = plan.problems.clone();
    for mistake in plan.rejected.values().flatten() {
        // A conflict is the reason for two rejections.
        if !mistakes.contains(mistake) {
            mistakes.push(mistake.clone());
        }
    }
    print_diagnostics(&mistakes)
}

fn print_plan(plan: &Plan, title: &str) -> io::Result<()> {
    print_rejections(plan)?;
    let mut out = anstream::stdout().lock();
    for pipeline in plan.changes() {
        print_pipeline(&mut out, pipeline)?;
    }
    for name in plan.rejected.keys() {
        let runs = plan.pipelines.iter().any(|it| it.name == *name && it.action != Action::Removed);
        let fate = if runs { "the running version is kept" } else { "it does not run" };
        writeln!(
            out,
            "{BAD}!{BAD:#} {HEADING}{}{HEADING:#} is rejected; {fate}\n",
            Printable(name.as_bytes())
        )?;
    }
    let (changed, rejected) = (plan.changes().count(), plan.rejected.len());
    let unchanged =
        plan.pipelines.iter().filter(|it| !it.is_change() && !plan.rejected.contains_key(&it.name));
    match (changed, rejected) {
        (0, 0) => writeln!(out, "{title}: no changes."),
        _ => writeln!(
            out,
            "{title}: {changed} changed, {} unchanged, {rejected} rejected.",
            unchanged.count()
        ),
    }
}

fn print_pipeline(out: &mut impl Write, pipeline: &PipelineChange) -> io::Result<()> {
    let (sign, style) = sign_of(pipeline.action, pipeline.is_change());
    write!(out, "{style}{sign}{style:#} {HEADING}{}{HEADING:#}", pipeline.name)?;
    if let Some(old) = &pipeline.renamed_from {
        write!(out, ", renamed from {old}")?;
    }
    let versions: Vec<_> =
        [&pipeline.old_version, &pipeline.new_version].into_iter().flatten().cloned().collect();
    writeln!(out, "  {DIM}{}{DIM:#}", versions.join(" -> "))?;
    for change in
        pipeline.components.iter().filter(|it| it.is_worth_telling() || !it.name.is_empty())
    {
        let (sign, style) = sign_of(change.action, change.is_change());
        writeln!(out, "  {style}{sign} {change}{style:#}")?;
        for setting in &change.settings {
            writeln!(out, "      {}", Printable(setting.to_string().as_bytes()))?;
        }
        for stake in &change.stakes {
            writeln!(out, "      {HEADING}{stake}{HEADING:#}")?;
        }
    }
    writeln!(out)
}

fn sign_of(action: Action, is_change: bool) -> (char, Style) {
    match action {
        Action::Added => ('+', GOOD),
        Action::Removed => ('-', BAD),
        _ if is_change => ('~', WARN),
        _ => (' ', DIM),
    }
}
