//! The `avro` source and sink.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::Role::{Sink, Source};
use super::{Kind, network};
use crate::part::Part;
use crate::report::Topic;

pub const KINDS: &[Kind] =
    &[(Source, &["avro", "source.AvroSource"], source), (Sink, &["avro", "sink.AvroSink"], sink)];

fn source(part: &mut Part) {
    part.becomes("avro");
    part.require(&["bind"]);
    network::listen(part, "bind");
    compression(part);
    network::server_tls(part, "ssl");
    part.unneeded(&["threads"], "connections share the runner's threads");
    if !part.flag("ipFilter", false) {
        return part.dismiss(Topic::Ignored, &["ipFilterRules"], "`ipFilter` is off");
    }
    match part.word("ipFilterRules").as_deref().and_then(allow_list) {
        Some(allow) => part.set("allow", allow),
        None => part.refuse(
            "ipFilterRules",
            "is not a list of allowed addresses that ends in `deny:ip:*`; write them under `allow`",
        ),
    }
}

fn sink(part: &mut Part) {
    part.becomes("avro");
    part.require(&["hostname"]);
    let (host, port) = (part.value("hostname"), network::port(part));
    part.set_if("address", host.zip(port).map(|(host, port)| network::address(host, port)));
    compression(part);
    let timeout = part.number("request-timeout").filter(|millis| *millis >= 1000);
    part.set("timeout", Duration::from_millis(timeout.unwrap_or(20_000)));
    network::client_tls(part);
    let batch_size = part.number("batch-size").filter(|events| *events > 0);
    part.set_if("batch_size", batch_size);
    part.dismiss(Topic::Ignored, &["batchSize"], "Flume reads `batch-size`");
    part.unneeded(&["maxIoWorkers"], "connections share the runner's threads");
    part.dismiss(Topic::Differs, &["connect-timeout"], "connecting may take 10s");
    part.dismiss(Topic::Differs, &["compression-level"], "the level is fixed");
    let kept = "a connection is kept until it fails; a `load_balance` group spreads the load";
    part.dismiss(Topic::Differs, &["reset-connection-interval"], kept);
}

fn compression(part: &mut Part) {
    match part.choice("compression-type", "none").as_str() {
        "none" => {}
        "deflate" => part.set("compression", "deflate"),
        _ => part.refuse("compression-type", "is neither `none` nor `deflate`"),
    }
}

/// Flume allows a sender that no rule matches, so only rules that end by denying all are a list.
fn allow_list(rules: &str) -> Option<Vec<String>> {
    let rules: Vec<_> = rules.split(',').map(str::trim).collect();
    let (last, allowed) = rules.split_last()?;
    let range = |rule: &&str| match *rule {
        "allow:name:localhost" => Some("127.0.0.1".to_owned()),
        _ => address_range(rule.strip_prefix("allow:ip:")?),
    };
    let is_list = ["deny:ip:*", "deny:name:*"].contains(last) && !allowed.is_empty();
    allowed.iter().map(range).collect::<Option<_>>().filter(|_| is_list)
}

/// `10.1.*` as `10.1.0.0/16`.
fn address_range(pattern: &str) -> Option<String> {
    if pattern.parse::<IpAddr>().is_ok() {
        return Some(pattern.to_owned());
    }
    let fixed = pattern.strip_suffix(".*")?.trim_end_matches(".*");
    let octets = fixed.split('.').count();
    let first = format!("{fixed}{}", ".0".repeat(4_usize.checked_sub(octets)?));
    Some(format!("{}/{}", first.parse::<Ipv4Addr>().ok()?, octets * 8))
}
