//! The file and file_roll sinks.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
