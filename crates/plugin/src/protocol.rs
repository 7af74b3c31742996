use std::any::Any;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use flowctl_event::{Batch, Span};

use crate::{Reporter, Result};

/// Turns a connection's bytes into batches and replies, and does no I/O.
///
/// A connection outlives edits, so the next call for it may go to another `Protocol`. Bytes that
/// have not become events must therefore stay in `input`.
pub trait Protocol: Send + Sync + 'static {
    /// Takes what is complete from the front of `input`. It is called again for as long as it
    /// consumes something. An error closes the connection.
    fn decode(
        &self,
        input: &mut BytesMut,
        stream: Stream,
        state: &mut ConnectionState,
        reporter: &Reporter,
    ) -> Result<Decoded>;

    /// Whether a part of a request is of no use. If so, [`Stream::Crowded`] comes only once the
    /// sender has all but stopped.
    fn needs_whole_requests(&self) -> bool {
        false
    }

    /// Whether a sender may also put its TLS [inside zlib](crate::net::zlib).
    fn takes_tls_inside_zlib(&self) -> bool {
        false
    }
}

/// Turns UDP datagrams into a batch.
pub trait DatagramProtocol: Send + Sync + 'static {
    /// Each datagram is a span of `data`, less any LF at its end, and one LF follows each span.
    fn decode(&self, data: BytesMut, datagrams: Vec<Span>, reporter: &Reporter) -> Batch;
}

/// Why [`Protocol::decode`] is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Bytes arrived, and more may follow.
    Open,
    /// Nothing arrived for [`Decoded::wake_after`].
    Quiet,
    /// The listener holds too much unfinished input: consume it all, or fail.
    Crowded,
    /// No more will come.
    Closed,
}

#[derive(Debug, Default)]
pub struct Decoded {
    pub batch: Option<Batch>,
    /// Sent once the batch, and all before it, are committed.
    pub reply: Bytes,
    /// With this, a batch waits only a few seconds for room. If it finds none, no part of it is
    /// taken, and this is sent in place of `reply`.
    pub reply_if_full: Option<Bytes>,
    /// Reads no more, and closes the connection after the reply.
    pub close: bool,
    /// Asks for another call at once, because the protocol itself holds input.
    pub has_more: bool,
    /// Asks for a call with [`Stream::Quiet`] if nothing arrives for this long.
    pub wake_after: Option<Duration>,
}

/// What a protocol remembers about one connection.
#[derive(Default)]
pub struct ConnectionState(Option<Box<dyn Any + Send>>);

impl ConnectionState {
    /// The remembered `T`. It starts afresh on a new connection or after another protocol.
    pub fn get<T: Any + Send + Default>(&mut self) -> &mut T {
        self.0.take_if(|state| !state.is::<T>());
        let state = self.0.get_or_insert_with(|| Box::new(T::default()));
        state.downcast_mut().expect("the state was just made a `T`")
    }
}
