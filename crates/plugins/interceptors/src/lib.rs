//! The native interceptors.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
