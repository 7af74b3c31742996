//! The `avro` source.

mod budget;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::BytesMut;
use flowctl_plugin::net::{STALL_LIMIT, zlib};
use flowctl_plugin::settings::Size;
use flowctl_plugin::{
    BuildContext, ConnectionState, Decoded, Input, Plugin, Protocol, Reporter, Result,
    SettingError, Stream,
};

use self::budget::Share;
use self::session::Session;
use crate::{CALL_BYTES, Compression, frame};

/// Spans address a request with 32 bits.
const LARGEST_REQUEST: Size = Size::mib(1024);

flowctl_plugin::listener_settings! {
    /// Takes events from Flume's `avro` sink, its RPC clients, or another runner. A call is
    /// answered `OK` once all its events are committed.
    pub struct AvroSource {
        /// Must be as the senders have it.
        #[serde(default)]
        compression: Compression,
        /// The largest call, once inflated, from 4MiB to 1GiB. A larger one closes its connection.
        #[serde(default = "default_max_request_size")]
        max_request_size: Size,
    }
}

fn default_max_request_size() -> Size {
    Size::mib(16)
}

impl Plugin for AvroSource {
    const TYPE: &'static str = "avro";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        let Size(limit) = self.max_request_size;
        if !(CALL_BYTES as u64..=LARGEST_REQUEST.0).contains(&limit) {
            return Err(SettingError::new("max_request_size", "must be from 4MiB to 1GiB")
                .help("another runner's `avro` sink sends calls of up to 4MiB"));
        }
        let server = Server::new(self.compression, limit as usize);
        self.listen_tcp(context, Server { has_tls: self.tls.is_some(), ..server })
    }
}

struct Server {
    compression: Compression,
    has_tls: bool,
    max_request_bytes: usize,
    /// The sum of the connections' [`Share`]s.
    held_bytes: Arc<AtomicUsize>,
}

impl Server {
    fn new(compression: Compression, max_request_bytes: usize) -> Self {
        Self { compression, has_tls: false, max_request_bytes, held_bytes: Arc::default() }
    }

    /// A sender that puts its TLS inside zlib does not compress again within the TLS.
    fn begin(&self, first_byte: u8) -> Session {
        let is_plain = self.has_tls && first_byte != zlib::HEADER[0];
        let compression = if is_plain { Compression::None } else { self.compression };
        Session::new(compression, Share::of(&self.held_bytes))
    }
}

impl Protocol for Server {
    fn decode(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        state: &mut ConnectionState,
        reporter: &Reporter,
    ) -> Result<Decoded> {
        // A connection keeps the compression that it began with, whatever an edit says.
        let session = match (state.get::<Option<Session>>(), input.first()) {
            (Some(session), _) => session,
            (new, Some(&first_byte)) => new.insert(self.begin(first_byte)),
            (None, None) => return Ok(Decoded::default()),
        };
        let frame = session.incoming.next(input, self.max_request_bytes).map_err(|error| {
            let is_large = matches!(error, frame::Error::TooLarge { .. });
            format!("{error}{}", if is_large { " (`max_request_size`)" } else { "" })
        })?;
        if let Some(frame) = frame {
            return session.answer(frame, self.max_request_bytes, reporter);
        }
        if !session.may_hold(0, self.max_request_bytes) {
            return Err("too many large compressed requests are unfinished".into());
        }
        let is_unfinished = !input.is_empty() || session.incoming.inflated_bytes() > 0;
        match stream {
            // What is cut short was never confirmed, so its sender still has it.
            Stream::Closed => Ok(Decoded::default()),
            Stream::Quiet | Stream::Crowded if is_unfinished => {
                Err("the sender stalled in the middle of a request".into())
            }
            _ => Ok(Decoded { wake_after: is_unfinished.then_some(STALL_LIMIT), ..<_>::default() }),
        }
    }

    fn needs_whole_requests(&self) -> bool {
        true
    }

    fn takes_tls_inside_zlib(&self) -> bool {
        self.compression == Compression::Deflate
    }
}
