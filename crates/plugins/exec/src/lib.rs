//! The exec source and sink.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
