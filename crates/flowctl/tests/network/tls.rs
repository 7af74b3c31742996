use std::io::{BufRead, BufReader, Write};

use flowctl_testkit::http::Server;
use flowctl_testkit::{
    Authority, Identity, Signal, TlsStream, assert_exactly_once, connect, numbered_lines,
};

use crate::{OUTPUT, Site, assert_closed, counter};

const PLAIN: &str = "type: netcat, ack: true";
const SECURE: &str = "type: netcat, ack: true, tls: {cert: ../in/cert.pem, key: ../in/key.pem}";
const MUTUAL: &str = "type: netcat, ack: true, \
    tls: {cert: ../in/cert.pem, key: ../in/key.pem, client_ca: ../in/ca.pem}";

fn install(site: &Site, authority: &Authority) -> Identity {
    let identity = authority.issue(&["localhost"]);
    site.sandbox.write("in/cert.pem", &identity.cert);
    site.sandbox.write("in/key.pem", &identity.key);
    identity
}

#[track_caller]
fn confirm(sender: &mut TlsStream, number: u64) {
    sender.write_all(numbered_lines(number..number + 1).as_bytes()).unwrap();
    assert_eq!(BufReader::new(sender).lines().next().unwrap().unwrap(), "OK");
}

#[test]
fn a_renewed_certificate_applies_once_its_key_matches_and_drops_no_connection() {
    for is_watched in [true, false] {
        let (site, old, new) = (Site::new(), Authority::new(), Authority::new());
        install(&site, &old);
        site.save(SECURE);
        let runner =
            site.sandbox.launch().args(if is_watched { &[] } else { &["--no-watch"] }).start();
        let replace = |path, content: &str| {
            site.sandbox.write(path, content);
            if !is_watched {
                runner.process().signal(Signal::HUP);
            }
        };
        let mut lasting = old.connect(site.address, None).unwrap();
        confirm(&mut lasting, 0);

        let renewed = new.issue(&["localhost"]);
        replace("in/cert.pem", &renewed.cert);
        runner.wait_for_log("the key does not match the certificate");
        confirm(&mut old.connect(site.address, None).unwrap(), 1);

        replace("in/key.pem", &renewed.key);
        runner.wait_for_status("the renewal", |it| it.source("p/in")["starts"] == 2);
        confirm(&mut new.connect(site.address, None).unwrap(), 2);
        confirm(&mut lasting, 3);
        assert!(old.connect(site.address, None).is_err());
        runner.finish();
        assert_exactly_once(&site.output(), 0..4);
    }
}

#[test]
fn a_private_key_is_never_stored_even_from_the_certificates_file() {
    let (site, authority) = (Site::new(), Authority::new());
    let Identity { cert, key } = install(&site, &authority);
    site.sandbox.write("in/cert.pem", format!("\u{feff}{cert}{key}").replace('\n', "\r\n"));
    site.sandbox.write("in/ca.pem", authority.pem());
    let runner = site.start(MUTUAL);
    confirm(&mut authority.connect(site.address, Some(&authority.issue(&["a"]))).unwrap(), 0);
    runner.finish();

    let stored: serde_json::Value = site.sandbox.text("data/applied.json").parse().unwrap();
    let copies = stored["pipelines"]["p"]["includes"].as_object().unwrap();
    assert!(copies.len() == 1 && copies.keys().all(|path| path.ends_with("ca.pem")), "{copies:?}");
}

