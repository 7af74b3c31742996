use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flowctl_plugin::net::HostPort;
use flowctl_plugin::settings::HELP;
use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;

/// An `http` or `https` URL. Any part of one may be a secret, so it cannot be printed.
pub struct Url {
    pub is_https: bool,
    pub address: HostPort,
    /// The `Host` header.
    pub host: HeaderValue,
    /// With the query.
    pub path: String,
    /// The `Authorization` header that the user part stands for.
    pub authorization: Option<HeaderValue>,
}

flowctl_plugin::text_setting!(Url, "http-url");

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text.trim()).ok_or_else(|| {
            format!(
                "expected an http or https URL{HELP}write it like \
                 `https://logs.example.com:8443/ingest`, with spaces and a password's punctuation \
                 percent-encoded"
            )
        })
    }
}

fn parse(text: &str) -> Option<Url> {
    let uri: Uri = text.parse().ok()?;
    let (is_https, usual_port) = match uri.scheme_str()? {
        "http" => (false, 80),
        "https" => (true, 443),
        _ => return None,
    };
    let authority = uri.authority()?.as_str();
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let has_port = host != uri.host()?;
    let address = if has_port { host.parse() } else { format!("{host}:{usual_port}").parse() };
    let authorization = match user {
        "" => None,
        _ => {
            let pair = if user.contains(':') { user } else { &format!("{user}:") };
            let encoded = BASE64_STANDARD.encode(percent_decode_str(pair).collect::<Vec<_>>());
            Some(format!("Basic {encoded}").try_into().ok()?)
        }
    };
    let path = uri.query().map_or(uri.path().into(), |query| format!("{}?{query}", uri.path()));
    Some(Url { is_https, address: address.ok()?, host: host.try_into().ok()?, path, authorization })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_an_address_a_path_and_credentials() {
        let url = parse("HTTPS://a:p%40ss@[::1]?q=1").unwrap();
        assert_eq!((url.is_https, &*url.address.to_string()), (true, "[::1]:443"));
        assert_eq!((url.host.to_str().unwrap(), &*url.path), ("[::1]", "/?q=1"));
        assert_eq!(url.authorization.unwrap(), "Basic YTpwQHNz");
        assert_eq!(parse("http://box:81/in").unwrap().address.to_string(), "box:81");
        for text in ["box:80", "ftp://box", "http://", "http://box:99999", "http://box/a b"] {
            assert!(parse(text).is_none(), "{text}");
        }
    }
}
