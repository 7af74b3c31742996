//! Tables and events, for people and for programs.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use flowctl_codec::{Format, Printable};
use flowctl_event::BatchBuilder;
use flowctl_runtime::admin::{Command, Event, Events, Reply};

use super::Stored;
use crate::commands::{Outcome, exit_status};
use crate::style::{DIM, HEADING};

/// Prints rows under a heading, each column as wide as its widest cell.
pub fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> io::Result<()> {
    let shown = |cell: &String| Printable(cell.as_bytes()).to_string();
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(shown)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(heading[column].len(), usize::max)
    });
    let line = |cells: [&str; N]| {
        let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    let mut out = anstream::stdout().lock();
    writeln!(out, "{HEADING}{}{HEADING:#}", line(heading))?;
    rows.iter().try_for_each(|row| writeln!(out, "{}", line(row.each_ref().map(String::as_str))))
}

pub fn time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).map_or_else(|_| "?".into(), |at| format!("{at:.0}"))
}

/// Prints an event whole: a line for each header, and then the body.
pub fn event(event: &Event) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    writeln!(
        out,
        "{HEADING}{}{HEADING:#}  received {}",
        event.number,
        time(event.received_millis)
    )?;
    for (name, value) in &event.headers {
        writeln!(out, "  {DIM}{}:{DIM:#} {}", Printable(name.as_bytes()), Printable(value))?;
    }
    writeln!(out, "  {}", Printable(&event.body))
}

#[derive(Clone, Copy, ValueEnum)]
enum ExportFormat {
    /// One {"headers":{...},"body":"..."} a line
    Json,
    /// The bodies alone, one a line
    Text,
}

#[derive(Args)]
pub struct ExportOptions {
    /// How to write each event
    #[arg(long, value_enum, default_value = "json")]
    format: ExportFormat,
}

impl ExportOptions {
    /// Fails if damage was passed over, since the export is then not whole.
    pub(super) fn run(&self, stored: &Stored, events: Events) -> Outcome {
        let format = match self.format {
            ExportFormat::Json => Format::Json,
            ExportFormat::Text => Format::Text,
        };
        let mut out = io::stdout().lock();
        let is_whole = stored.call(Command::Read { events, limit: None }, |reply| {
            let Reply::Events(events) = reply else { return Ok(()) };
            let mut batch = BatchBuilder::default();
            for Event { body, headers, .. } in events {
                batch.push(&body);
                for (name, value) in headers {
                    batch.header(&name, &value);
                }
            }
            format.encode(batch.finish()).try_for_each(|lines| write_lines(&mut out, &lines))
        })?;
        out.flush()?;
        Ok(exit_status(is_whole))
    }
}

/// Exact bytes for a file or a pipe; on a terminal, nothing that it would act on.
fn write_lines(out: &mut io::StdoutLock, lines: &[u8]) -> io::Result<()> {
    if !out.is_terminal() {
        return out.write_all(lines);
    }
    let mut lines = lines.strip_suffix(b"\n").unwrap_or(lines).split(|&byte| byte == b'\n');
    lines.try_for_each(|line| writeln!(out, "{}", Printable(line)))
}
