//! One sender's connection. It outlives edits, and feeds whichever source has its socket.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::BytesMut;
use flowctl_event::Batch;
use flowctl_plugin::net::{Gate, Service};
use flowctl_plugin::{ConnectionState, Stream};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout};

use super::port::Port;
use super::replies::Replies;
use super::wire::Wire;
use super::{Binding, reached};

/// The most that one read takes, and so the usual size of a batch under load.
const READ_BYTES: usize = 256 << 10;
/// What any connection may hold. An idle one holds only its unfinished line.
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// How many connections of one socket may hold more, at one time.
pub const LARGE_BUFFERS: usize = 32;
/// How long unfinished input may keep a large buffer when none is free.
const HOARDING_PERIOD: Duration = Duration::from_secs(2);
/// A request that cannot be cut earns more time with each byte, up to a limit. So it keeps its
/// buffer for as long as a kilobyte a second arrives.
const CREDIT_PER_BYTE: Duration = Duration::from_millis(1);
const MAX_CREDIT: Duration = Duration::from_secs(10);
/// A few compressed kilobytes can hold megabytes of events, so small requests share a limit too.
pub const SMALL_REQUESTS_BYTES: usize = 32 << 20;
/// How long a batch waits for room, if its protocol can answer that there is none.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);

/// When a source closes, its connections take in what was already sent, up to these limits.
pub const LAST_READS_BYTES: i64 = 32 << 20;
const LAST_READS_PERIOD: Duration = Duration::from_secs(1);
/// At a stop, a sender that is silent for this long has nothing more on its way.
const SILENCE: Duration = Duration::from_millis(50);

pub async fn serve(stream: TcpStream, peer: IpAddr, port: Arc<Port>) {
    let mut bindings = port.binding.subscribe();
    // Boxed, like all that an idle connection is not doing, so that it does not carry its state.
    let Some(wire) = Box::pin(port.admit(stream, peer)).await else { return };
    let mut connection = Connection {
        wire: Arc::new(wire),
        peer,
        port,
        input: BytesMut::new(),
        state: ConnectionState::default(),
        large_buffer: None,
        quiet_at: None,
        replies: None,
    };
    let mut flow = Flow::Open;
    while flow == Flow::Open {
        let binding = bindings.borrow_and_update().clone();
        flow = match binding {
            Some(binding) => connection.feed(&binding, &mut bindings).await,
            None => connection.await_adoption(&mut bindings).await,
        };
    }
    Box::pin(connection.finish(flow)).await;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    Ended,
    /// The protocol has said its last, while the sender may still be sending.
    Dismissed,
}

struct Connection {
    wire: Arc<Wire>,
    peer: IpAddr,
    port: Arc<Port>,
    /// Bytes that have not become events yet.
    input: BytesMut,
    state: ConnectionState,
    /// The right to a large buffer, and when to ask whether others need it.
    large_buffer: Option<(OwnedSemaphorePermit, Instant)>,
    quiet_at: Option<Instant>,
    replies: Option<Replies>,
}

impl Connection {
    /// Feeds one source until the socket passes to another.
    async fn feed(
        &mut self,
        binding: &Binding,
        bindings: &mut watch::Receiver<Option<Binding>>,
    ) -> Flow {
        if let Some(cause) = self.objection(&binding.listener.gate) {
            self.port.refuse(binding, self.peer, cause);
            return Flow::Ended;
        }
        let closing = self.port.closing.clone();
        loop {
            let (quiet_at, hoarding_at) =
                (self.quiet_at, self.large_buffer.as_ref().map(|(_, at)| *at));
            let stream = tokio::select! {
                biased;
                () = closing.cancelled() => {
                    Box::pin(self.take_last(binding, SILENCE)).await;
                    return Flow::Ended;
                }
                _ = bindings.changed() => {
                    let next = bindings.borrow().clone();
                    return Box::pin(self.hand_over(binding, next)).await;
                }
                () = reached(hoarding_at) => match &mut self.large_buffer {
                    Some((_, at)) if self.port.large_buffers.available_permits() > 0 => {
                        *at += HOARDING_PERIOD;
                        continue;
                    }
                    _ => Stream::Crowded,
                },
                stream = self.read(binding) => stream,
                () = reached(quiet_at) => {
                    // A sender that waits for a large buffer is not the quiet one.
                    if self.wire.waiting_bytes() > 0 {
                        self.quiet_at = None;
                        continue;
                    }
                    Stream::Quiet
                }
            };
            match Box::pin(self.decode(binding, stream)).await {
                Flow::Open => {}
                ended => return ended,
            }
        }
    }

