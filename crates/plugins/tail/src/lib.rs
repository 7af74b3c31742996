//! The taildir and spooldir sources.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
