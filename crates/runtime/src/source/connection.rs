//! One sender's connection. It outlives edits, and feeds whichever source has its socket.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::BytesMut;
use flowctl_plugin::{ConnectionState, Stream};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::Binding;
use super::inlet::WhenStopped;
use super::replies::Replies;
use super::socket::Port;

/// The most that one read takes, and so the usual size of a batch under load.
const READ_BYTES: usize = 256 << 10;
/// What any connection may hold. An idle one holds only its unfinished line.
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// How many connections of one socket may hold more, at one time.
pub const LARGE_BUFFERS: usize = 32;
/// How long unfinished input may keep a large buffer when none is free.
const HOARDING_PERIOD: Duration = Duration::from_secs(2);

/// When a source closes, its connections take in what was already sent, up to these limits.
pub const LAST_READS_BYTES: i64 = 32 << 20;
const LAST_READS_PERIOD: Duration = Duration::from_secs(1);
/// At a stop, a sender that is silent for this long has nothing more on its way.
const SILENCE: Duration = Duration::from_millis(50);

pub async fn serve(stream: TcpStream, port: Arc<Port>) {
    let mut bindings = port.binding.subscribe();
    let mut connection = Connection {
        stream: Arc::new(stream),
        port,
        input: BytesMut::new(),
        state: ConnectionState::default(),
        large_buffer: None,
        quiet_at: None,
        replies: None,
    };
    loop {
        let binding = bindings.borrow_and_update().clone();
        let flow = match binding {
            Some(binding) => connection.feed(&binding, &mut bindings).await,
            None => connection.await_adoption(&mut bindings).await,
        };
        if flow == Flow::Ended {
            break;
        }
    }
    if let Some(replies) = connection.replies.take() {
        replies.finish(&connection.port.closing).await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    Ended,
}

struct Connection {
    stream: Arc<TcpStream>,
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
                    let orphaned = bindings.borrow().is_none();
                    return if orphaned { Box::pin(self.take_last(binding, Duration::ZERO)).await } else { Flow::Open };
                }
                () = reached(hoarding_at) => match &mut self.large_buffer {
                    Some((_, at)) if self.port.large_buffers.available_permits() > 0 => {
                        *at += HOARDING_PERIOD;
                        continue;
                    }
                    _ => Stream::Crowded,
                },
                stream = self.read() => stream,
                () = reached(quiet_at) => Stream::Quiet,
            };
            // Boxed, so that an idle connection does not carry the state of a busy one.
            if Box::pin(self.decode(binding, stream)).await == Flow::Ended {
                return Flow::Ended;
            }
        }
    }

    async fn await_adoption(&mut self, bindings: &mut watch::Receiver<Option<Binding>>) -> Flow {
        if self.port.closing.run_until_cancelled(bindings.changed()).await.is_some() {
            return Flow::Open;
        }
        let unread = self.input.len() + self.waiting_bytes();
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
            let patience = if self.waiting_bytes() > 0 { LAST_READS_PERIOD } else { silence };
            let held = self.input.len();
            let read =
                if patience.is_zero() { None } else { timeout(patience, self.read()).await.ok() };
            self.port.last_reads.fetch_sub((self.input.len() - held) as i64, Ordering::Relaxed);
            let stream = match read {
                Some(stream) => stream,
                None if self.waiting_bytes() > 0 => break,
                None if self.port.closing.is_cancelled() => Stream::Closed,
                None => return Flow::Open,
            };
            if self.decode(binding, stream).await == Flow::Ended {
                return Flow::Ended;
            }
        }
        if self.port.closing.is_cancelled() && self.input.len() + self.waiting_bytes() > 0 {
            binding
                .inlet
                .component
                .reporter
                .warn("closed a connection whose sender was still sending");
        }
        Flow::Open
    }

    fn waiting_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&*self.stream).unwrap_or(0) as usize
    }

    /// Reads what is waiting into a buffer of just that size, which becomes the batch. Cancel-safe.
    async fn read(&mut self) -> Stream {
        loop {
            if self.stream.readable().await.is_err() {
                return Stream::Closed;
            }
            if self.large_buffer.is_none()
                && self.input.len() + self.waiting_bytes() > SMALL_BUFFER_BYTES
            {
                let permit = self.port.large_buffers.clone().acquire_owned().await;
                self.large_buffer =
                    permit.ok().map(|permit| (permit, Instant::now() + HOARDING_PERIOD));
            }
            let limit = if self.large_buffer.is_some() { READ_BYTES } else { SMALL_BUFFER_BYTES };
            self.input.reserve(self.waiting_bytes().clamp(1, limit));
            match self.stream.try_read_buf(&mut self.input) {
                Ok(1..) => return Stream::Open,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return Stream::Closed,
            }
        }
    }

    async fn decode(&mut self, Binding { inlet, protocol }: &Binding, stream: Stream) -> Flow {
        let reporter = &inlet.component.reporter;
        let held = self.input.len();
        loop {
            let before = self.input.len();
            let decoded = match protocol.decode(&mut self.input, stream, &mut self.state, reporter)
            {
                Ok(decoded) => decoded,
                Err(error) => {
                    reporter.count("connections_refused", 1);
                    reporter.warn(format_args!("closed a connection: {error}"));
                    return Flow::Ended;
                }
            };
            let mut commit = None;
            if let Some(batch) = decoded.batch.filter(|batch| !batch.is_empty()) {
                let ticket =
                    inlet.submit(batch, Vec::new(), &inlet.closing, WhenStopped::Overdraw).await;
                commit = ticket.ok().map(|ticket| (inlet.intake.clone(), ticket));
            }
            if !decoded.reply.is_empty() {
                let start =
                    || Replies::start(self.stream.clone(), self.port.clone(), reporter.clone());
                self.replies.get_or_insert_with(start).send(commit, decoded.reply);
            }
            self.quiet_at = decoded.wake_after.map(|wait| Instant::now() + wait);
            if self.input.len() == before || self.input.is_empty() {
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

async fn reached(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