    /// Why this connection could not be opened under `gate`.
    fn objection(&self, gate: &Gate) -> Option<&'static str> {
        if !gate.allows(self.peer) {
            return Some("`allow` no longer lists it");
        }
        gate.tls.as_ref().and_then(|tls| self.wire.objection(tls))
    }

    /// What was sent before an edit goes to the old source, if the new one will not take it.
    async fn hand_over(&mut self, old: &Binding, new: Option<Binding>) -> Flow {
        let Some(new) = new else { return self.take_last(old, Duration::ZERO).await };
        let Some(cause) = self.objection(&new.listener.gate) else { return Flow::Open };
        if self.take_last(old, Duration::ZERO).await == Flow::Open {
            self.decode(old, Stream::Closed).await;
        }
        self.port.refuse(&new, self.peer, cause);
        Flow::Ended
    }

    async fn finish(&mut self, flow: Flow) {
        (self.input, self.large_buffer) = (BytesMut::new(), None);
        if let Some(replies) = self.replies.take() {
            replies.finish(&self.port.closing).await;
        }
        self.wire.say_goodbye();
        if flow == Flow::Dismissed {
            self.port.closing.run_until_cancelled(self.wire.linger()).await;
        }
    }

    async fn await_adoption(&mut self, bindings: &mut watch::Receiver<Option<Binding>>) -> Flow {
        if self.port.closing.run_until_cancelled(bindings.changed()).await.is_some() {
            return Flow::Open;
        }
        let unread = self.input.len() + self.wire.waiting_bytes();
        if unread > 0 {
            tracing::warn!(
                "closed a connection with {unread} bytes unread, since no source listens on port {}",
                self.port.address.port()
            );
        }
        Flow::Ended
    }

    /// Gives a closing source what has already been sent, until the sender is silent for `silence`.
    async fn take_last(&mut self, binding: &Binding, silence: Duration) -> Flow {
        let deadline = Instant::now() + LAST_READS_PERIOD;
        while Instant::now() < deadline && self.port.last_reads.load(Ordering::Relaxed) > 0 {
            let patience = if self.wire.waiting_bytes() > 0 { LAST_READS_PERIOD } else { silence };
            let held = self.input.len();
            let read = if patience.is_zero() {
                None
            } else {
                timeout(patience, self.read(binding)).await.ok()
            };
            self.port.last_reads.fetch_sub((self.input.len() - held) as i64, Ordering::Relaxed);
            let stream = match read {
                Some(stream) => stream,
                None if self.wire.waiting_bytes() > 0 => break,
                None if self.port.closing.is_cancelled() => Stream::Closed,
                None => return Flow::Open,
            };
            match self.decode(binding, stream).await {
                Flow::Open => {}
                ended => return ended,
            }
        }
        if self.port.closing.is_cancelled() && self.input.len() + self.wire.waiting_bytes() > 0 {
            binding
                .inlet
                .component
                .reporter
                .warn("closed a connection whose sender was still sending");
        }
        Flow::Open
    }

    /// Reads what is waiting into a buffer of just that size, which becomes the batch. Cancel-safe.
    async fn read(&mut self, binding: &Binding) -> Stream {
        loop {
            if self.wire.readable().await.is_err() {
                return Stream::Closed;
            }
            if self.large_buffer.is_none()
                && self.input.len() + self.wire.waiting_bytes() > SMALL_BUFFER_BYTES
            {
                let permit = self.port.large_buffers.clone().acquire_owned().await;
                self.large_buffer =
                    permit.ok().map(|permit| (permit, Instant::now() + HOARDING_PERIOD));
            }
            let limit = if self.large_buffer.is_some() { READ_BYTES } else { SMALL_BUFFER_BYTES };
            match self.wire.try_read(&mut self.input, limit) {
                Ok(bytes @ 1..) => {
                    self.earn_credit(binding, bytes);
                    return Stream::Open;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    self.port.refuse(binding, self.peer, error);
                    return Stream::Closed;
                }
                Ok(0) | Err(_) => return Stream::Closed,
            }
        }
    }

    fn earn_credit(&mut self, binding: &Binding, bytes: usize) {
        if let (Some((_, until)), Service::Tcp(protocol)) =
            (&mut self.large_buffer, &binding.listener.service)
            && protocol.needs_whole_requests()
        {
            *until = (*until + CREDIT_PER_BYTE * bytes as u32).min(Instant::now() + MAX_CREDIT);
        }
    }

    /// Returns the batch's ticket, unless it may be turned down and there is no room for it.
    async fn offer(&mut self, binding: &Binding, batch: Batch, may_refuse: bool) -> Option<u64> {
        let is_charged = may_refuse && self.large_buffer.is_none();
        let charge = || batch.weight().min(SMALL_REQUESTS_BYTES) as u32;
        let permits = is_charged.then(|| self.port.small_requests.try_acquire_many(charge()));
        let _permits = permits.transpose().ok()?;
        let batch = binding.with_sender(batch, self.peer);
        binding.inlet.offer(batch, may_refuse.then_some(ROOM_PATIENCE)).await
    }

    async fn decode(&mut self, binding: &Binding, stream: Stream) -> Flow {
        let Binding { inlet, listener } = binding;
        let Service::Tcp(protocol) = &listener.service else { return Flow::Ended };
        let reporter = &inlet.component.reporter;
        let held = self.input.len();
        loop {
            let before = self.input.len();
            let decoded = match protocol.decode(&mut self.input, stream, &mut self.state, reporter)
            {
                Ok(decoded) => decoded,
                Err(error) => {
                    self.port.refuse(binding, self.peer, error);
                    return Flow::Ended;
                }
            };
            let (mut commit, mut reply) = (None, decoded.reply);
            if let Some(batch) = decoded.batch.filter(|batch| !batch.is_empty()) {
                match self.offer(binding, batch, decoded.reply_if_full.is_some()).await {
                    Some(ticket) => commit = Some((inlet.intake.clone(), ticket)),
                    None => {
                        reporter.count("requests_refused_full", 1);
                        reply = decoded.reply_if_full.unwrap_or_default();
                    }
                }
            }
            if !reply.is_empty() {
                let start =
                    || Replies::start(self.wire.clone(), self.port.clone(), reporter.clone());
                self.replies.get_or_insert_with(start).send(commit, reply);
            }
            if decoded.close {
                return Flow::Dismissed;
            }
            self.quiet_at = decoded.wake_after.map(|wait| Instant::now() + wait);
            if !decoded.has_more && (self.input.len() == before || self.input.is_empty()) {
                break;
            }
        }
        if self.input.len() < held {
            // The rest must not keep the batch's buffer alive.
            self.input = BytesMut::from(&self.input[..]);
            self.large_buffer.iter_mut().for_each(|(_, at)| *at = Instant::now() + HOARDING_PERIOD);
        }
        self.large_buffer.take_if(|_| self.input.len() < SMALL_BUFFER_BYTES);
        let stuck = stream == Stream::Crowded && self.input.len() == held;
        if stream == Stream::Closed || stuck { Flow::Ended } else { Flow::Open }
    }
}
