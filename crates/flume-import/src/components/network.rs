//! Addresses and TLS, for every component that listens or connects.

use std::net::{IpAddr, Ipv6Addr};

use crate::part::Part;
use crate::report::Topic;
use crate::text::Text;
use crate::yaml::Map;

/// The address in `key`, to listen on. Left out, it is every interface.
pub fn local_host(part: &mut Part, key: &str) -> Text {
    let host = part.value(key).unwrap_or_else(|| "0.0.0.0".into());
    match host.literal() {
        Some(name) if name.eq_ignore_ascii_case("localhost") => "127.0.0.1".into(),
        Some("0") => "0.0.0.0".into(),
        Some(name) if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err() => {
            part.variable("ip", &format!("the IP address of `{name}`: a listener looks up no name"))
        }
        _ => host,
    }
}

pub fn address(host: Text, port: Text) -> Text {
    let is_ipv6 = host.literal().is_some_and(|host| host.parse::<Ipv6Addr>().is_ok());
    let host = if is_ipv6 { Text::from("[").join(host).and("]") } else { host };
    host.and(":").join(port)
}

pub fn port(part: &mut Part) -> Option<Text> {
    part.require(&["port"]);
    let port = part.value("port")?;
    if port.literal().is_some_and(|port| !is_port(port)) {
        part.refuse("port", "is not a number from 1 to 65535");
        return None;
    }
    Some(port)
}

pub fn is_port(text: &str) -> bool {
    text.parse::<u16>().is_ok_and(|port| port != 0)
}

pub fn listen(part: &mut Part, host_key: &str) {
    let (host, port) = (local_host(part, host_key), port(part));
    part.set_if("listen", port.map(|port| address(host, port)));
}

const PROTOCOLS: [&str; 5] = [
    "exclude-protocols",
    "excludeProtocols",
    "include-protocols",
    "exclude-cipher-suites",
    "include-cipher-suites",
];

/// Reads the switch, and takes the keys of Java's stores.
fn uses_tls(part: &mut Part, switch: &str, store: &[&str]) -> bool {
    let is_on = part.flag(switch, false);
    if is_on {
        part.unneeded(store, "keys and certificates are read from PEM files");
        part.dismiss(Topic::Differs, &PROTOCOLS, "TLS is 1.2 or 1.3, with modern ciphers only");
    } else {
        part.dismiss(Topic::Ignored, &[store, &PROTOCOLS].concat(), "TLS is off");
    }
    is_on
}

pub fn server_tls(part: &mut Part, switch: &str) {
    if uses_tls(
        part,
        switch,
        &["keystore", "keystore-password", "keystorePassword", "keystore-type"],
    ) {
        let cert = part.variable("tls cert", "a PEM file of the keystore's certificates");
        let key = part.variable("tls key", "a PEM file of the keystore's private key");
        part.set("tls", Map::default().with("cert", cert).with("key", key));
    }
}

pub fn client_tls(part: &mut Part) {
    let has_store = part.settings.has("truststore");
    let trusts_all = part.flag("trust-all-certs", false);
    if !uses_tls(part, "ssl", &["truststore", "truststore-password", "truststore-type"]) {
        return;
    }
    let mut tls = Map::default();
    if trusts_all {
        tls.set("verify", false);
    } else {
        part.differs("the server's certificate must have its host name, or `tls.server_name`");
        if has_store {
            tls.set("ca", part.variable("tls ca", "a PEM file of the truststore's certificates"));
        }
    }
    part.set("tls", tls);
}
