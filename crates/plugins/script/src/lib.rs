//! The script interceptor: sandboxed Luau.

use flowctl_plugin::Registry;

pub fn register(_registry: &mut Registry) {}
