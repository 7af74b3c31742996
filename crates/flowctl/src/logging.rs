//! The runner's own log, on standard error.

use std::fmt;
use std::io::Write;

use flowctl_codec::Printable;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::style::{BAD, DIM, GOOD, WARN};

pub fn start() {
    // A program that embeds flowctl may have a log of its own already.
    let _ = tracing_subscriber::registry().with(Lines).try_init();
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        *metadata.level() <= Level::INFO
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = Message(String::new());
        event.record(&mut message);
        let level = *event.metadata().level();
        let style = match level {
            Level::ERROR => BAD,
            Level::WARN => WARN,
            _ => GOOD,
        };
        // Messages quote file names and senders' headers, which must not forge lines or colours.
        let (now, text) = (jiff::Timestamp::now(), Printable(message.0.as_bytes()));
        let line = format!("{DIM}{now:.3}{DIM:#} {style}{level:>5}{style:#} {text}\n");
        let _ = anstream::stderr().write_all(line.as_bytes());
    }
}

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0 += &match field.name() {
            "message" => format!("{value:?}"),
            name => format!(" {name}={value:?}"),
        };
    }
}
