//! The generator source and the logger and discard sinks.

mod discard;
mod generator;
mod logger;
mod stdout;

use flowctl_plugin::Registry;

pub fn register(registry: &mut Registry) {
    registry.source::<generator::Settings>().sink::<logger::Settings>().sink::<discard::Discard>();
}
