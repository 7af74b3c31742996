//! A connection's bytes, with or without TLS. Reading and writing happen in different tasks.

use std::io::{self, BufRead, Write};
use std::time::Duration;

use bytes::BytesMut;
use flowctl_plugin::net::{TlsAcceptance, zlib};
use parking_lot::Mutex;
use rustix::net::Shutdown;
use rustls::ServerConnection;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// How long a sender gets to notice the last reply.
const LINGER_PERIOD: Duration = Duration::from_secs(5);

pub struct Wire {
    pub tcp: TcpStream,
    tls: Option<Box<Mutex<ServerConnection>>>,
}

impl Wire {
    pub fn plain(tcp: TcpStream) -> Self {
        Self { tcp, tls: None }
    }

    /// `None` if the peer leaves without a word, as a load balancer's health check does.
    pub async fn accept_tls(
        mut tcp: TcpStream,
        tls: &TlsAcceptance,
        takes_zlib: bool,
    ) -> io::Result<Option<Self>> {
        let handshake = async {
            let mut first = [0];
            if tcp.peek(&mut first).await.unwrap_or(0) == 0 {
                return Ok(None);
            }
            if takes_zlib && zlib::HEADER.starts_with(&first) {
                tcp = zlib::unwrap(tcp)?;
            }
            let accepting = Box::pin(TlsAcceptor::from(tls.config.clone()).accept(tcp));
            let (tcp, session) = accepting.await?.into_inner();
            Ok(Some(Self { tcp, tls: Some(Box::new(Mutex::new(session))) }))
        };
        timeout(HANDSHAKE_DEADLINE, handshake).await.map_err(|_| io::ErrorKind::TimedOut)?
    }

    /// Why a listener with these settings would not accept this connection.
    pub fn objection(&self, wanted: &TlsAcceptance) -> Option<&'static str> {
        let Some(session) = &self.tls else { return Some("TLS is now required") };
        let accepted = wanted.accepts(session.lock().peer_certificates().unwrap_or_default());
        (!accepted).then_some("it has no valid certificate from `client_ca`")
    }

    /// The bytes that the kernel holds.
    pub fn waiting_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&self.tcp).unwrap_or(0) as usize
    }

    pub async fn readable(&self) -> io::Result<()> {
        // The first bytes may have come in with the handshake, and the goodbye with the last.
        if self.tls.as_ref().is_some_and(|session| !session.lock().wants_read()) {
            return Ok(());
        }
        self.tcp.readable().await
    }

    /// Takes about `limit` bytes at most, and adds what they carry to `input`. Returns how many it
    /// took, which is zero at the end.
    pub fn try_read(&self, input: &mut BytesMut, limit: usize) -> io::Result<usize> {
        let size = self.waiting_bytes().clamp(1, limit);
        let Some(session) = &self.tls else {
            input.reserve(size);
            return self.tcp.try_read_buf(input);
        };
        let session = &mut *session.lock();
        if !session.wants_read() {
            return take_plaintext(session, input);
        }
        let mut records = Vec::with_capacity(size);
        let taken = self.tcp.try_read_buf(&mut records)?;
        input.reserve(taken);
        let mut rest = &records[..];
        while !rest.is_empty() && session.read_tls(&mut rest)? > 0 {
            let processed = session.process_new_packets();
            take_plaintext(session, input)?;
            processed.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        }
        Ok(taken)
    }

    /// Whether bytes that [`Self::try_write`] took have yet to reach the kernel.
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.lock().wants_write())
    }

    /// Returns how many of `bytes` it took. Call it again while [`Self::has_unsent`].
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &self.tls else { return self.tcp.try_write(bytes) };
        let session = &mut *session.lock();
        while session.wants_write() {
            session.write_tls(&mut Sending(&self.tcp))?;
        }
        session.writer().write(bytes)
    }

    /// Tells the peer, if it still listens, that nothing more will come.
    pub fn say_goodbye(&self) {
        if let Some(session) = &self.tls {
            session.lock().send_close_notify();
            let _ = self.try_write(&[]);
        }
        let _ = rustix::net::shutdown(&self.tcp, Shutdown::Write);
    }

    /// Discards what still arrives. To close with bytes unread resets the connection, and the
    /// sender might then never see the reply that says why.
    pub async fn linger(&self) {
        let discard = async {
            while self.tcp.readable().await.is_ok() {
                match self.tcp.try_read_buf(&mut Vec::with_capacity(64 << 10)) {
                    Ok(1..) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => return,
                }
                tokio::task::yield_now().await;
            }
        };
        let _ = timeout(LINGER_PERIOD, discard).await;
    }
}

fn take_plaintext(session: &mut ServerConnection, input: &mut BytesMut) -> io::Result<usize> {
    let (mut reader, held) = (session.reader(), input.len());
    loop {
        match reader.fill_buf() {
            Ok(chunk @ [_, ..]) => {
                let length = chunk.len();
                input.extend_from_slice(chunk);
                reader.consume(length);
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => return Ok(input.len() - held),
        }
    }
}

struct Sending<'a>(&'a TcpStream);

impl Write for Sending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
