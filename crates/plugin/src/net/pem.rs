//! Certificates and keys from PEM files.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::provider;
use crate::{BuildContext, SettingError};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// The certificate chain at `tls.cert` and its key at `tls.key`.
pub fn identity(
    cert: &str,
    key: &str,
    context: &mut BuildContext,
) -> Result<Arc<SingleCertAndKey>, SettingError> {
    // Both are read before either can fail, so that both are watched.
    let (chain, key) = (certificates("tls.cert", cert, context), private_key(key, context));
    let certified = CertifiedKey::from_der(chain?, key?, &provider());
    certified.map(|certified| Arc::new(certified.into())).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            SettingError::new("tls.key", "the key does not match the certificate")
                .help("the file at `cert` must begin with the certificate of this key")
        }
        rustls::Error::InvalidCertificate(_) => unusable("tls.cert", error),
        _ => SettingError::new("tls.key", format_args!("the key cannot be used: {error}")),
    })
}

/// The authorities in the file at the setting `key`.
pub fn authorities(
    key: &str,
    path: &str,
    context: &mut BuildContext,
) -> Result<Arc<RootCertStore>, SettingError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(key, path, context)? {
        roots.add(certificate).map_err(|error| unusable(key, error))?;
    }
    Ok(Arc::new(roots))
}

fn unusable(key: &str, error: rustls::Error) -> SettingError {
    SettingError::new(key, format_args!("a certificate in the file cannot be used: {error}"))
}

fn certificates(
    key: &str,
    path: &str,
    context: &mut BuildContext,
) -> Result<Vec<CertificateDer<'static>>, SettingError> {
    // Some tools keep the key in the certificate's file.
    let holds_a_key = |content: &[u8]| String::from_utf8_lossy(content).contains("PRIVATE KEY");
    let content = context.read_file_as(key, path.as_ref(), holds_a_key)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text(&content)).collect();
    // The parser's own message may quote the file.
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        SettingError::new(key, "the file holds no certificate in PEM format, or a damaged one")
            .help("convert a Java or PKCS#12 key store with `keytool` and `openssl pkcs12`")
    })
}

fn private_key(
    path: &str,
    context: &mut BuildContext,
) -> Result<PrivateKeyDer<'static>, SettingError> {
    let content = context.read_secret_file("tls.key", path)?;
    PrivateKeyDer::from_pem_slice(text(&content)).map_err(|_| {
        SettingError::new("tls.key", "the file holds no unencrypted private key in PEM format")
            .help("`openssl pkey -in encrypted.pem -out key.pem` removes a passphrase")
    })
}

fn text(content: &[u8]) -> &[u8] {
    content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content)
}
