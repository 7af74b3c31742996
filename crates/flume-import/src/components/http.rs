//! The `http` source and sink.

use super::Role::{Sink, Source};
use super::{Kind, network};
use crate::part::Part;
use crate::report::Topic;
use crate::yaml::{Map, Node};

pub const KINDS: &[Kind] = &[
    (Source, &["http", "source.http.HTTPSource"], source),
    (Sink, &["http", "sink.http.HttpSink"], sink),
];

fn source(part: &mut Part) {
    part.becomes("http");
    network::listen(part, "bind");
    let handler = part.word("handler");
    match handler.as_deref().map(crate::part::short_name).as_deref() {
        None | Some("source.http.jsonhandler") => {
            part.differs("a request must be strict JSON, and one that names no charset is UTF-8");
        }
        Some("source.http.blobhandler" | "sink.solr.morphline.blobhandler") => {
            part.set("format", "raw");
            part.differs("a request's parameters do not become headers");
            let limit = part.number("handler.maxBlobLength");
            part.set_if("max_request_size", limit.map(Node::size));
        }
        Some(_) => {
            let class = handler.unwrap_or_default();
            let usual = "`format: json_lines` or `raw`, with interceptors, usually replaces it";
            part.refuse("handler", &format!("is the class `{class}`; {usual}"));
        }
    }
    let switch = part.either(&["ssl", "enableSSL"]);
    network::server_tls(part, switch);
    let jetty = ["QueuedThreadPool.*", "HttpConfiguration.*", "ServerConnector.*"];
    part.unneeded(&jetty, "this tunes Jetty");
}

fn sink(part: &mut Part) {
    part.becomes("http");
    part.require(&["endpoint"]);
    let url = part.value("endpoint").map(|url| part.hide_secrets("endpoint", url));
    part.set_if("url", url);
    let mut headers = Map::default();
    for (key, name) in [("contentTypeHeader", "Content-Type"), ("acceptHeader", "Accept")] {
        headers.set(name, part.value(key).unwrap_or_else(|| "text/plain".into()));
    }
    part.set("headers", headers);
    part.set("batch_size", 1);
    let timeout = part.millis("requestTimeout", 5000);
    part.set("timeout", timeout);
    part.dismiss(Topic::Differs, &["connectTimeout"], "connecting may take 10s");
    let by_status = "the status decides whether an event is done, sent again or a dead letter";
    let rules = ["defaultBackoff", "defaultRollback", "backoff.*", "rollback.*"];
    part.dismiss(Topic::Differs, &rules, by_status);
    part.unneeded(&["defaultIncrementMetrics", "incrementMetrics.*"], "every event is counted");
    part.loses("an empty body is dropped, as is an event whose status is not rolled back");
}
