//! `flowctl dead-letters`.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use flowctl_plugin::Error;
use flowctl_runtime::admin::{Command, Event, Events, Reply, Selection};
use flowctl_runtime::dead_letter::{CHANNEL_NAME, COMPONENT_HEADER, REASON_HEADER, TIME_HEADER};
use serde::Serialize;

use super::print::{self, ExportOptions};
use super::{Consent, Stored};
use crate::cli::Global;
use crate::commands::{Outcome, exit_status, print_json};

/// How many characters of a body `list` shows.
const BODY_START: usize = 60;

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Lists dead letters, oldest first, with the start of each body
    List {
        /// Left out: every pipeline
        pipeline: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// How many to list for each pipeline
        #[arg(short = 'n', long, default_value_t = 100)]
        count: usize,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Shows dead letters whole, with their headers
    Show {
        pipeline: String,
        /// As `list` gives them
        #[arg(required = true, value_name = "NUMBER")]
        numbers: Vec<u64>,
    },
    /// Writes dead letters to standard output, and keeps them
    Export {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        export: ExportOptions,
    },
    /// Puts dead letters back into the pipeline where they failed
    Replay {
        #[command(flatten)]
        letters: Letters,
        /// Enter elsewhere: at a source's first interceptor, or in a sink's channel
        #[arg(long, value_name = "COMPONENT")]
        to: Option<String>,
    },
    /// Deletes dead letters
    Discard {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Letters {
    pipeline: String,
    /// Only these, as `list` numbers them
    #[arg(value_name = "NUMBER")]
    numbers: Vec<u64>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Args, Clone, Default)]
pub struct Filter {
    /// Only those whose component contains this text
    #[arg(long, value_name = "TEXT")]
    component: Option<String>,
    /// Only those whose reason contains this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Filter {
    fn and(self, numbers: Vec<u64>) -> Selection {
        let Self { component, reason } = self;
        Selection { numbers: numbers.into_iter().collect(), component, reason }
    }
}

impl Letters {
    fn events(self) -> Events {
        Events::DeadLetters { pipeline: self.pipeline, selection: self.filter.and(self.numbers) }
    }
}

impl DeadLettersCommand {
    pub fn execute(self, global: &Global) -> Outcome {
        let stored = Stored::of(global)?;
        match self {
            Self::List { pipeline, filter, count, json } => {
                list(&stored, pipeline, &filter, count, json)
            }
            Self::Show { pipeline, numbers } => show(&stored, pipeline, numbers),
            Self::Export { letters, export } => export.run(&stored, letters.events()),
            Self::Replay { letters: Letters { pipeline, numbers, filter }, to } => {
                let selection = filter.and(numbers);
                let tally = stored.change(Command::Replay { pipeline, selection, to })?;
                writeln!(anstream::stdout(), "{}", tally.describe_replay())?;
                Ok(exit_status(tally.failed_again + tally.homeless == 0))
            }
            Self::Discard { letters, consent } => {
                let what = format!("dead letters of {}", letters.pipeline);
                let done = stored.discard(letters.events(), &what, &consent)?;
                writeln!(anstream::stdout(), "discarded {done} {what}")?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

#[derive(Serialize)]
struct Summary {
    pipeline: String,
    number: u64,
    time_millis: i64,
    component: String,
    reason: String,
    body_start: String,
}

impl Summary {
    fn of(pipeline: &str, letter: &Event) -> Self {
        let text = |name| String::from_utf8_lossy(letter.header(name)).into_owned();
        let body = String::from_utf8_lossy(&letter.body);
        let mut body_start: String = body.chars().take(BODY_START).collect();
        if body_start.len() < body.len() {
            body_start.push('…');
        }
        Self {
            pipeline: pipeline.to_owned(),
            number: letter.number,
            time_millis: text(TIME_HEADER).parse().unwrap_or(letter.received_millis),
            component: text(COMPONENT_HEADER),
            reason: text(REASON_HEADER),
            body_start,
        }
    }
}

fn list(
    stored: &Stored,
    only: Option<String>,
    filter: &Filter,
    count: usize,
    json: bool,
) -> Outcome {
    let pipelines = only.map_or_else(|| pipelines_with_letters(stored), |one| Ok(vec![one]))?;
    let (mut letters, mut cut_short) = (Vec::new(), Vec::new());
    for pipeline in pipelines {
        let selection = filter.clone().and(Vec::new());
        let events = Events::DeadLetters { pipeline: pipeline.clone(), selection };
        let end = letters.len().saturating_add(count);
        // The one letter beyond `count` shows that there are more.
        stored.call(
            Command::Read { events, limit: Some((count as u64).saturating_add(1)) },
            |reply| {
                if let Reply::Events(events) = reply {
                    letters.extend(events.iter().map(|letter| Summary::of(&pipeline, letter)));
                }
                Ok(())
            },
        )?;
        cut_short.extend((letters.len() > end).then_some(pipeline));
        letters.truncate(end);
    }
    if json {
        print_json(&letters)?;
    } else if letters.is_empty() && cut_short.is_empty() {
        writeln!(anstream::stdout(), "no dead letters")?;
    } else {
        let rows = letters.into_iter().map(|it| {
            let (number, time) = (it.number.to_string(), print::time(it.time_millis));
            [it.pipeline, number, time, it.component, it.reason, it.body_start]
        });
        let heading = ["PIPELINE", "NUMBER", "TIME", "COMPONENT", "REASON", "BODY"];
        print::table(heading, &rows.collect::<Vec<_>>())?;
    }
    for pipeline in cut_short {
        writeln!(
            anstream::stderr(),
            "{pipeline} has more than these {count}; raise -n, or use `export`"
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

fn pipelines_with_letters(stored: &Stored) -> Result<Vec<String>, Error> {
    let mut channels = stored.channels()?;
    channels.retain(|channel| channel.label.name == CHANNEL_NAME && channel.stats.queued > 0);
    Ok(channels.into_iter().map(|channel| channel.label.pipeline).collect())
}

fn show(stored: &Stored, pipeline: String, numbers: Vec<u64>) -> Outcome {
    let mut missing = BTreeSet::from_iter(numbers.clone());
    let events =
        Letters { pipeline: pipeline.clone(), numbers, filter: Filter::default() }.events();
    stored.call(Command::Read { events, limit: None }, |reply| {
        let Reply::Events(letters) = reply else { return Ok(()) };
        missing.retain(|number| letters.iter().all(|letter| letter.number != *number));
        letters.iter().try_for_each(print::event)
    })?;
    match missing.first() {
        Some(number) => Err(format!("{pipeline} has no dead letter number {number}").into()),
        None => Ok(ExitCode::SUCCESS),
    }
}
