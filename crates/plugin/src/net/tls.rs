use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{pem, provider};
use crate::{BuildContext, Result, SettingError, unblock};

/// A listener's TLS settings. The files are watched, and a change applies to new connections.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// A PEM file with this server's certificate, followed by any intermediate ones.
    cert: String,
    /// A PEM file with the certificate's private key, unencrypted.
    key: String,
    /// A PEM file of authorities. With it, each sender must show a certificate that one of them
    /// signed.
    client_ca: Option<String>,
}

/// [`ServerTls`] with its files read.
pub struct TlsAcceptance {
    pub config: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ServerTls {
    pub(super) fn load(&self, context: &mut BuildContext) -> Result<TlsAcceptance, SettingError> {
        let provider = Arc::new(provider());
        let identity = pem::identity(&self.cert, &self.key, context)?;
        let verifier = match &self.client_ca {
            Some(path) => {
                let roots = pem::authorities("tls.client_ca", path, context)?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
                verifier.build().map_err(|error| SettingError::new("tls.client_ca", error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| SettingError::new("tls", error))?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(identity);
        // A sender that only writes would close with the tickets unread. That resets the
        // connection, and loses the last of what it sent.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(TlsAcceptance { config: Arc::new(config), verifier })
    }
}

impl TlsAcceptance {
    /// Whether a sender that showed `chain` in an earlier handshake would be accepted now.
    pub fn accepts(&self, chain: &[CertificateDer]) -> bool {
        !self.verifier.client_auth_mandatory()
            || chain.split_first().is_some_and(|(own, others)| {
                self.verifier.verify_client_cert(own, others, UnixTime::now()).is_ok()
            })
    }
}

/// A client's TLS settings. The files are watched.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// A PEM file of the authorities that may sign the server's certificate. Left out, those that
    /// the system trusts.
    ca: Option<String>,
    /// A PEM file with a certificate to show to the server, followed by any intermediate ones.
    cert: Option<String>,
    /// A PEM file with the private key of `cert`, unencrypted.
    key: Option<String>,
    /// The name that the server's certificate must have. Left out, the host that is connected to.
    server_name: Option<String>,
    /// With `false`, any certificate is accepted, so anyone on the way can pose as the server.
    verify: bool,
}

impl Default for ClientTls {
    fn default() -> Self {
        Self { ca: None, cert: None, key: None, server_name: None, verify: true }
    }
}

/// [`ClientTls`] with its files read.
pub(super) struct TlsDialer {
    trust: Trust,
    identity: Option<Arc<SingleCertAndKey>>,
    server_name: ServerName<'static>,
}

enum Trust {
    System,
    Only(Arc<RootCertStore>),
    Anyone,
}

impl ClientTls {
    pub(super) fn load(
        self,
        host: &str,
        context: &mut BuildContext,
    ) -> Result<TlsDialer, SettingError> {
        let trust = match (&self.ca, self.verify) {
            (None, true) => Trust::System,
            (Some(path), true) => Trust::Only(pem::authorities("tls.ca", path, context)?),
            (None, false) => Trust::Anyone,
            (Some(_), false) => {
                let error = SettingError::new("tls.verify", "`ca` has no effect without `verify`");
                return Err(error.help("remove one of the two"));
            }
        };
        let identity = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some(pem::identity(cert, key, context)?),
            (None, None) => None,
            (Some(_), None) => return Err(SettingError::new("tls.cert", "`cert` needs a `key`")),
            (None, Some(_)) => return Err(SettingError::new("tls.key", "`key` needs a `cert`")),
        };
        let key = if self.server_name.is_some() { "tls.server_name" } else { "tls" };
        let server_name = ServerName::try_from(self.server_name.unwrap_or_else(|| host.to_owned()))
            .map_err(|_| SettingError::new(key, "no certificate can have this server's name"))?;
        Ok(TlsDialer { trust, identity, server_name })
    }
}

impl TlsDialer {
    pub async fn handshake(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        let provider = Arc::new(provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match &self.trust {
            Trust::System => builder.with_root_certificates(system_roots().await?),
            Trust::Only(roots) => builder.with_root_certificates(roots.clone()),
            Trust::Anyone => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Anyone(algorithms)))
            }
        };
        let config = match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity.clone()),
            None => builder.with_no_client_auth(),
        };
        let connecting =
            TlsConnector::from(Arc::new(config)).connect(self.server_name.clone(), stream);
        connecting.await.map_err(|error| format!("the TLS handshake failed: {error}").into())
    }
}

/// Read at the first connection that needs them, and shared by all sinks.
async fn system_roots() -> Result<Arc<RootCertStore>> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let load = || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        match roots.is_empty() {
            true => Err("the system trusts no authority: install ca-certificates, or set `tls.ca`"),
            false => Ok(Arc::new(roots)),
        }
    };
    Ok(ROOTS.get_or_try_init(|| unblock(load)).await?.clone())
}

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
