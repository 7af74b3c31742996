use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};

use flowctl_event::{Batch, Column};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::{Header, KeepExisting};

/// Sets a header to this machine's name or address.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// The header to set.
    #[serde(default = "default_header")]
    header: Header,
    /// `name` is what `hostname` prints. `address` is the IP address of the first network
    /// interface that is up, IPv4 if there is one. Either is looked up once, at the first event.
    #[serde(default)]
    value: HostValue,
    /// Leaves the header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
    #[serde(skip)]
    found: OnceLock<Column>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum HostValue {
    #[default]
    Name,
    Address,
}

fn default_header() -> Header {
    Header("host".into())
}

impl Plugin for Host {
    const TYPE: &'static str = "host";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        Ok(Arc::new(self))
    }
}

impl Interceptor for Host {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let value = self.found.get_or_init(|| match self.value {
            HostValue::Name => {
                Column::constant(rustix::system::uname().nodename().to_bytes().to_vec())
            }
            HostValue::Address => Column::constant(own_address().to_string()),
        });
        self.keep_existing.set_all(input, [(&self.header, value.clone())]).into()
    }
}

fn own_address() -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
        .min_by_key(|interface| (!interface.is_oper_up(), interface.ip().is_ipv6()))
        .map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip())
}
