//! Certificates that are made for one test, and the peers that use them.
#![allow(deprecated, reason = "the builders that take the only provider there is, which is ring")]

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};

use crate::{OrPanic, connect};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("ca {}", fastrand::u64(..)));
        let key = KeyPair::generate().or_panic("make a key");
        Self(CertifiedIssuer::self_signed(params, key).or_panic("make an authority"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for these host names or IP addresses. It serves a client as well as a server.
    pub fn issue(&self, names: &[&str]) -> Identity {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let params = CertificateParams::new(names).or_panic("name a certificate");
        let key = KeyPair::generate().or_panic("make a key");
        let cert = params.signed_by(&key, &self.0).or_panic("sign a certificate");
        Identity { cert: cert.pem(), key: key.serialize_pem() }
    }

    /// Shakes hands with a server that must have this authority's certificate for `localhost`.
    pub fn connect(
        &self,
        address: SocketAddr,
        identity: Option<&Identity>,
    ) -> std::io::Result<TlsStream> {
        let builder = ClientConfig::builder().with_root_certificates(self.roots());
        let config = match identity {
            Some(it) => builder.with_client_auth_cert(it.chain(), it.der()).or_panic("use a key"),
            None => builder.with_no_client_auth(),
        };
        let name = "localhost".try_into().or_panic("name the server");
        let session = ClientConnection::new(Arc::new(config), name).or_panic("begin a session");
        let mut stream = StreamOwned::new(session, connect(address));
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    /// For a server that takes only clients with a certificate from this authority.
    pub fn server_config(&self, identity: &Identity) -> Arc<ServerConfig> {
        let verifier = WebPkiClientVerifier::builder(self.roots()).build().or_panic("trust");
        let builder = ServerConfig::builder().with_client_cert_verifier(verifier);
        Arc::new(builder.with_single_cert(identity.chain(), identity.der()).or_panic("use a key"))
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).or_panic("trust the authority");
        Arc::new(roots)
    }
}

impl Identity {
    fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![CertificateDer::from_pem_slice(self.cert.as_bytes()).or_panic("read a certificate")]
    }

    fn der(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).or_panic("read a key")
    }
}
