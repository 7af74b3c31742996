//! `flowctl schema`

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use flowctl_config::Compiler;
use flowctl_plugin::Registry;

use super::Outcome;

pub fn execute(registry: Arc<Registry>) -> Outcome {
    writeln!(io::stdout(), "{:#}", Compiler::new(registry).schema())?;
    Ok(ExitCode::SUCCESS)
}
