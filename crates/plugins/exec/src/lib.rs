//! The exec source and sink.

mod child;
mod log;
mod program;
mod sink;
mod source;

use flowctl_plugin::Registry;

pub fn register(registry: &mut Registry) {
    registry.source::<source::Settings>().sink::<sink::Settings>();
}
