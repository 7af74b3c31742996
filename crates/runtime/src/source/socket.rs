//! Listening sockets. They belong to the runner, and sources only borrow them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use flowctl_plugin::Protocol;
use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::net::sockopt::set_socket_reuseport;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Inlet;
use super::connection::{self, LARGE_BUFFERS};
use crate::backoff::Backoff;

/// How long a socket that lost its source stays open for another to adopt.
const ADOPTION_PERIOD: Duration = Duration::from_secs(5);
const ACCEPT_BACKLOG: u32 = 4096;

/// The source that a socket's connections feed.
#[derive(Clone)]
pub struct Binding {
    pub inlet: Arc<Inlet>,
    pub protocol: Arc<dyn Protocol>,
}

impl PartialEq for Binding {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inlet, &other.inlet) && Arc::ptr_eq(&self.protocol, &other.protocol)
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
    /// Bytes of replies that senders have not taken.
    pub unsent_replies: AtomicUsize,
    /// Bytes that may still be read for a source that is closing.
    pub last_reads: AtomicI64,
    pub connections: TaskTracker,
    acceptor: Mutex<Option<Acceptor>>,
}

struct Acceptor {
    listener: Arc<TcpListener>,
    _task: AbortOnDropHandle<()>,
}

struct Socket {
    port: Arc<Port>,
    /// Runs while no source names the address.
    expiry: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
pub struct Sockets {
    sockets: BTreeMap<SocketAddr, Socket>,
    /// Every connection, those of sockets that were given up too.
    tasks: TaskTracker,
}

impl Sockets {
    /// Binds `address`, unless the runner listens on it already.
    pub fn prepare(&mut self, address: SocketAddr) -> io::Result<Option<TcpListener>> {
        let mut neighbours = Vec::new();
        for socket in
            self.sockets.values().filter(|socket| socket.port.address.port() == address.port())
        {
            neighbours.extend(socket.port.acceptor.lock().as_ref().map(|it| it.listener.clone()));
            if socket.port.address == address && socket.port.acceptor.lock().is_some() {
                return Ok(None);
            }
        }
        // A move between `127.0.0.1` and `0.0.0.0` overlaps our own socket. The port is shared
        // only for the instant of the bind, so that no other program can join in.
        let share =
            |shared| neighbours.iter().try_for_each(|it| set_socket_reuseport(&**it, shared));
        share(true)?;
        let listener = listen(address, !neighbours.is_empty());
        share(false)?;
        listener.map(Some)
    }

    /// Gives each address in `wanted` to its source, and lets the others run out.
    pub fn assign(
        &mut self,
        wanted: &BTreeMap<SocketAddr, Binding>,
        mut prepared: BTreeMap<SocketAddr, TcpListener>,
    ) {
        self.sockets.retain(|address, socket| {
            let port = &socket.port;
            let is_used = port.acceptor.lock().is_some() || !port.connections.is_empty();
            let keep = !port.closing.is_cancelled() && (is_used || wanted.contains_key(address));
            if !keep {
                port.binding.send_replace(None);
            }
            keep
        });
        for (address, socket) in
            self.sockets.iter_mut().filter(|(address, _)| !wanted.contains_key(address))
        {
            // When a source moves to another address, the senders that it has stay with it.
            let owner = socket.port.binding.borrow().as_ref().map(|old| old.inlet.clone());
            let moved =
                owner.and_then(|owner| wanted.values().find(|new| Arc::ptr_eq(&new.inlet, &owner)));
            let changed = socket.port.rebind(moved.cloned());
            if socket.expiry.is_none() || (changed && moved.is_none()) {
                tracing::debug!("{address} has lost its source");
                socket.expiry =
                    Some(AbortOnDropHandle::new(tokio::spawn(socket.port.clone().expire())));
            }
        }
        for (&address, binding) in wanted {
            let socket = self
                .sockets
                .entry(address)
                .or_insert_with(|| Socket { port: Port::new(address), expiry: None });
            socket.expiry = None;
            socket.port.rebind(Some(binding.clone()));
            if let Some(listener) = prepared.remove(&address).map(Arc::new) {
                let accepting = socket.port.clone().accept(listener.clone(), self.tasks.clone());
                let _task = AbortOnDropHandle::new(tokio::spawn(accepting));
                *socket.port.acceptor.lock() = Some(Acceptor { listener, _task });
            }
        }
    }

    /// How many connections feed `inlet`.
    pub fn connections(&self, inlet: &Arc<Inlet>) -> u64 {
        let feeds = |port: &&Arc<Port>| {
            port.binding.borrow().as_ref().is_some_and(|bound| Arc::ptr_eq(&bound.inlet, inlet))
        };
        let ports = self.sockets.values().map(|socket| &socket.port).filter(feeds);
        ports.map(|port| port.connections.len() as u64).sum()
    }

    /// Stops listening, and waits while the connections take in what their senders have sent.
    pub async fn close(self) {
        for Socket { port, .. } in self.sockets.values() {
            if let Some(Acceptor { listener, .. }) = port.acceptor.lock().take() {
                while let Some(Ok((stream, _))) =
                    tokio::task::unconstrained(listener.accept()).now_or_never()
                {
                    port.serve(stream, &self.tasks);
                }
            }
            port.closing.cancel();
        }
        self.tasks.close();
        self.tasks.wait().await;
        for Socket { port, .. } in self.sockets.values() {
            port.binding.send_replace(None);
        }
    }
}

impl Port {
    fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            binding: watch::Sender::new(None),
            closing: CancellationToken::new(),
            large_buffers: Arc::new(Semaphore::new(LARGE_BUFFERS)),
            unsent_replies: AtomicUsize::new(0),
            last_reads: AtomicI64::new(connection::LAST_READS_BYTES),
            connections: TaskTracker::new(),
            acceptor: Mutex::default(),
        })
    }

    /// Returns whether that changed anything. Connections are woken only if so.
    fn rebind(&self, binding: Option<Binding>) -> bool {
        self.binding.send_if_modified(|current| {
            self.last_reads
                .store(connection::LAST_READS_BYTES, std::sync::atomic::Ordering::Relaxed);
            std::mem::replace(current, binding) != *current
        })
    }

    async fn accept(self: Arc<Self>, listener: Arc<TcpListener>, tasks: TaskTracker) {
        let mut backoff = Backoff::default();
        let mut failed = false;
        loop {
            let accepted = listener.accept().await;
            let reporter =
                self.binding.borrow().as_ref().map(|it| it.inlet.component.reporter.clone());
            match accepted {
                Ok((stream, _)) => {
                    reporter.filter(|_| std::mem::take(&mut failed)).inspect(|it| it.working());
                    self.serve(stream, &tasks);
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

    fn serve(self: &Arc<Self>, stream: TcpStream, tasks: &TaskTracker) {
        tasks.spawn(self.connections.track_future(connection::serve(stream, self.clone())));
    }

    async fn expire(self: Arc<Self>) {
        tokio::time::sleep(ADOPTION_PERIOD).await;
        *self.acceptor.lock() = None;
        if self.binding.borrow().is_none() {
            self.closing.cancel();
        }
    }
}

fn listen(address: SocketAddr, share_port: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(share_port)?;
    // Connections inherit these: replies leave at once, and dead peers are noticed.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let listener = socket.listen(ACCEPT_BACKLOG)?;
    set_socket_reuseport(&listener, false)?;
    Ok(listener)
}
