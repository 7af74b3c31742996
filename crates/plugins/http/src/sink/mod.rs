//! The http sink.

mod body;
mod client;
mod delivery;
mod url;

use std::collections::BTreeMap;
use std::sync::Arc;

use flowctl_codec::Compression;
use flowctl_plugin::net::{ClientTls, Endpoint};
use flowctl_plugin::settings::{Duration, Size};
use flowctl_plugin::{BuildContext, Output, Plugin, SettingError};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use self::body::{Format, Packing};
use self::client::Target;
use self::delivery::{Destination, Poster};
use self::url::Url;

/// Posts events in batches. One that the server refuses with 400, 413 or 422 becomes a dead
/// letter. After any other failure the events are kept and sent again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSink {
    /// Where to post. A `user:password@` in it is sent as basic authentication.
    url: Url,
    /// How a request's body holds its events.
    #[serde(default)]
    format: Format,
    /// HTTP headers for every request, such as `Authorization` or another `Content-Type`.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The most events in one request. With 1, a `text` body has no newline added.
    #[schemars(range(min = 1))]
    batch_size: Option<usize>,
    /// The most bytes in one request, before compression. A larger event is sent alone.
    #[serde(default = "max_request_size")]
    max_request_size: Size,
    /// The `Content-Encoding` of each request.
    #[serde(default)]
    compression: Compression,
    /// How long the server may take to answer a request.
    #[serde(default = "timeout")]
    timeout: Duration,
    /// For an `https` URL. Left out, the server needs a certificate that the system trusts.
    tls: Option<ClientTls>,
}

/// What nginx takes by default.
fn max_request_size() -> Size {
    Size::mib(1)
}

fn timeout() -> Duration {
    Duration::secs(30)
}

impl Plugin for HttpSink {
    const TYPE: &'static str = "http";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        if self.timeout.0.is_zero() {
            return Err(SettingError::new("timeout", "the timeout must be longer than zero"));
        } else if self.tls.is_some() && !self.url.is_https {
            let error = SettingError::new("tls", "`tls` has no effect on an `http` URL");
            return Err(error.help("write `https://` in `url`"));
        }
        let headers = self.all_headers()?;
        let secrets = self.secrets();
        let tls = self.url.is_https.then(|| self.tls.unwrap_or_default());
        let endpoint = Endpoint::new(self.url.address, tls, context)?.shown_as("the server");
        let target =
            Target { endpoint, path: self.url.path, headers, secrets, timeout: self.timeout };
        let packing = Packing {
            format: self.format,
            compression: self.compression,
            max_events: self.batch_size.unwrap_or(usize::MAX).max(1),
            max_bytes: self.max_request_size.0 as usize,
        };
        let destination = Arc::new(Destination::new(target, packing));
        Ok(Output::plain(move |reporter| Poster::new(destination.clone(), reporter)))
    }
}

impl HttpSink {
    fn all_headers(&self) -> Result<HeaderMap, SettingError> {
        let encoding = match self.compression {
            Compression::None => None,
            Compression::Gzip => Some("gzip"),
            Compression::Zstd => Some("zstd"),
        };
        let defaults = [
            (header::HOST, Some(self.url.host.clone())),
            (header::USER_AGENT, Some(HeaderValue::from_static("flowctl"))),
            (header::CONTENT_TYPE, Some(HeaderValue::from_static(self.format.media_type()))),
            (header::CONTENT_ENCODING, encoding.map(HeaderValue::from_static)),
            (header::AUTHORIZATION, self.url.authorization.clone()),
        ];
        let mut all: HeaderMap =
            defaults.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        for (written, value) in &self.headers {
            let refuse = |message: &str| SettingError {
                key: vec!["headers".into(), written.clone()],
                message: message.into(),
                help: None,
            };
            let name = HeaderName::try_from(written)
                .map_err(|_| refuse("this cannot be the name of an HTTP header"))?;
            let framing =
                [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONTENT_ENCODING];
            if framing.contains(&name) {
                return Err(refuse("the sink sets this header itself"));
            }
            let value = HeaderValue::try_from(value.trim()).map_err(|_| {
                refuse("a header's value must be one line without control characters")
            })?;
            all.insert(name, value);
        }
        Ok(all)
    }

    /// The parts of a request that may be credentials, in case the server echoes them.
    fn secrets(&self) -> Vec<String> {
        const SHORTEST: usize = 6;
        let own =
            self.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
        let basic = self.url.authorization.iter().filter_map(|value| value.to_str().ok());
        let words = own.map(|(_, value)| &**value).chain(basic).flat_map(str::split_whitespace);
        let in_url = self.url.path.split(['/', '?', '&', '=']);
        let long = words.chain(in_url).filter(|word| word.len() >= SHORTEST);
        long.map(str::to_owned).collect()
    }
}
