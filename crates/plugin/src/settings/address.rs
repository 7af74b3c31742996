use std::net::SocketAddr;
use std::str::FromStr;

use super::HELP;

/// An address to listen on. It always names its host, and needs no name lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenAddress(pub SocketAddr);

crate::text_setting!(ListenAddress, "listen-address");

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numeric = text.trim().to_ascii_lowercase().replace("localhost:", "127.0.0.1:");
        match numeric.parse::<SocketAddr>() {
            Ok(address) if address.port() != 0 => Ok(Self(address)),
            _ => Err(format!(
                "expected an IP address and a port from 1 to 65535{HELP}\
                 write `127.0.0.1:5555` for this machine alone, or `0.0.0.0:5555` for all interfaces"
            )),
        }
    }
}
