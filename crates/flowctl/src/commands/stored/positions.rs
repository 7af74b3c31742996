//! `flowctl positions`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;
use flowctl_codec::Printable;
use flowctl_plugin::Error;
use flowctl_runtime::admin::{Command, Reply, StoredInput};

use super::{Consent, Stored, print};
use crate::cli::Global;
use crate::commands::{Outcome, print_json};

#[derive(Subcommand)]
pub enum PositionsCommand {
    /// Shows how far each input has been read
    Show {
        /// Left out: every source, removed ones too
        #[arg(value_name = "PIPELINE[/SOURCE]")]
        of: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Makes a source go on from another offset in one input
    Set {
        #[arg(value_name = "PIPELINE/SOURCE")]
        source: String,
        /// A file's path, or the name or key that `show --json` gives
        input: String,
        /// For a file, in bytes from its start
        offset: u64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl PositionsCommand {
    pub fn execute(self, global: &Global) -> Outcome {
        let stored = Stored::of(global)?;
        match self {
            Self::Show { of, json: true } => print_json(&inputs(&stored, of)?)?,
            Self::Show { of, json: false } => {
                let rows = inputs(&stored, of)?.into_iter();
                let rows = rows.map(|it| [it.source, it.kind, it.offset.to_string(), it.input]);
                print::table(["SOURCE", "TYPE", "OFFSET", "INPUT"], &rows.collect::<Vec<_>>())?;
            }
            Self::Set { source, input, offset, consent } => {
                let StoredInput { source, input, key, offset: old, .. } =
                    find(&stored, source, &input)?;
                let effect = if offset < old { "read again" } else { "never read" };
                consent.ask(&format!(
                    "Move {input} from {old} to {offset}, so that all between is {effect}?"
                ))?;
                stored
                    .call(Command::SetPosition { source: source.clone(), key, offset }, |_| {
                        Ok(())
                    })?;
                let done = format!("{source} goes on at {offset} in {input}");
                writeln!(anstream::stdout(), "{}", Printable(done.as_bytes()))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn inputs(stored: &Stored, of: Option<String>) -> Result<Vec<StoredInput>, Error> {
    stored.collect(Command::Positions { of }, |reply| match reply {
        Reply::Input(input) => Some(input),
        _ => None,
    })
}

/// The one input that `wanted` names, by its key, its name or another path to the same file.
fn find(stored: &Stored, source: String, wanted: &str) -> Result<StoredInput, Error> {
    let file = Path::new(wanted).canonicalize().ok();
    let mut found = inputs(stored, Some(source.clone()))?;
    found.retain(|StoredInput { key, input, .. }| {
        key == wanted
            || input == wanted
            || file.is_some() && Path::new(input).canonicalize().ok() == file
    });
    if found.len() > 1 {
        let choices: Vec<_> =
            found.iter().map(|it| format!("{} {:?}", it.source, it.key)).collect();
        return Err(format!("{wanted:?} is ambiguous; give one of {}", choices.join(", ")).into());
    }
    let hint = || format!("{source} has no input {wanted:?}; see `flowctl positions show`").into();
    found.pop().ok_or_else(hint)
}
