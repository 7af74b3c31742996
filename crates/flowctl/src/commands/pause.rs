//! `flowctl pause` and `flowctl resume`.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use flowctl_runtime::control::Request;

use super::Outcome;
use crate::cli::Global;

#[derive(Args)]
pub struct Target {
    /// A source, sink or sink group
    #[arg(value_name = "PIPELINE/COMPONENT")]
    target: String,
}

impl Target {
    pub fn set_paused(self, global: &Global, paused: bool) -> Outcome {
        global
            .connect()?
            .call::<()>(&Request::SetPaused { target: self.target.clone(), paused })?;
        writeln!(
            anstream::stdout(),
            "{} {}",
            if paused { "Paused" } else { "Resumed" },
            self.target
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
