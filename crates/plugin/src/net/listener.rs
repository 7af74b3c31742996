use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use flowctl_event::HeaderName;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ServerTls, TlsAcceptance};
use crate::settings::HELP;
use crate::{BuildContext, Claim, DatagramProtocol, Input, Protocol, SettingError};

/// Declares the settings of a listening source: its own fields, and those that all listeners have.
///
/// The struct gets a method `listener`, which builds the [`Input`] for a [`Service`], and
/// `listen_tcp`, which does so for a [`Protocol`].
#[macro_export]
macro_rules! listener_settings {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(::serde::Deserialize, ::schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
            /// The IP address and port to listen on, such as `127.0.0.1:5555`.
            listen: $crate::settings::ListenAddress,
            $($fields)*
            /// Takes only TLS connections.
            tls: Option<$crate::net::ServerTls>,
            /// The addresses and ranges that may send, such as `10.0.0.0/8`. Left out, all may.
            #[schemars(length(min = 1))]
            allow: Option<Vec<$crate::net::AddressRange>>,
            /// While this many connections are open, further ones are closed at once. Left out,
            /// 16384.
            #[schemars(range(min = 1))]
            max_connections: Option<u32>,
            /// A header that gets the sender's IP address.
            #[schemars(length(min = 1))]
            client_ip_header: Option<String>,
        }

        #[allow(dead_code, reason = "a source needs only one of the two")]
        impl $name {
            fn listener(
                &self,
                context: &mut $crate::BuildContext,
                service: $crate::net::Service,
            ) -> Result<$crate::Input, $crate::SettingError> {
                let transport = service.transport();
                let (tls, allow) = (self.tls.as_ref(), self.allow.as_deref());
                let gate =
                    $crate::net::Gate::new(transport, tls, allow, self.max_connections, context)?;
                let client_ip_header = self.client_ip_header.as_deref().map(Into::into);
                let address = self.listen.0;
                Ok($crate::net::Listener { address, gate, client_ip_header, service }.claim(context))
            }

            fn listen_tcp(
                &self,
                context: &mut $crate::BuildContext,
                protocol: impl $crate::Protocol,
            ) -> Result<$crate::Input, $crate::SettingError> {
                self.listener(context, $crate::net::Service::Tcp(::std::sync::Arc::new(protocol)))
            }
        }
    };
}

const MAX_CONNECTIONS: u32 = 16384;

/// A socket that the runtime owns, so that it and its connections outlive any edit.
pub struct Listener {
    pub address: SocketAddr,
    pub gate: Gate,
    pub client_ip_header: Option<HeaderName>,
    pub service: Service,
}

impl Listener {
    /// Claims the address, as the setting `listen`.
    pub fn claim(self, context: &mut BuildContext) -> Input {
        context.claim("listen", Claim::Listen(self.service.transport(), self.address));
        Input::Listener(Arc::new(self))
    }
}

/// How what arrives becomes events.
pub enum Service {
    Tcp(Arc<dyn Protocol>),
    Udp(Arc<dyn DatagramProtocol>),
}

impl Service {
    pub fn transport(&self) -> Transport {
        match self {
            Self::Tcp(_) => Transport::Tcp,
            Self::Udp(_) => Transport::Udp,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}

/// Who may send to a listener.
pub struct Gate {
    pub tls: Option<TlsAcceptance>,
    pub max_connections: usize,
    allow: Option<Vec<AddressRange>>,
}

impl Gate {
    pub fn new(
        transport: Transport,
        tls: Option<&ServerTls>,
        allow: Option<&[AddressRange]>,
        max_connections: Option<u32>,
        context: &mut BuildContext,
    ) -> Result<Self, SettingError> {
        let tcp_only = [("tls", tls.is_some()), ("max_connections", max_connections.is_some())];
        transport.refuse_over_udp(&tcp_only)?;
        Ok(Self {
            tls: tls.map(|tls| tls.load(context)).transpose()?,
            max_connections: max_connections.unwrap_or(MAX_CONNECTIONS) as usize,
            allow: allow.map(<[_]>::to_vec),
        })
    }

    /// Whether it may refuse a connection for who or what it is.
    pub fn is_selective(&self) -> bool {
        self.allow.is_some() || self.tls.is_some()
    }

    /// `sender` is canonical: an IPv4 address is not mapped into IPv6.
    pub fn allows(&self, sender: IpAddr) -> bool {
        self.allow.as_ref().is_none_or(|ranges| ranges.iter().any(|it| it.0.contains(&sender)))
    }
}

impl Transport {
    /// Fails if this is UDP and one of `settings` is marked as given.
    pub fn refuse_over_udp(self, settings: &[(&str, bool)]) -> Result<(), SettingError> {
        match settings.iter().find(|(_, given)| *given && self == Self::Udp) {
            Some((key, _)) => Err(SettingError::new(key, format_args!("`{key}` needs TCP"))
                .help("remove it, or write `protocol: tcp`")),
            None => Ok(()),
        }
    }
}

/// An IP address, or a range of them in CIDR notation.
#[derive(Clone, Copy, Debug)]
pub struct AddressRange(IpNet);

crate::text_setting!(AddressRange, "address-range");

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let single = text.parse::<IpAddr>().map(|address| address.to_canonical().into());
        single.or_else(|_| text.parse()).map(Self).map_err(|_| {
            format!(
                "expected an IP address or a range of them{HELP}\
                 write it like `192.0.2.7`, `10.0.0.0/8` or `'fd00::/8'`; names are not looked up"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_addresses_and_ranges_are_allowed() {
        let allow = ["10.1.0.0/16", "192.0.2.7", "fd00::/8"].map(|text| text.parse().unwrap());
        let context = &mut BuildContext::new("/");
        let gate = Gate::new(Transport::Tcp, None, Some(&allow), None, context).unwrap();
        let allows = |text: &str| gate.allows(text.parse().unwrap());
        assert_eq!(["10.1.255.1", "192.0.2.7", "fd12::1"].map(allows), [true; 3]);
        assert_eq!(["10.2.0.1", "192.0.2.8", "::1"].map(allows), [false; 3]);
        for text in ["localhost", "10.0.0.0/33", "10.*", ""] {
            assert!(text.parse::<AddressRange>().is_err(), "{text}");
        }
    }
}
