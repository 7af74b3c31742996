//! `flowctl channel`.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use clap::Subcommand;
use flowctl_channel::{ChannelStats, Verification};
use flowctl_codec::Printable;
use flowctl_runtime::admin::{Command, Events, Reply, StoredChannel};
use flowctl_runtime::dead_letter;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::print::{self, ExportOptions};
use super::{Consent, Stored};
use crate::cli::Global;
use crate::commands::{Outcome, exit_status, print_json};
use crate::style::{BAD, GOOD};

const CHANNEL: &str = "PIPELINE/CHANNEL";

#[derive(Subcommand)]
pub enum ChannelCommand {
    /// Lists the stored channels and their backlogs
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Shows the next events, and leaves them queued
    Peek {
        #[arg(value_name = CHANNEL)]
        channel: String,
        /// How many events to show
        #[arg(short = 'n', long, default_value_t = 10)]
        count: u64,
    },
    /// Writes all queued events to standard output, and leaves them queued
    Export {
        #[arg(value_name = CHANNEL)]
        channel: String,
        #[command(flatten)]
        export: ExportOptions,
    },
    /// Moves the queued events to the end of another channel
    Move {
        /// The PIPELINE/CHANNEL to empty
        from: String,
        /// The PIPELINE/CHANNEL that takes the events
        to: String,
        /// With no runner, make the destination if it has never held an event
        #[arg(long)]
        create: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Deletes the queued events
    Discard {
        #[arg(value_name = CHANNEL)]
        channel: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Reads every queued record and checks it; exits with 1 if any is damaged
    Verify {
        /// Left out: every channel, and the dead letters
        #[arg(value_name = CHANNEL)]
        channel: Option<String>,
    },
}

impl ChannelCommand {
    pub fn execute(self, global: &Global) -> Outcome {
        let stored = Stored::of(global)?;
        match self {
            Self::List { json } => list(&stored, json),
            Self::Peek { channel, count } => {
                let read = Command::Read { events: Events::Channel(channel), limit: Some(count) };
                stored.call(read, |reply| match reply {
                    Reply::Events(events) => events.iter().try_for_each(print::event),
                    _ => Ok(()),
                })?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Export { channel, export } => export.run(&stored, Events::Channel(channel)),
            Self::Move { from, to, create, consent } => {
                let (count, upto) = stored.count(Events::Channel(from.clone()))?;
                if count > 0 {
                    consent.ask(&format!("Move {count} events from {from} to {to}?"))?;
                }
                let tally = stored.change(Command::Move { from, to: to.clone(), create, upto })?;
                writeln!(anstream::stdout(), "moved {} events to {to}", tally.done)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Discard { channel, consent } => {
                let what = format!("events of {channel}");
                let done = stored.discard(Events::Channel(channel), &what, &consent)?;
                writeln!(anstream::stdout(), "discarded {done} {what}")?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Verify { channel } => verify(&stored, channel),
        }
    }
}

impl Stored {
    /// Dead letters included.
    pub(super) fn channels(&self) -> Result<Vec<StoredChannel>, flowctl_plugin::Error> {
        self.collect(Command::List, |reply| match reply {
            Reply::Channel(channel) => Some(channel),
            _ => None,
        })
    }
}

#[derive(Serialize)]
struct Listed {
    #[serde(rename = "type")]
    kind: &'static str,
    consumer: Option<String>,
    #[serde(flatten)]
    stats: ChannelStats,
}

fn list(stored: &Stored, json: bool) -> Outcome {
    let mut channels = stored.channels()?;
    channels.retain(|channel| channel.label.name != dead_letter::CHANNEL_NAME);
    let listed = channels.into_iter().map(|StoredChannel { label, durable, consumer, stats }| {
        (
            label.to_string(),
            Listed { kind: if durable { "file" } else { "memory" }, consumer, stats },
        )
    });
    if json {
        print_json(&listed.collect::<BTreeMap<_, _>>())?;
        return Ok(ExitCode::SUCCESS);
    }
    let rows = listed.map(|(name, Listed { kind, consumer, stats })| {
        [
            name,
            kind.to_owned(),
            HumanCount(stats.queued).to_string(),
            HumanBytes(stats.queued_bytes).to_string(),
            stats.oldest_received_millis.map_or("-".to_owned(), print::time),
            consumer.unwrap_or("-".to_owned()),
        ]
    });
    let heading = ["CHANNEL", "TYPE", "EVENTS", "SIZE", "OLDEST", "CONSUMER"];
    print::table(heading, &rows.collect::<Vec<_>>())?;
    Ok(ExitCode::SUCCESS)
}

fn verify(stored: &Stored, channel: Option<String>) -> Outcome {
    let mut is_intact = true;
    stored.call(Command::Verify { channel }, |reply| {
        let Reply::Verified(label, Verification { events, bytes, damage }) = reply else {
            return Ok(());
        };
        is_intact &= damage.is_empty();
        let (verdict, style) = if damage.is_empty() { ("intact", GOOD) } else { ("damaged", BAD) };
        let (mut out, label) = (anstream::stdout().lock(), label.to_string());
        let (label, events, bytes) =
            (Printable(label.as_bytes()), HumanCount(events), HumanBytes(bytes));
        writeln!(out, "{label}: {style}{verdict}{style:#}; {events} events, {bytes}, can be read")?;
        damage.iter().try_for_each(|place| writeln!(out, "  {}", Printable(place.as_bytes())))
    })?;
    Ok(exit_status(is_intact))
}
