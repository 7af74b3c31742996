//! Binding an address.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use flowctl_plugin::net::{Listener, Transport};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, UdpSocket};

const ACCEPT_BACKLOG: i32 = 4096;
/// Datagrams wait here while the runner is busy. The kernel takes the memory only as they do.
const UDP_RECEIVE_BUFFER_BYTES: usize = 16 << 20;

/// What a socket is known by, across sources and files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketKey {
    pub transport: Transport,
    pub address: SocketAddr,
}

impl SocketKey {
    pub fn of(listener: &Listener) -> Self {
        Self { transport: listener.service.transport(), address: listener.address }
    }

    pub fn has_port_of(self, other: Self) -> bool {
        (self.transport, self.address.port()) == (other.transport, other.address.port())
    }
}

#[derive(Clone)]
pub enum Bound {
    Tcp(Arc<TcpListener>),
    Udp(Arc<UdpSocket>),
}

impl Bound {
    /// Binds `key`, whose port the runner's `neighbours` have too.
    ///
    /// A move between `127.0.0.1` and `0.0.0.0` overlaps our own socket. The port is shared only
    /// for the instant of the bind, so that no other program can join in.
    pub fn beside(key: SocketKey, neighbours: &[Self]) -> io::Result<Self> {
        let share =
            |shared| neighbours.iter().try_for_each(|it| sockopt::set_socket_reuseport(it, shared));
        share(true)?;
        let bound = Self::new(key, !neighbours.is_empty());
        share(false)?;
        bound
    }

    fn new(SocketKey { transport, address }: SocketKey, share_port: bool) -> io::Result<Self> {
        let open = |kind| -> io::Result<OwnedFd> {
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(family, kind, flags, None)?;
            sockopt::set_socket_reuseport(&socket, share_port)?;
            Ok(socket)
        };
        let bound = match transport {
            Transport::Tcp => {
                let socket = open(SocketType::STREAM)?;
                sockopt::set_socket_reuseaddr(&socket, true)?;
                // Connections inherit these: replies leave at once, and dead peers are noticed.
                sockopt::set_tcp_nodelay(&socket, true)?;
                sockopt::set_socket_keepalive(&socket, true)?;
                rustix::net::bind(&socket, &address)?;
                rustix::net::listen(&socket, ACCEPT_BACKLOG)?;
                Self::Tcp(Arc::new(TcpListener::from_std(socket.into())?))
            }
            Transport::Udp => {
                let socket = open(SocketType::DGRAM)?;
                // Without CAP_NET_ADMIN, the kernel grants no more than `net.core.rmem_max`.
                let size = UDP_RECEIVE_BUFFER_BYTES;
                sockopt::set_socket_recv_buffer_size_force(&socket, size)
                    .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, size))?;
                rustix::net::bind(&socket, &address)?;
                Self::Udp(Arc::new(UdpSocket::from_std(socket.into())?))
            }
        };
        sockopt::set_socket_reuseport(&bound, false)?;
        Ok(bound)
    }
}

impl AsFd for Bound {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(listener) => listener.as_fd(),
            Self::Udp(socket) => socket.as_fd(),
        }
    }
}
