//! The syslog source: RFC 3164 and RFC 5424, over TCP in both framings and over UDP.

mod events;
mod frames;
mod message;
#[cfg(test)]
mod tests;
mod time;

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use flowctl_codec::framing::{Encoding, Framing, LINES_SPLIT, MaxLineSize, detach};
use flowctl_plugin::event::{Batch, Span};
use flowctl_plugin::net::{Service, Transport};
use flowctl_plugin::settings::TimeZone;
use flowctl_plugin::{
    BuildContext, ConnectionState, DatagramProtocol, Decoded, Input, Plugin, Protocol, Registry,
    Reporter, Result, SettingError, Stream, listener_settings,
};

use crate::events::Events;
use crate::frames::Frames;

pub fn register(registry: &mut Registry) {
    registry.source::<Syslog>();
}

listener_settings! {
    /// Receives syslog messages in the formats of RFC 3164 and RFC 5424. Their fields become
    /// headers. One that does not parse is delivered whole, with `flume.syslog.status: Invalid`.
    struct Syslog {
        /// Over `tcp` a message ends at a newline or follows its length. Over `udp` it is a
        /// datagram.
        #[serde(default)]
        protocol: Transport,
        /// Makes the body the whole message. Otherwise it is what follows the host name.
        #[serde(default)]
        keep_fields: bool,
        /// The senders' time zone, for the times of RFC 3164, which name none.
        #[serde(default)]
        time_zone: TimeZone,
        /// Over TCP, a longer line is split into events with `flume.syslog.status: Incomplete`,
        /// and a greater declared length closes the connection.
        #[serde(default)]
        max_line_size: MaxLineSize,
    }
}

impl Plugin for Syslog {
    const TYPE: &'static str = "syslog";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        let max_size = Framing::new(self.max_line_size, Encoding::default(), None)?.max_size();
        let (keep_fields, zone) = (self.keep_fields, self.time_zone.rules());
        let decoder = Arc::new(Decoder { max_size, keep_fields, zone });
        match self.protocol {
            Transport::Tcp => self.listener(context, Service::Tcp(decoder)),
            Transport::Udp => self.listener(context, Service::Udp(decoder)),
        }
    }
}

struct Decoder {
    max_size: usize,
    keep_fields: bool,
    zone: jiff::tz::TimeZone,
}

impl Protocol for Decoder {
    fn decode(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        state: &mut ConnectionState,
        reporter: &Reporter,
    ) -> Result<Decoded> {
        let frames = state.get::<Frames>();
        let flush = matches!(stream, Stream::Crowded | Stream::Closed);
        let mut events = Events::new(self, input.len() / 128);
        let (mut consumed, mut cuts) = (0, 0);
        loop {
            let frame = match frames.next(&input[consumed..], self.max_size, flush) {
                Ok(Some(frame)) => frame,
                // The messages before a bad length are delivered first.
                Err(error) if consumed == 0 => return Err(error.into()),
                Ok(None) | Err(_) => break,
            };
            let span = Span::new(consumed + frame.text.start, consumed + frame.text.end);
            events.push(input, span, frame.part);
            consumed += frame.length;
            cuts += u64::from(frames.is_inside_a_message());
        }
        reporter.count(LINES_SPLIT, cuts);
        if events.is_empty() {
            input.advance(consumed);
            return Ok(Decoded::default());
        }
        let batch = events.finish(detach(input, consumed), reporter);
        Ok(Decoded { batch: Some(batch), ..Decoded::default() })
    }
}

impl DatagramProtocol for Decoder {
    fn decode(&self, data: BytesMut, datagrams: Vec<Span>, reporter: &Reporter) -> Batch {
        let mut events = Events::new(self, datagrams.len());
        for datagram in datagrams {
            let text = frames::without_trailer(&data[datagram.range()]);
            let span = Span { end: datagram.start + text.len() as u32, ..datagram };
            events.push(&data, span, frames::Part::Whole);
        }
        events.finish(data.freeze(), reporter)
    }
}
