//! The command line's grammar.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};
use flowctl_plugin::Registry;

use crate::commands::{self, Outcome};

/// Runs log and event pipelines, and changes them live.
#[derive(Parser)]
#[command(name = "flowctl", version)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

/// Options that every command takes.
#[derive(Args)]
pub struct Global {
    /// The folder for channels, positions, dead letters and the control socket
    #[arg(long, global = true, env = "FLOWCTL_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A file of NAME=value lines for ${NAME} references
    #[arg(long, global = true, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Checks pipeline files, offline and with no side effect
    Validate(commands::validate::Validate),
    /// Runs the example events under each pipeline's `tests` key
    Test(commands::test::Test),
    /// Prints the JSON Schema of a pipeline file
    Schema,
}

impl Cli {
    pub fn execute(self, registry: Arc<Registry>) -> Outcome {
        let Self { global, command } = self;
        match command {
            Command::Validate(validate) => validate.execute(&global, registry),
            Command::Test(test) => test.execute(&global, registry),
            Command::Schema => commands::schema::execute(registry),
        }
    }
}
