//! The netcat source: lines over TCP or UDP.

use std::sync::Arc;

use bytes::BytesMut;
use flowctl_codec::framing::{
    Encoding, Flush, Framer, Framing, LINES_SPLIT, MaxLineSize, Multiline,
};
use flowctl_plugin::event::{Batch, Span};
use flowctl_plugin::net::{Service, Transport};
use flowctl_plugin::{
    BuildContext, ConnectionState, DatagramProtocol, Decoded, Input, Plugin, Protocol, Registry,
    Reporter, Result, SettingError, Stream, listener_settings,
};

pub fn register(registry: &mut Registry) {
    registry.source::<Netcat>();
}

listener_settings! {
    /// Listens on a TCP or UDP port and makes an event of each line.
    struct Netcat {
        /// With `udp`, the end of a datagram ends a line too.
        #[serde(default)]
        protocol: Transport,
        /// Answers each line with `OK` once it is committed. Turn this on only for senders that read
        /// the answers: one that closes with answers unread resets the connection and loses its last
        /// lines.
        #[serde(default)]
        ack: bool,
        /// A longer line is split into several events and counted in `lines_split`.
        #[serde(default)]
        max_line_size: MaxLineSize,
        /// The senders' encoding, such as `gbk` or `utf-16`, which is converted to UTF-8. With
        /// `utf-8`, all bytes pass unchanged.
        #[serde(default)]
        encoding: Encoding,
        /// Joins lines into one event, such as a message and its stack trace.
        multiline: Option<Multiline>,
    }
}

impl Plugin for Netcat {
    const TYPE: &'static str = "netcat";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        let framing = Framing::new(self.max_line_size, self.encoding, self.multiline.clone())?;
        self.protocol.refuse_over_udp(&[
            ("ack", self.ack),
            ("multiline", self.multiline.is_some()),
            ("encoding", Framer::new(&framing).is_utf16()),
        ])?;
        let lines = Arc::new(Lines { framing, ack: self.ack });
        match self.protocol {
            Transport::Tcp => self.listener(context, Service::Tcp(lines)),
            Transport::Udp => self.listener(context, Service::Udp(lines)),
        }
    }
}

struct Lines {
    framing: Framing,
    ack: bool,
}

impl Protocol for Lines {
    fn decode(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        state: &mut ConnectionState,
        reporter: &Reporter,
    ) -> Result<Decoded> {
        let framer = state.get::<Option<Framer>>();
        let framer = framer.get_or_insert_with(|| Framer::new(&self.framing));
        framer.follow(&self.framing);
        let flush = match stream {
            Stream::Open => Flush::Nothing,
            Stream::Quiet => Flush::Record,
            Stream::Crowded | Stream::Closed => Flush::Everything,
        };
        let cuts_a_line = stream == Stream::Crowded && framer.ends_inside_a_line(input);
        let framed = framer.take(input, flush, reporter);
        let mut decoded = Decoded { wake_after: framer.timeout(), ..Decoded::default() };
        if let Some(framed) = framed {
            reporter.count(LINES_SPLIT, cuts_a_line.into());
            if self.ack {
                decoded.reply = b"OK\n".repeat(framed.lines - usize::from(cuts_a_line)).into();
            }
            decoded.batch = Some(framed.batch);
        }
        Ok(decoded)
    }
}

impl DatagramProtocol for Lines {
    fn decode(&self, mut data: BytesMut, _: Vec<Span>, reporter: &Reporter) -> Batch {
        // Starting past the head, since a byte-order mark would decide for other senders too.
        let mut framer = Framer::resume(&self.framing, 1, &[]);
        framer.take(&mut data, Flush::Everything, reporter).map_or_else(Batch::empty, |it| it.batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_answered_once_however_it_is_cut() {
        let framing = Framing::new(MaxLineSize::default(), Encoding::default(), None).unwrap();
        let protocol = Lines { framing, ack: true };
        let (mut input, mut state) = (BytesMut::new(), ConnectionState::default());
        let reporter = Reporter::new("test");
        for (bytes, stream, bodies, reply) in [
            ("a\r\nb\nc", Stream::Open, "a b", "OK\nOK\n"),
            ("d", Stream::Crowded, "cd", ""),
            ("e\nf", Stream::Closed, "e f", "OK\nOK\n"),
        ] {
            input.extend_from_slice(bytes.as_bytes());
            let decoded =
                Protocol::decode(&protocol, &mut input, stream, &mut state, &reporter).unwrap();
            let batch = decoded.batch.unwrap();
            assert_eq!(batch.bodies().collect::<Vec<_>>().join(&b' '), bodies.as_bytes());
            assert_eq!(decoded.reply, reply);
        }
        assert_eq!(reporter.counters()[LINES_SPLIT], 1);
    }
}
