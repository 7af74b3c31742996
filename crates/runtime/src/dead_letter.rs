//! A dead letter is the event itself, with headers that say why, where and when it failed.

use flowctl_event::{Batch, BatchBuilder, Column, now_millis};
use flowctl_plugin::{Rejection, Reporter};

/// The name in the label of a pipeline's dead-letter channel. No file can give a channel this name.
pub const CHANNEL_NAME: &str = "dead letters";
/// The channel for those that were replayed while no runner was up.
pub const DEFERRED_CHANNEL_NAME: &str = "dead letters to replay";

pub const REASON_HEADER: &str = "dead_letter.reason";
/// `sources.NAME.STAGE` or `sinks.NAME`.
pub const COMPONENT_HEADER: &str = "dead_letter.component";
/// Unix milliseconds.
pub const TIME_HEADER: &str = "dead_letter.time";

/// Gathers the dead letters that came of one batch.
#[derive(Default)]
pub struct DeadLetters {
    events: BatchBuilder,
    received_millis: i64,
}

impl DeadLetters {
    pub fn add(
        &mut self,
        component: &str,
        batch: &Batch,
        rejections: &[Rejection],
        reporter: &Reporter,
    ) {
        self.received_millis = batch.received_millis();
        for Rejection { row, reason } in rejections {
            let event = self.events.copy(batch, *row as usize);
            event.header(REASON_HEADER, reporter.redact(reason).as_bytes());
            event.header(COMPONENT_HEADER, component.as_bytes());
        }
    }

    pub fn finish(self) -> Batch {
        let mut batch = self.events.finish().with_received_millis(self.received_millis);
        batch.set_header(TIME_HEADER, Column::constant(now_millis().to_string()));
        batch
    }
}
