//! One address that the runner listens on: who is let in, and which source they feed.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use flowctl_event::{Batch, Column};
use flowctl_plugin::Backoff;
use flowctl_plugin::net::{Listener, Service};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::connection::{self, LARGE_BUFFERS};
use super::wire::Wire;
use super::{Bound, Inlet, datagrams};

/// How long a socket that lost its source stays open for another to adopt.
const ADOPTION_PERIOD: Duration = Duration::from_secs(5);

/// The source that a socket feeds.
#[derive(Clone)]
pub struct Binding {
    pub inlet: Arc<Inlet>,
    pub listener: Arc<Listener>,
}

impl Binding {
    pub(super) fn with_sender(&self, mut batch: Batch, sender: IpAddr) -> Batch {
        if let Some(name) = &self.listener.client_ip_header {
            batch.set_header(name.clone(), Column::constant(sender.to_string()));
        }
        batch
    }
}

impl PartialEq for Binding {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inlet, &other.inlet) && Arc::ptr_eq(&self.listener, &other.listener)
    }
}

/// What the connections of one address share.
pub(super) struct Port {
    pub address: SocketAddr,
    pub binding: watch::Sender<Option<Binding>>,
    /// Cancelled when the connections must end.
    pub closing: CancellationToken,
    /// Connections take a permit to hold more than a few kilobytes.
    pub large_buffers: Arc<Semaphore>,
    /// A permit for each byte of the batches that wait for room without a large buffer.
    pub small_requests: Semaphore,
    /// Bytes of replies that senders have not taken.
    pub unsent_replies: AtomicUsize,
    /// Bytes that may still be read for a source that is closing.
    pub last_reads: AtomicI64,
    pub connections: TaskTracker,
    /// The socket, and the guard that stops the task that takes from it.
    listening: Mutex<Option<(Bound, DropGuard)>>,
    /// Whether a source names the address. The port expires only under this lock.
    is_wanted: Mutex<bool>,
}

impl Port {
    pub fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            binding: watch::Sender::new(None),
            closing: CancellationToken::new(),
            large_buffers: Arc::new(Semaphore::new(LARGE_BUFFERS)),
            small_requests: Semaphore::new(connection::SMALL_REQUESTS_BYTES),
            unsent_replies: AtomicUsize::new(0),
            last_reads: AtomicI64::new(connection::LAST_READS_BYTES),
            connections: TaskTracker::new(),
            listening: Mutex::default(),
            is_wanted: Mutex::new(true),
        })
    }

    pub fn bound(&self) -> Option<Bound> {
        self.listening.lock().as_ref().map(|(bound, _)| bound.clone())
    }

    /// Returns whether that changed anything. Connections are woken only if so.
    pub fn rebind(&self, binding: Option<Binding>) -> bool {
        self.binding.send_if_modified(|current| {
            self.last_reads.store(connection::LAST_READS_BYTES, Ordering::Relaxed);
            std::mem::replace(current, binding) != *current
        })
    }

    pub fn listen(self: &Arc<Self>, bound: Bound, tasks: &TaskTracker) {
        let stop = CancellationToken::new();
        match bound.clone() {
            Bound::Tcp(listener) => {
                let accepting = self.clone().accept(listener, tasks.clone());
                tasks.spawn(stop.clone().run_until_cancelled_owned(accepting));
            }
            Bound::Udp(socket) => {
                tasks.spawn(datagrams::serve(socket, self.binding.subscribe(), stop.clone()));
            }
        }
        *self.listening.lock() = Some((bound, stop.drop_guard()));
    }

    /// Stops listening, and tells the connections, those not yet accepted too, to finish.
    pub fn close(self: &Arc<Self>, tasks: &TaskTracker) {
        if let Some((Bound::Tcp(listener), _)) = self.listening.lock().take() {
            while let Some(Ok(accepted)) =
                tokio::task::unconstrained(listener.accept()).now_or_never()
            {
                self.serve(accepted, tasks);
            }
        }
        self.closing.cancel();
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        *self.is_wanted.lock() = is_wanted;
    }

    pub async fn expire(self: Arc<Self>) {
        tokio::time::sleep(ADOPTION_PERIOD).await;
        let is_wanted = self.is_wanted.lock();
        if *is_wanted {
            return;
        }
        *self.listening.lock() = None;
        if self.binding.borrow().is_none() {
            self.closing.cancel();
        }
    }

    async fn accept(self: Arc<Self>, listener: Arc<TcpListener>, tasks: TaskTracker) {
        let mut backoff = Backoff::default();
        let mut failed = false;
        loop {
            let accepted = listener.accept().await;
            let reporter =
                self.binding.borrow().as_ref().map(|it| it.inlet.component.reporter.clone());
            match accepted {
                Ok(accepted) => {
                    reporter.filter(|_| std::mem::take(&mut failed)).inspect(|it| it.working());
                    self.serve(accepted, &tasks);
                }
                Err(error) => {
                    failed = true;
                    reporter.inspect(|it| {
                        it.failing(format_args!("cannot accept a connection: {error}"))
                    });
                    backoff.wait().await;
                }
            }
        }
    }

    fn serve(self: &Arc<Self>, (stream, peer): (TcpStream, SocketAddr), tasks: &TaskTracker) {
        let peer = peer.ip().to_canonical();
        if let Some(binding) = &*self.binding.borrow() {
            // Strangers are turned away here, so that they never count towards the limit.
            let gate = &binding.listener.gate;
            if !gate.allows(peer) {
                return self.refuse(binding, peer, "`allow` does not list it");
            } else if self.connections.len() >= gate.max_connections {
                return self.refuse(binding, peer, "`max_connections` are open already");
            }
        }
        tasks.spawn(self.connections.track_future(connection::serve(stream, peer, self.clone())));
    }

    /// Waits until the port has a source, and shakes hands if that wants TLS.
    pub async fn admit(&self, stream: TcpStream, peer: IpAddr) -> Option<Wire> {
        let mut bindings = self.binding.subscribe();
        let adopted = async { bindings.wait_for(Option::is_some).await.ok()?.clone() };
        let binding = tokio::select! {
            biased;
            binding = adopted => binding,
            () = self.closing.cancelled() => None,
        };
        let Some((binding, tls)) =
            binding.as_ref().and_then(|it| Some((it, it.listener.gate.tls.as_ref()?)))
        else {
            return Some(Wire::plain(stream));
        };
        let service = &binding.listener.service;
        let takes_zlib = matches!(service, Service::Tcp(it) if it.takes_tls_inside_zlib());
        let shaken =
            self.closing.run_until_cancelled(Wire::accept_tls(stream, tls, takes_zlib)).await?;
        let refuse =
            |error| self.refuse(binding, peer, format!("the TLS handshake failed: {error}"));
        shaken.map_err(refuse).ok()?
    }

    /// Records that a connection is being closed against its sender's will.
    pub fn refuse(&self, binding: &Binding, peer: IpAddr, cause: impl Display) {
        let message = format_args!("closed a connection from {peer}: {cause}");
        binding.inlet.component.reporter.incident("connections_refused", message);
    }
}
