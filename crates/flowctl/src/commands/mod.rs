//! One module for each command.

mod connect;
pub mod import;
pub mod pause;
pub mod plan;
pub mod run;
pub mod schema;
pub mod status;
pub mod stored;
pub mod test;
pub mod validate;

use std::io::{self, Write};
use std::process::ExitCode;

use flowctl_codec::Printable;
use flowctl_plugin::Error;
use serde::Serialize;

use crate::style::BAD;

/// A command's exit status, or why it could not do its work.
pub type Outcome = Result<ExitCode, Error>;

pub fn report_failure(error: Error) -> ExitCode {
    // A reader that has seen enough, such as `head`, is no failure.
    if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(
        anstream::stderr(),
        "{BAD}error{BAD:#}: {}",
        Printable(error.to_string().as_bytes())
    );
    ExitCode::FAILURE
}

fn exit_status(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print_json(value: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}
