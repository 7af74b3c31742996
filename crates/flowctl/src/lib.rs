//! A log and event pipeline runner that reloads live and loses nothing.
//!
//! A binary with plugins of its own adds them to [`builtin_plugins`] and calls [`main`].

mod cli;
mod commands;
mod data_dir;
mod logging;
mod style;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
pub use flowctl_plugin as plugin;
use flowctl_plugin::Registry;

/// The sources, interceptors and sinks that flowctl ships with.
pub fn builtin_plugins() -> Registry {
    let mut registry = Registry::default();
    flowctl_avro::register(&mut registry);
    flowctl_basic::register(&mut registry);
    flowctl_exec::register(&mut registry);
    flowctl_file::register(&mut registry);
    flowctl_http::register(&mut registry);
    flowctl_interceptors::register(&mut registry);
    flowctl_netcat::register(&mut registry);
    flowctl_script::register(&mut registry);
    flowctl_syslog::register(&mut registry);
    flowctl_tail::register(&mut registry);
    registry
}

/// Runs the command line with the given plugins.
pub fn main(registry: Registry) -> ExitCode {
    cli::Cli::parse().execute(Arc::new(registry)).unwrap_or_else(commands::report_failure)
}
