//! `flowctl status`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use flowctl_channel::ChannelStats;
use flowctl_codec::Printable;
use flowctl_event::now_millis;
use flowctl_plugin::InputStatus;
use flowctl_runtime::control::Request;
use flowctl_runtime::status::{Activity, PipelineStatus, SourceStatus, Status};
use indicatif::{HumanBytes, HumanCount, HumanDuration};

use super::{Outcome, exit_status, print_json};
use crate::cli::Global;
use crate::style::{BAD, DIM, GOOD, HEADING, WARN};

/// How many of a source's inputs are listed without `--all`.
const INPUTS_SHOWN: usize = 10;

#[derive(Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit with status 1 if anything is unhealthy
    #[arg(long)]
    check: bool,
    /// List every file of every source
    #[arg(long)]
    all: bool,
}

impl StatusArgs {
    pub fn execute(self, global: &Global) -> Outcome {
        let status: Status = global.connect()?.call(&Request::Status)?;
        if self.json {
            print_json(&status)?;
        } else {
            self.print(&mut anstream::stdout().lock(), &status)?;
        }
        Ok(exit_status(status.healthy || !self.check))
    }

    fn print(&self, out: &mut impl Write, status: &Status) -> io::Result<()> {
        writeln!(
            out,
            "{DIM}process {}, started {} ago{DIM:#}",
            status.pid,
            age(status.started_millis)
        )?;
        for problem in &status.problems {
            writeln!(out, "{BAD}!{BAD:#} {}", plain(problem))?;
        }
        for (name, pipeline) in &status.pipelines {
            self.print_pipeline(out, name, pipeline)?;
        }
        if !status.stranded.is_empty() {
            writeln!(
                out,
                "\n{WARN}On disk, with no pipeline to read them{WARN:#} (see `flowctl channel`)"
            )?;
        }
        for (name, stats) in &status.stranded {
            writeln!(out, "  {name}  {}", backlog(stats))?;
        }
        Ok(())
    }

    fn print_pipeline(
        &self,
        out: &mut impl Write,
        name: &str,
        pipeline: &PipelineStatus,
    ) -> io::Result<()> {
        let rejected = pipeline.last_reload.as_ref().is_some_and(|last| !last.applied);
        let (health, style) = match (&pipeline.version, pipeline.healthy) {
            (None, _) => ("not running", BAD),
            (_, true) => ("healthy", GOOD),
            _ if rejected => ("degraded", WARN),
            _ => ("unhealthy", BAD),
        };
        let facts = [
            pipeline.version.as_ref().map(|version| format!("version {version}")),
            pipeline.disk_differs.then(|| "the file on disk differs".to_owned()),
            pipeline.last_reload.as_ref().map(|last| {
                format!(
                    "last reload {} {} ago",
                    if rejected { "rejected" } else { "applied" },
                    age(last.at_millis)
                )
            }),
        ];
        writeln!(
            out,
            "\n{HEADING}{}{HEADING:#}  {style}{health}{style:#}  {}",
            plain(name),
            list(facts)
        )?;
        for trouble in pipeline.troubles() {
            writeln!(out, "  {BAD}!{BAD:#} {}", plain(&trouble))?;
        }

        let names =
            pipeline.sources.keys().chain(pipeline.channels.keys()).chain(pipeline.sinks.keys());
        let width = names.map(String::len).max().unwrap_or(0);
        let row = |out: &mut dyn Write, role: &str, name: &str, kind: &str, facts: String| {
            let line =
                format!("  {DIM}{role:7}{DIM:#} {name:width$}  {DIM}{kind:9}{DIM:#} {facts}");
            writeln!(out, "{}", line.trim_end())
        };
        for (name, source) in &pipeline.sources {
            row(out, "source", name, &source.activity.kind, source_facts(source))?;
            self.print_inputs(out, &source.inputs)?;
        }
        for (name, channel) in &pipeline.channels {
            let draining = channel.draining.then(|| "removed and draining".to_owned());
            let facts =
                [draining, Some(backlog(&channel.stats))].into_iter().chain(exits(&channel.stats));
            row(out, "channel", name, &channel.kind, list(facts))?;
        }
        for (name, sink) in &pipeline.sinks {
            row(out, "sink", name, &sink.kind, list(activity_facts(sink)))?;
        }
        if pipeline.dead_letters.queued > 0 {
            writeln!(out, "  {WARN}dead letters{WARN:#}: {}", backlog(&pipeline.dead_letters))?;
        }
        Ok(())
    }

