//! Sends a connection's replies once their batches are committed, without ever holding up reading.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use flowctl_channel::Intake;
use flowctl_plugin::Reporter;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::port::Port;
use super::wire::Wire;

/// How many bytes of replies one socket keeps for senders that do not read them.
const UNSENT_LIMIT: usize = 16 << 20;
/// How long the last replies may take once the sender has finished, and once the runner stops.
const LAST_REPLIES_PERIOD: Duration = Duration::from_secs(60);
const STOP_PERIOD: Duration = Duration::from_secs(1);

/// The batch that must be committed before a reply is sent, if any.
type Commit = Option<(Intake, u64)>;

pub struct Replies {
    queue: mpsc::UnboundedSender<(Commit, Bytes)>,
    task: AbortOnDropHandle<()>,
}

impl Replies {
    pub fn start(wire: Arc<Wire>, port: Arc<Port>, reporter: Reporter) -> Self {
        // The queue is as long as the commits in flight, which the channels bound.
        let (queue, waiting) = mpsc::unbounded_channel();
        let outbox = Outbox { wire, port, unsent: BytesMut::new() };
        Self { queue, task: AbortOnDropHandle::new(tokio::spawn(outbox.run(waiting, reporter))) }
    }

    pub fn send(&self, commit: Commit, reply: Bytes) {
        // The task has ended if the sender takes no more replies. Its events are still welcome.
        let _ = self.queue.send((commit, reply));
    }

    pub async fn finish(self, closing: &CancellationToken) {
        let Self { queue, mut task } = self;
        drop(queue);
        let sent =
            closing.run_until_cancelled(tokio::time::timeout(LAST_REPLIES_PERIOD, &mut task));
        if sent.await.is_none() {
            let _ = tokio::time::timeout(STOP_PERIOD, task).await;
        }
    }
}

struct Outbox {
    wire: Arc<Wire>,
    port: Arc<Port>,
    unsent: BytesMut,
}

impl Outbox {
    async fn run(
        mut self,
        mut waiting: mpsc::UnboundedReceiver<(Commit, Bytes)>,
        reporter: Reporter,
    ) {
        let wire = self.wire.clone();
        let mut next = None;
        let mut open = true;
        while open || self.is_behind() {
            tokio::select! {
                biased;
                reply = committed(&mut next, &mut waiting), if open => match reply {
                    Some(reply) => self.push(&reply),
                    None => open = false,
                },
                _ = wire.tcp.writable(), if self.is_behind() => {}
            }
            if self.flush().is_err() {
                return;
            }
            if !self.unsent.is_empty()
                && self.port.unsent_replies.load(Ordering::Relaxed) > UNSENT_LIMIT
            {
                // Going on after a gap would confirm the wrong events.
                return reporter.count("senders_not_reading_replies", 1);
            }
        }
    }

    fn is_behind(&self) -> bool {
        !self.unsent.is_empty() || self.wire.has_unsent()
    }

    fn push(&mut self, reply: &[u8]) {
        self.unsent.extend_from_slice(reply);
        self.port.unsent_replies.fetch_add(reply.len(), Ordering::Relaxed);
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.is_behind() {
            match self.wire.try_write(&self.unsent) {
                Ok(sent) => {
                    self.unsent.advance(sent);
                    self.port.unsent_replies.fetch_sub(sent, Ordering::Relaxed);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.unsent = BytesMut::new();
        Ok(())
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.port.unsent_replies.fetch_sub(self.unsent.len(), Ordering::Relaxed);
    }
}

/// The next reply, once it may be sent. `next` keeps it meanwhile, which makes this cancel-safe.
async fn committed(
    next: &mut Option<(Commit, Bytes)>,
    waiting: &mut mpsc::UnboundedReceiver<(Commit, Bytes)>,
) -> Option<Bytes> {
    if next.is_none() {
        *next = waiting.recv().await;
    }
    if let Some((Some((intake, ticket)), _)) = next {
        intake.committed(*ticket).await;
    }
    next.take().map(|(_, reply)| reply)
}
