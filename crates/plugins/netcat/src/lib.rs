//! The netcat source: lines over TCP.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
