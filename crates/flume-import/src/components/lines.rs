//! The netcat and syslog sources.

use super::Role::Source;
use super::{BATCHES, Kind, encoding, line_limit, network, only_utf8};
use crate::part::{Fork, Part};
use crate::report::Topic;
use crate::yaml::Map;

pub const KINDS: &[Kind] = &[
    (Source, &["netcat", "source.NetcatSource"], netcat),
    (Source, &["netcatudp", "source.NetcatUdpSource"], netcat_udp),
    (Source, &["syslogtcp", "source.SyslogTcpSource"], syslog_tcp),
    (Source, &["syslogudp", "source.SyslogUDPSource"], syslog_udp),
    (Source, &["multiport_syslogtcp", "source.MultiportSyslogTCPSource"], syslog_multiport),
];

const DROPS_WHEN_FULL: &str = "a line that finds the channel full is dropped";

fn netcat(part: &mut Part) {
    part.becomes("netcat");
    part.require(&["bind"]);
    network::listen(part, "bind");
    part.copy_flag(("ack-every-event", true), ("ack", false));
    encoding(part, "encoding");
    line_limit(part, "max-line-length");
    part.differs("a CR before the LF is removed, and a last line without an LF is delivered");
    part.loses(format!("{DROPS_WHEN_FULL}, as is one that is too long or has no LF"));
}

fn netcat_udp(part: &mut Part) {
    part.becomes("netcat");
    network::listen(part, "bind");
    part.set("protocol", "udp");
    if let Some(header) = part.text("remoteAddress") {
        part.set("client_ip_header", header);
        part.differs("the sender's header is its IP address alone, not `/address:port`");
    }
    part.dismiss(Topic::Ignored, &["remoteAddressHeader"], "Flume reads `remoteAddress`");
    part.differs("each line of a datagram is an event");
    part.loses(format!("{DROPS_WHEN_FULL}, as is all that follows a datagram's first LF"));
}

fn syslog_tcp(part: &mut Part) {
    part.becomes("syslog");
    network::listen(part, "host");
    syslog(part);
    network::server_tls(part, "ssl");
}

fn syslog_udp(part: &mut Part) {
    part.becomes("syslog");
    network::listen(part, "host");
    part.set("protocol", "udp");
    syslog(part);
}

fn syslog_multiport(part: &mut Part) {
    part.becomes("syslog");
    part.require(&["ports"]);
    let host = network::local_host(part, "host");
    let header = part.verbatim("portHeader");
    for port in part.words("ports") {
        if !network::is_port(&port) {
            part.refuse("ports", "is not a list of numbers from 1 to 65535");
            continue;
        }
        let listen = network::address(host.clone(), port.as_str().into());
        let headers = header.iter().fold(Map::default(), |map, it| map.with(it, port.as_str()));
        let settings = Map::default().with("listen", listen);
        part.extras.forks.push(Fork { suffix: port, settings, headers });
    }
    syslog(part);
    network::server_tls(part, "ssl");
    for key in part.settings.keys_under("charset.") {
        only_utf8(part, &key);
    }
    part.unneeded(&["batchSize", "readBufferBytes", "readBufferSize", "numProcessors"], BATCHES);
    part.differs("each port is a source; the headers `Priority` and `Version` are in lower case");
}

fn syslog(part: &mut Part) {
    let kept = part.choice("keepFields", "none");
    let keeps = |field| kept.split_whitespace().any(|it| it == field);
    let keeps_all = keeps("all")
        || keeps("true")
        || ["priority", "version", "timestamp", "hostname"].into_iter().all(keeps);
    if !keeps_all && !keeps("none") && !keeps("false") {
        part.refuse("keepFields", "keeps some fields, and `keep_fields` keeps all or none");
    }
    part.set("keep_fields", keeps_all);
    part.set("time_zone", "local");
    part.copy("clientIPHeader", "client_ip_header");
    line_limit(part, "eventSize");
    let no_names = "no name is looked up; `client_ip_header` gives the address";
    part.dismiss(Topic::Gap, &["clientHostnameHeader"], no_names);
    let extractors = "use the `regex_extractor` and `parse_time` interceptors";
    part.dismiss(Topic::Gap, &["format.*"], extractors);
    part.loses(DROPS_WHEN_FULL);
}