#[test]
fn connections_do_not_outlive_a_stricter_rule() {
    let (site, ours, theirs) = (Site::new(), Authority::new(), Authority::new());
    install(&site, &ours);
    let runner = site.start(PLAIN);
    let edit = |source| {
        site.save(source);
        runner.reload();
    };
    let mut plain = connect(site.address);
    plain.write_all(numbered_lines(0..1).as_bytes()).unwrap();
    runner.wait_for_lines(OUTPUT, 1);
    edit(SECURE);
    assert_closed(&mut plain);

    let mut anonymous = ours.connect(site.address, None).unwrap();
    confirm(&mut anonymous, 1);
    site.sandbox.write("in/ca.pem", ours.pem() + &theirs.pem());
    edit(MUTUAL);
    assert_closed(&mut anonymous);

    let connect_as = |signer: &Authority| ours.connect(site.address, Some(&signer.issue(&["a"])));
    let (mut staying, mut leaving) = (connect_as(&ours).unwrap(), connect_as(&theirs).unwrap());
    confirm(&mut leaving, 2);
    confirm(&mut staying, 3);
    site.sandbox.write("in/ca.pem", ours.pem());
    edit(MUTUAL);
    assert_closed(&mut leaving);
    confirm(&mut staying, 4);

    for mut refused in [connect_as(&theirs), ours.connect(site.address, None)].into_iter().flatten()
    {
        let _ = refused.write_all(b"not trusted\n");
        assert_closed(&mut refused);
    }
    let mut garbage = connect(site.address);
    garbage.write_all(b"not TLS at all\n").unwrap();
    assert_closed(&mut garbage);
    runner.wait_until("the refusals", || counter(&runner, "connections_refused") == 6);
    confirm(&mut staying, 5);
    runner.finish();
    assert_exactly_once(&site.output(), 0..6);
}

#[test]
fn a_sender_that_only_writes_loses_nothing_and_a_late_reader_gets_every_reply() {
    let (site, authority) = (Site::new(), Authority::new());
    install(&site, &authority);
    let runner = site.start(&SECURE.replace("ack: true, ", ""));
    let mut sender = authority.connect(site.address, None).unwrap();
    sender.write_all(numbered_lines(0..100_000).as_bytes()).and(sender.flush()).unwrap();
    drop(sender);
    runner.wait_for_lines(OUTPUT, 100_000);

    site.save(SECURE);
    runner.reload();
    let mut sender = authority.connect(site.address, None).unwrap();
    sender.write_all(numbered_lines(100_000..300_000).as_bytes()).unwrap();
    sender.conn.send_close_notify();
    sender.flush().unwrap();
    assert_eq!(std::io::read_to_string(sender).unwrap(), "OK\n".repeat(200_000));
    runner.finish();
    assert_exactly_once(&site.output(), 0..300_000);
}

#[test]
fn a_client_verifies_the_server_by_default_and_shows_its_own_certificate() {
    let (mut site, authority) = (Site::new(), Authority::new());
    let tls = authority.server_config(&authority.issue(&["logs.test"]));
    let server = Server::start_with(Some(tls), |_| 200.into());
    install(&site, &authority);
    site.sandbox.write("in/ca.pem", authority.pem());
    let roots = site.sandbox.write("in/roots.pem", Authority::new().pem());
    let mut save = |tls: &str| {
        let own = "cert: ../in/cert.pem, key: ../in/key.pem";
        site.sink =
            format!("type: http, url: 'https://{}/', tls: {{{own}, {tls}}}", server.address);
        site.save("type: netcat");
        let mut validate = site.sandbox.command();
        validate.args(["validate", "--connect"]).env("SSL_CERT_FILE", &roots);
        flowctl_testkit::Finished::of(&mut validate)
    };
    save("server_name: logs.test").assert_code(1).assert_says("invalid peer certificate");
    save("ca: ../in/ca.pem").assert_code(1).assert_says("not valid for name");
    assert!(server.seen().is_empty());
    save("verify: false").assert_success();
    save("ca: ../in/ca.pem, server_name: logs.test").assert_success();

    let runner = site.sandbox.start();
    connect(site.address).write_all(numbered_lines(0..1000).as_bytes()).unwrap();
    runner.wait_until("the events", || server.accepted_lines().len() == 1000);
    runner.finish();
    assert_exactly_once(&server.accepted(), 0..1000);
}
