//! One call of `appendBatch`, encoded.

use flowctl_codec::avro::EventEncoder;
use flowctl_plugin::Rows;

use crate::{CALL_BYTES, frame, rpc};

/// Room for all that precedes the events, which depends on their number and size.
const HEADROOM: usize = 64;
/// A guess at what an event takes beyond its body.
const EVENT_OVERHEAD: usize = 4;

pub struct Call {
    pub events: usize,
    buffer: Vec<u8>,
}

impl Call {
    /// The first of the `waiting` events: at most `limit`, and at least one however large.
    pub fn new(waiting: &[Rows], limit: usize) -> Self {
        let spans = waiting.iter().flat_map(|it| &it.batch.spans()[it.range.clone()]).take(limit);
        let guess: usize = spans.map(|span| span.len() + EVENT_OVERHEAD).sum();
        let mut buffer = Vec::with_capacity(HEADROOM + guess.min(CALL_BYTES) + 1);
        buffer.resize(HEADROOM, 0);
        let mut events = 0;
        'full: for Rows { batch, range } in waiting {
            let encoder = EventEncoder::new(batch);
            for row in range.clone() {
                let end = buffer.len();
                encoder.write(row, &mut buffer);
                if buffer.len() >= CALL_BYTES && events > 0 {
                    buffer.truncate(end);
                    break 'full;
                }
                events += 1;
                if events == limit {
                    break 'full;
                }
            }
        }
        buffer.push(rpc::END_OF_EVENTS);
        Self { events, buffer }
    }

    pub fn frame(&mut self, serial: u32) -> &[u8] {
        let mut head = Vec::new();
        rpc::put_call(self.events, &mut head);
        let head =
            [frame::prefix(serial, head.len() + self.buffer.len() - HEADROOM), head].concat();
        let frame = &mut self.buffer[HEADROOM - head.len()..];
        frame[..head.len()].copy_from_slice(&head);
        frame
    }
}

/// The first frame of a connection: the handshake, on a call without events.
pub fn greeting(serial: u32) -> Vec<u8> {
    let mut message = Vec::new();
    rpc::put_greeting(&mut message);
    rpc::put_call(0, &mut message);
    message.push(rpc::END_OF_EVENTS);
    [frame::prefix(serial, message.len()), message].concat()
}
