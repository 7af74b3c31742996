//! Loopback ports that no other test can take.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{OrPanic, PATIENCE, wait_for};

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP and UDP port that belongs to the caller until this process ends.
pub fn free_port() -> u16 {
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(1000);
    candidates.find(|&port| reserve(port).is_ok()).expect("no loopback port is free")
}

/// `127.0.0.1` with a [`free_port`].
pub fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// An abstract socket is the lock: it is seen by all users, and goes with its process.
fn reserve(port: u16) -> io::Result<()> {
    let name = unix::SocketAddr::from_abstract_name(format!("flowctl-test-port-{port}"))?;
    let lock = UnixDatagram::bind_addr(&name)?;
    for kind in [SocketType::STREAM, SocketType::DGRAM] {
        // It never listens, so a copy held by a child that is being started is in nobody's way.
        let probe =
            rustix::net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&probe, true)?;
        rustix::net::bind(&probe, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    }
    std::mem::forget(lock);
    Ok(())
}

/// Connects once something listens. Reads and writes give up after [`PATIENCE`].
#[track_caller]
pub fn connect(address: SocketAddr) -> TcpStream {
    let what = format!("a listener on {address}");
    let stream = wait_for(&what, PATIENCE, || TcpStream::connect(address).ok());
    (stream.set_nodelay(true))
        .and(stream.set_read_timeout(Some(PATIENCE)))
        .and(stream.set_write_timeout(Some(PATIENCE)))
        .or_panic("set up the connection");
    stream
}