    /// Those with a note come first, and then those that are furthest behind.
    fn print_inputs(&self, out: &mut impl Write, inputs: &[InputStatus]) -> io::Result<()> {
        let mut inputs: Vec<_> = inputs.iter().collect();
        inputs.sort_by_key(|input| (input.note.is_none(), std::cmp::Reverse(input.behind)));
        let shown = if self.all { inputs.len() } else { inputs.len().min(INPUTS_SHOWN) };
        for InputStatus { name, offset, behind, note } in &inputs[..shown] {
            let facts = [
                Some(format!("at {}", HumanCount(*offset))),
                counted(*behind, "behind"),
                note.clone(),
            ];
            writeln!(out, "            {}: {}", plain(name), plain(&list(facts)))?;
        }
        if shown < inputs.len() {
            writeln!(
                out,
                "            {DIM}and {} more; --all lists them{DIM:#}",
                inputs.len() - shown
            )?;
        }
        Ok(())
    }
}

fn source_facts(source: &SourceStatus) -> String {
    let ledger = &source.ledger;
    let totals = [
        Some(format!("{} received", HumanCount(ledger.received))),
        counted(ledger.added, "added by splitting"),
        counted(ledger.dropped.values().sum(), "dropped by the selector"),
    ];
    let by_stage = [(&ledger.filtered, "filtered"), (&ledger.dead_lettered, "dead-lettered")];
    let by_stage = by_stage.into_iter().flat_map(|(counts, fate)| {
        counts.iter().map(move |(stage, &count)| counted(count, &format!("{fate} by {stage}")))
    });
    let branches = ledger.branches.iter().flat_map(|(name, branch)| {
        [
            counted(branch.entered, &format!("to {name}")),
            counted(branch.dropped_full, &format!("dropped while {name} was full")),
        ]
    });
    let connections = counted(source.connections.unwrap_or(0), "connected");
    list(
        totals
            .into_iter()
            .chain(by_stage)
            .chain(branches)
            .chain([connections])
            .chain(activity_facts(&source.activity)),
    )
}

fn activity_facts(activity: &Activity) -> impl Iterator<Item = Option<String>> {
    let paused = activity.paused.then(|| format!("{WARN}paused{WARN:#}"));
    let failing = activity
        .problem
        .as_ref()
        .map(|it| format!("{BAD}failing for {}{BAD:#}", age(it.since_millis)));
    let counters =
        activity.counters.iter().map(|(name, &count)| counted(count, &name.replace('_', " ")));
    [paused, failing].into_iter().chain(counters)
}

fn backlog(stats: &ChannelStats) -> String {
    let queued = format!("{} queued", HumanCount(stats.queued));
    match stats.oldest_received_millis.filter(|_| stats.queued > 0) {
        None => queued,
        Some(oldest) => {
            let (used, size) = (HumanBytes(stats.queued_bytes), HumanBytes(stats.max_bytes));
            format!("{queued} ({used} of {size}, oldest {})", age(oldest))
        }
    }
}

fn exits(stats: &ChannelStats) -> [Option<String>; 6] {
    [
        Some(format!("{} delivered", HumanCount(stats.delivered))),
        counted(stats.dead_lettered, "dead-lettered"),
        counted(stats.moved, "moved"),
        counted(stats.discarded, "discarded"),
        counted(stats.damaged, "damaged"),
        counted(stats.unsynced, "written but not synced"),
    ]
}

fn counted(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{} {what}", HumanCount(count)))
}

fn list(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn age(millis: i64) -> String {
    format!("{:#}", HumanDuration(Duration::from_millis((now_millis() - millis).max(0) as u64)))
}

fn plain(text: &str) -> Printable<'_> {
    Printable(text.as_bytes())
}
