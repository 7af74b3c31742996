//! What all network sources and sinks share: listeners' settings, connecting, and TLS.

mod client;
mod listener;
mod pem;
mod tls;
pub mod zlib;

use std::time::Duration;

pub use client::{Connection, Endpoint, HostPort};
pub use listener::{AddressRange, Gate, Listener, Service, Transport};
pub use tls::{ClientTls, ServerTls, TlsAcceptance};

/// How long a sender may be silent in the middle of a request.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is a far smaller build than aws-lc"
)]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
