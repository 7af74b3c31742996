//! A UDP socket's datagrams. It outlives edits, and feeds whichever source has its address.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use flowctl_event::{Batch, Span};
use flowctl_plugin::net::Service;
use flowctl_plugin::{Reporter, unblock};
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::connection::LAST_READS_BYTES;
use super::{Binding, reached};

const BATCH_BYTES: usize = 256 << 10;
/// Bounds a batch of datagrams that are tiny, or that come from strangers.
const BATCH_DATAGRAMS: usize = 4096;
const LARGEST_DATAGRAM: usize = 64 << 10;
/// How often the kernel is asked what it dropped, while datagrams arrive or wait.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

pub async fn serve(
    socket: Arc<UdpSocket>,
    mut bindings: watch::Receiver<Option<Binding>>,
    stop: CancellationToken,
) {
    let mut receiver = Receiver { socket, dropped: 0, count_at: None };
    while !stop.is_cancelled() {
        let binding = bindings.borrow_and_update().clone();
        match binding {
            Some(binding) => receiver.feed(&binding, &mut bindings, &stop).await,
            // The kernel keeps what arrives, for the source that adopts the address.
            None => _ = stop.run_until_cancelled(bindings.changed()).await,
        }
    }
    if rustix::io::ioctl_fionread(&*receiver.socket).is_ok_and(|bytes| bytes > 0) {
        let port = receiver.socket.local_addr().map_or(0, |address| address.port());
        tracing::warn!("closed UDP port {port} with datagrams unread");
    }
}

struct Receiver {
    socket: Arc<UdpSocket>,
    /// The kernel's drops that are counted already.
    dropped: u64,
    count_at: Option<Instant>,
}

impl Receiver {
    /// Feeds one source until the socket passes to another, or closes.
    async fn feed(
        &mut self,
        binding: &Binding,
        bindings: &mut watch::Receiver<Option<Binding>>,
        stop: &CancellationToken,
    ) {
        let reporter = &binding.inlet.component.reporter;
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                _ = bindings.changed() => match bindings.borrow().is_some() && !stop.is_cancelled() {
                    true => return,
                    false => break,
                },
                () = reached(self.count_at) => self.count_drops(reporter).await,
                _ = self.socket.readable() => {
                    self.take_batch(binding).await;
                }
            }
        }
        // A closing source gets what has already arrived.
        for _ in 0..LAST_READS_BYTES as usize / BATCH_BYTES {
            if !self.take_batch(binding).await {
                break;
            }
        }
        self.count_drops(reporter).await;
    }

    /// Returns whether more may be waiting.
    async fn take_batch(&mut self, binding: &Binding) -> bool {
        let reporter = &binding.inlet.component.reporter;
        let (received, is_full) = Received::from(&self.socket, binding);
        let batch = received.decode(binding);
        self.count_at.get_or_insert_with(|| Instant::now() + COUNT_INTERVAL);
        if batch.is_empty() {
            tokio::task::yield_now().await;
            return is_full;
        }
        // A full channel is when the kernel drops most, and the operator should see it happen.
        let mut submitted = pin!(binding.inlet.offer(batch, None));
        loop {
            tokio::select! {
                biased;
                _ = &mut submitted => break,
                () = sleep(COUNT_INTERVAL) => self.count_drops(reporter).await,
            }
        }
        self.count_at.get_or_insert_with(|| Instant::now() + COUNT_INTERVAL);
        is_full
    }

    async fn count_drops(&mut self, reporter: &Reporter) {
        self.count_at = None;
        let socket = self.socket.clone();
        let total = unblock(move || kernel_drops(&socket)).await;
        if let Some(total) = total.filter(|&total| total > self.dropped) {
            let new = total - std::mem::replace(&mut self.dropped, total);
            reporter.count("datagrams_dropped", new);
            reporter.warn_sparingly(format_args!(
                "the kernel dropped {new} datagrams, which came faster than they could be taken"
            ));
        }
    }
}

#[derive(Default)]
struct Received {
    data: BytesMut,
    datagrams: Vec<Span>,
    senders: Vec<IpAddr>,
}

impl Received {
    /// Takes what is waiting, and says whether it stopped short of that.
    fn from(socket: &UdpSocket, Binding { inlet, listener }: &Binding) -> (Self, bool) {
        let mut received = Self::default();
        let mut datagram = Vec::with_capacity(LARGEST_DATAGRAM);
        for _ in 0..BATCH_DATAGRAMS {
            datagram.clear();
            let Ok((_, sender)) = socket.try_recv_buf_from(&mut datagram) else {
                return (received, false);
            };
            let sender = sender.ip().to_canonical();
            if listener.gate.allows(sender) {
                received.push(&datagram, sender);
            } else {
                let message =
                    format_args!("ignored a datagram from {sender}: `allow` does not list it");
                inlet.component.reporter.incident("datagrams_refused", message);
            }
            if received.data.len() >= BATCH_BYTES {
                break;
            }
        }
        (received, true)
    }

    fn push(&mut self, datagram: &[u8], sender: IpAddr) {
        // An empty datagram is a probe, and holds no event.
        if !datagram.is_empty() {
            let start = self.data.len();
            self.data.extend_from_slice(datagram.strip_suffix(b"\n").unwrap_or(datagram));
            self.datagrams.push(Span::new(start, self.data.len()));
            self.data.put_u8(b'\n');
            self.senders.push(sender);
        }
    }

    fn decode(self, binding: &Binding) -> Batch {
        let Service::Udp(protocol) = &binding.listener.service else { return Batch::empty() };
        let reporter = &binding.inlet.component.reporter;
        // Senders are told apart only where a header names them.
        let is_anonymous = binding.listener.client_ip_header.is_none();
        let mut rest = &self.datagrams[..];
        let runs = self.senders.chunk_by(|a, b| is_anonymous || a == b).map(|senders| {
            let run = rest.split_off(..senders.len()).unwrap_or_default();
            let (start, end) = (run[0].start, run[run.len() - 1].end + 1);
            let spans = run.iter().map(|it| Span { start: it.start - start, end: it.end - start });
            // A copy of just the right size, since a batch is charged by its length.
            let data = BytesMut::from(&self.data[Span { start, end }.range()]);
            binding.with_sender(protocol.decode(data, spans.collect(), reporter), senders[0])
        });
        Batch::concat(&runs.collect::<Vec<_>>())
    }
}

/// How many datagrams the kernel has dropped since the socket was opened.
fn kernel_drops(socket: &UdpSocket) -> Option<u64> {
    let inode = rustix::fs::fstat(socket.as_fd()).ok()?.st_ino.to_string();
    let table = if socket.local_addr().ok()?.is_ipv4() { "udp" } else { "udp6" };
    let table = std::fs::read_to_string(format!("/proc/self/net/{table}")).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
    row.split_whitespace().nth(12)?.parse().ok()
}
