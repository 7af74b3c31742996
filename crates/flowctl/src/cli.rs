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
    /// Runs pipeline files, and applies each edit as it is saved
    Run(commands::run::Run),
    /// Checks pipeline files, offline and with no side effect
    Validate(commands::validate::Validate),
    /// Runs the example events under each pipeline's `tests` key
    Test(commands::test::Test),
    /// Shows what applying the files would keep, replace, add and remove
    Plan(commands::plan::PlanArgs),
    /// Applies the files now, and prints the outcome
    Reload(commands::plan::Reload),
    /// Shows each pipeline's health, version and counts
    Status(commands::status::StatusArgs),
    /// Holds a source or a sink
    Pause(commands::pause::Target),
    /// Lets a paused source or sink go on
    Resume(commands::pause::Target),
    /// Inspects, exports, moves or discards what channels hold
    #[command(subcommand)]
    Channel(commands::stored::channel::ChannelCommand),
    /// Inspects, exports, replays or discards the events that failed
    #[command(subcommand)]
    DeadLetters(commands::stored::dead_letters::DeadLettersCommand),
    /// Shows or sets how far sources have read
    #[command(subcommand)]
    Positions(commands::stored::positions::PositionsCommand),
    /// Converts the configuration of another program
    #[command(subcommand)]
    Import(commands::import::ImportCommand),
    /// Prints the JSON Schema of a pipeline file
    Schema,
}

impl Cli {
    pub fn execute(self, registry: Arc<Registry>) -> Outcome {
        let Self { global, command } = self;
        match command {
            Command::Run(run) => run.execute(&global, registry),
            Command::Validate(validate) => validate.execute(&global, registry),
            Command::Test(test) => test.execute(&global, registry),
            Command::Plan(plan) => plan.execute(&global),
            Command::Reload(reload) => reload.execute(&global),
            Command::Status(status) => status.execute(&global),
            Command::Pause(target) => target.set_paused(&global, true),
            Command::Resume(target) => target.set_paused(&global, false),
            Command::Channel(command) => command.execute(&global),
            Command::DeadLetters(command) => command.execute(&global),
            Command::Positions(command) => command.execute(&global),
            Command::Import(command) => command.execute(&global, registry),
            Command::Schema => commands::schema::execute(registry),
        }
    }
}
