//! The http source and sink.

mod sink;
mod source;

use flowctl_plugin::Registry;

pub fn register(registry: &mut Registry) {
    registry.source::<source::HttpSource>().sink::<sink::HttpSink>();
}
