//! The generator source and the logger and discard sinks.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
