//! One module for each command.

pub mod schema;
pub mod test;
pub mod validate;

use std::io::{self, Write};
use std::process::ExitCode;

use flowctl_plugin::Error;

/// A command's exit status, or why it could not do its work.
pub type Outcome = Result<ExitCode, Error>;

pub fn report_failure(error: Error) -> ExitCode {
    // A reader that has seen enough, such as `head`, is no failure.
    if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let style = anstyle::AnsiColor::Red.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}: {error}");
    ExitCode::FAILURE
}
