use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::ClientTls;
use super::tls::TlsDialer;
use crate::settings::HELP;
use crate::{BuildContext, Result, SettingError};

/// How long the lookup, the connection and the handshake may take together.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long one address may take while the name has others to try.
const ADDRESS_DEADLINE: Duration = Duration::from_secs(2);
/// Shorter than the time after which firewalls forget a silent connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// A host name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

crate::text_setting!(HostPort, "host-port");

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(host, port): (&str, &str)| {
            let in_name = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
            let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
                Some(numeric) => numeric.parse::<Ipv6Addr>().is_ok().then_some(numeric),
                None => (!host.is_empty() && host.chars().all(in_name)).then_some(host),
            };
            Some(Self { host: host?.to_owned(), port: port.parse().ok().filter(|&it| it != 0)? })
        };
        text.trim().rsplit_once(':').and_then(parse).ok_or_else(|| {
            format!(
                "expected a host and a port from 1 to 65535{HELP}\
                 write it like `collector.example.com:4141`, `10.0.0.7:4141` or `'[::1]:4141'`"
            )
        })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

/// A connection to a server, with or without TLS. What is written must be flushed.
pub type Connection = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

/// A server that a sink connects to.
#[derive(Clone)]
pub struct Endpoint {
    address: HostPort,
    tls: Option<Arc<TlsDialer>>,
    is_inside_zlib: bool,
    shown: String,
}

impl Endpoint {
    /// `tls` is the component's setting of that name.
    pub fn new(
        address: HostPort,
        tls: Option<ClientTls>,
        context: &mut BuildContext,
    ) -> Result<Self, SettingError> {
        let tls = tls.map(|tls| tls.load(&address.host, context)).transpose()?;
        Ok(Self {
            shown: address.to_string(),
            address,
            tls: tls.map(Arc::new),
            is_inside_zlib: false,
        })
    }

    /// What messages say in place of the address, where that may be part of a secret.
    pub fn shown_as(self, shown: &str) -> Self {
        Self { shown: shown.to_owned(), ..self }
    }

    /// The same server, spoken to with TLS [inside zlib](super::zlib). `None` without TLS.
    pub fn inside_zlib(&self) -> Option<Self> {
        self.tls.is_some().then(|| Self { is_inside_zlib: true, ..self.clone() })
    }

    /// Looks the name up afresh, and connects to the first of its addresses that answers.
    pub async fn connect(&self) -> Result<Connection> {
        let late = || format!("no answer within {}s", CONNECT_DEADLINE.as_secs()).into();
        let opened = timeout(CONNECT_DEADLINE, self.open()).await.unwrap_or_else(|_| Err(late()));
        opened.map_err(|error| format!("cannot connect to {self}: {error}").into())
    }

    async fn open(&self) -> Result<Connection> {
        let stream = self.reach().await?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE_AFTER)?;
        let stream = if self.is_inside_zlib { super::zlib::unwrap(stream)? } else { stream };
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.handshake(stream).await?),
            None => Box::new(stream),
        })
    }

    async fn reach(&self) -> Result<TcpStream> {
        let found: Vec<_> = lookup_host((&*self.address.host, self.address.port)).await?.collect();
        let (last, others) = found.split_last().ok_or("the name has no address")?;
        for address in others {
            if let Ok(Ok(stream)) = timeout(ADDRESS_DEADLINE, TcpStream::connect(address)).await {
                return Ok(stream);
            }
        }
        Ok(TcpStream::connect(last).await?)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for text in ["collector_1.example.com:4141", "10.0.0.7:1", "[::1]:65535"] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
        }
        for text in ["host", ":80", "host:0", "host:65536", "::1:80", "http://host:80", "a b:1"] {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
    }
}
