//! Real programs as senders.

use std::process::Command;

use flowctl_codec::Compression;
use flowctl_testkit::{
    Audit, Authority, Finished, assert_exactly_once, numbered_line, numbered_lines,
};

use crate::{OUTPUT, Site};

/// Checks that each event was parsed and ends with its numbered line.
fn assert_parsed(site: &Site, count: u64) {
    let mut lines = String::new();
    for event in site.events() {
        let (headers, body) = (&event["headers"], event["body"].as_str().unwrap());
        assert_eq!(
            [&headers["Facility"], &headers["Severity"], &headers["app_name"]],
            ["19", "3", "shop"]
        );
        assert!(headers["host"].is_string() && headers["timestamp"].is_string(), "{event}");
        lines += &format!("{}\n", &body[body.rfind("line ").unwrap()..]);
    }
    Audit::of(lines.as_bytes(), 0..count).in_any_order().assert_exactly_once();
}

#[test]
#[ignore = "needs logger"]
fn logger_sends_both_formats_in_every_framing() {
    for (protocol, framings) in
        [("tcp", &["--tcp", "--tcp --octet-count"][..]), ("udp", &["--udp"])]
    {
        let site = Site::with_headers();
        let runner = site.start(&format!("type: syslog, protocol: {protocol}"));
        let mut count = 0;
        for framing in framings {
            for format in ["--rfc3164", "--rfc5424"] {
                let port = site.address.port();
                let options =
                    format!("-n 127.0.0.1 -P {port} -t shop -p local3.err -i {format} {framing}");
                let mut logger = Command::new("logger");
                Finished::of(logger.args(options.split(' ')).arg(numbered_line(count)))
                    .assert_success();
                count += 1;
            }
        }
        runner.wait_for_lines(OUTPUT, count);
        runner.finish();
        assert_parsed(&site, count);
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_forwards_with_each_of_its_templates() {
    for (protocol, framing, template) in [
        ("tcp", "traditional", "RSYSLOG_TraditionalForwardFormat"),
        ("tcp", "octet-counted", "RSYSLOG_SyslogProtocol23Format"),
        ("udp", "traditional", "RSYSLOG_ForwardFormat"),
    ] {
        let site = Site::with_headers();
        let runner = site.start(&format!("type: syslog, protocol: {protocol}"));
        site.sandbox.write("in/app.log", numbered_lines(0..200));
        let (root, port) = (site.sandbox.root().display(), site.address.port());
        let settings = format!(
            r#"global(workDirectory="{root}/in")
               module(load="imfile")
               ruleset(name="out") {{
                 action(type="omfwd" target="127.0.0.1" port="{port}" protocol="{protocol}"
                        TCP_Framing="{framing}" template="{template}")
               }}
               input(type="imfile" file="{root}/in/app.log" ruleset="out" tag="shop:"
                     facility="local3" severity="error")
            "#
        );
        let settings = site.sandbox.write("rsyslog.conf", settings);
        let mut rsyslog = Command::new("/usr/sbin/rsyslogd");
        let mut daemon = rsyslog.args(["-n", "-iNONE", "-f"]).arg(settings).spawn().unwrap();
        let has_all = || (flowctl_testkit::count_lines(&site.output()) >= 200).then_some(());
        flowctl_testkit::poll(flowctl_testkit::PATIENCE, has_all);
        daemon.kill().and(daemon.wait()).unwrap();
        runner.finish();
        assert_parsed(&site, 200);
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_posts_plain_chunked_and_compressed_bodies_over_tls() {
    let (site, authority) = (Site::new(), Authority::new());
    let identity = authority.issue(&["127.0.0.1"]);
    site.sandbox.write("in/own.pem", identity.cert + &identity.key);
    site.sandbox.write("in/ca.pem", authority.pem());
    let tls = "tls: {cert: ../in/own.pem, key: ../in/own.pem, client_ca: ../in/ca.pem}";
    let runner = site.start(&format!("type: http, format: lines, token: sesame, {tls}"));
    let gzip = Compression::Gzip.member(vec![numbered_lines(100_000..100_010).into()]).unwrap();
    for (header, body) in [
        ("Expect: 100-continue", numbered_lines(0..60_000).into_bytes()),
        ("Transfer-Encoding: chunked", numbered_lines(60_000..100_000).into()),
        ("Content-Encoding: gzip", gzip.concat()),
    ] {
        site.sandbox.write("in/body", body);
        let options = "-q -sSf --noproxy * --cacert ca.pem --cert own.pem --oauth2-bearer sesame --data-binary @body";
        let mut curl = Command::new("curl");
        curl.current_dir(site.sandbox.path("in")).args(options.split(' ')).args(["-H", header]);
        Finished::of(curl.arg(format!("https://{}/", site.address))).assert_success();
    }
    runner.finish();
    assert_exactly_once(&site.output(), 0..100_010);
}
