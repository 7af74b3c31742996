//! Files that are carried over whole.

use crate::{MINIMAL, fixture, imported, pipeline, section, yaml};

#[test]
fn failover_puts_the_larger_priority_first_and_spells_out_flumes_defaults() {
    let (sandbox, report) = imported(fixture("failover"));
    let wanted = "
        sources:
          typed: {type: netcat, listen: '127.0.0.1:16610', ack: true, channels: [buffer]}
        channels:
          buffer: {type: memory, max_size: 32MiB}
        sinks:
          spare: {type: avro, address: 'localhost:16611', timeout: 20s}
          main: {type: avro, address: 'localhost:16612', timeout: 20s}
        sink_groups:
          pair: {type: failover, sinks: [main, spare], channel: buffer}";
    assert_eq!(pipeline(&sandbox, "edge"), yaml(wanted));
    assert!(section(&report, "Where the original loses data").contains("channel buffer"));
}

#[test]
fn load_balance_names_its_channel_once() {
    let (sandbox, report) = imported(fixture("load-balance"));
    let edge = pipeline(&sandbox, "edge");
    assert_eq!(edge["sources"]["typed"]["channels"], yaml("[buffer]"));
    let wanted = "{type: load_balance, sinks: [left, right], channel: buffer}";
    assert_eq!(edge["sink_groups"]["pair"], yaml(wanted));
    assert!(section(&report, "No longer needed").contains("`transactionCapacity`"));
}

#[test]
fn each_agent_of_a_file_becomes_a_pipeline() {
    let (sandbox, report) = imported(fixture("aggregate"));
    assert_eq!(sandbox.files("pipelines").len(), 3);
    let wanted = "{type: taildir, paths: ['/tmp/flow-example/in/*?txt'], channels: [buffer],
                   flume_positions: /tmp/flow-example/position.json}";
    assert_eq!(pipeline(&sandbox, "files")["sources"]["tail"], yaml(wanted));
    assert!(section(&report, "Behaves differently").contains("line 7: Java drops a single"));
    assert!(section(&report, "Left out, as Flume ignores it too").contains("line 16"));
}

#[test]
fn every_component_is_carried_over() {
    let (sandbox, _) = imported(fixture("everything"));
    let positions = "flume_positions: '${FLUME_USER_HOME}/.flume/taildir_position.json'";
    let follow = format!("type: taildir, {positions}, offset_header: byteoffset, channels: [disk]");
    let syslog = "type: syslog, time_zone: local, channels: [disk]";
    let wanted = r#"
      sources:
        lines:
          {type: netcat, listen: '[::1]:${PORT:-16700}', encoding: gbk, max_line_size: 3MiB,
           selector: {type: multiplexing, header: kind, default: [disk], optional: [spill],
                      mapping: {'200': [mem, spill], a.b: [disk, spill]}}}
        datagrams:
          {type: netcat, listen: '127.0.0.1:16701', protocol: udp, client_ip_header: peer,
           interceptors: [{type: timestamp, keep_existing: true}, {type: host, value: address}],
           selector: {type: replicating, channels: [mem, db], optional: [db]}}
        follow-web:
          {<follow>, paths: ['/var/log/[[]web[]]/access.log', '/var/log/[[]web[]]/error.log'],
           interceptors: [{type: static, headers: {tier: front}}]}
        follow-db: {<follow>, paths: ['${FLUME_WORKING_DIR}/logs/db-[0-9][0-9].log']}
        spool:
          {type: spooldir, directory: /srv/100%/spool, include: ['*.csv'], exclude: ['*.tmp'],
           when_done: delete, name_header: basename, channels: [disk]}
        whole:
          {type: spooldir, directory: /srv/whole, read_as: file, max_file_size: 96MiB,
           channels: [disk]}
        run:
          {type: exec, command: [/bin/sh, -c, 'tail -F /var/log/a.log | grep ${WORD}'],
           restart: always, interval: 10s, selector: {type: load_balance, channels: [mem, spare]}}
        count: {type: generator, count: 10, channels: [mem]}
        stress: {type: generator, body: xxxx, rate: 5, channels: [mem]}
        rpc:
          {type: avro, listen: '${A1_RPC_IP}:16702', compression: deflate, channels: [disk],
           tls: {cert: '${A1_RPC_TLS_CERT}', key: '${A1_RPC_TLS_KEY}'},
           allow: [10.1.0.0/16, 127.0.0.1]}
        web:
          {type: http, listen: '0.0.0.0:16703', channels: [disk],
           tls: {cert: '${A1_WEB_TLS_CERT}', key: '${A1_WEB_TLS_KEY}'}}
        blob: {type: http, listen: '0.0.0.0:16704', format: raw, channels: [disk]}
        sys: {<syslog>, listen: '0.0.0.0:16705', keep_fields: true, client_ip_header: ip}
        sysudp: {<syslog>, listen: '0.0.0.0:16705', keep_fields: false, protocol: udp}
        ports-16706:
          {<syslog>, listen: '127.0.0.1:16706', keep_fields: false,
           interceptors: [{type: static, headers: {port: '16706'}}]}
        ports-16707:
          {<syslog>, listen: '127.0.0.1:16707', keep_fields: false,
           interceptors: [{type: static, headers: {port: '16707'}}]}
      channels:
        mem: {type: memory, max_size: 98MiB}
        disk: {type: file, max_size: 977MiB}
        spill: {type: file, max_size: 2GiB}
        db: {type: file, max_size: 977MiB}
        spare: {type: memory, max_size: 32MiB}
      sinks:
        roll:
          {type: file_roll, directory: /srv/100%%/out, suffix: .txt, roll: {interval: 30s},
           channel: disk}
        once: {type: file, path: /srv/once/events.log, channel: spill}
        screen: {type: logger, channel: db}
        nowhere: {type: discard, channel: spare}
        onward:
          {type: avro, address: 'localhost:16708', timeout: 20s, batch_size: 500,
           tls: {ca: '${A1_ONWARD_TLS_CA}'}}
        post:
          {type: http, batch_size: 1, timeout: 5s,
           url: 'http://${A1_POST_SECRET_1}@localhost:16709/in?token=${A1_POST_SECRET_2}',
           headers: {Content-Type: application/json, Accept: text/plain}}
      sink_groups:
        pair: {type: load_balance, strategy: random, sinks: [onward, post], channel: mem}"#;
    let wanted = yaml(&wanted.replace("<follow>", &follow).replace("<syslog>", syslog));
    let found = pipeline(&sandbox, "a1");
    for (kind, components) in wanted.as_object().unwrap() {
        for (name, settings) in components.as_object().unwrap() {
            assert_eq!(&found[kind][name], settings, "{kind}.{name}");
        }
    }
    assert_eq!(found, wanted);
}

#[test]
fn what_flume_found_elsewhere_and_passwords_become_references() {
    let (sandbox, report) = imported(fixture("everything"));
    let file = sandbox.text("pipelines/a1.yaml");
    assert!(!format!("{report}{file}").contains("hunter2"));
    let to_set = section(&report, "Set before running");
    let unresolved = sandbox.flowctl(&["validate", "--format", "json"]).json();
    let unresolved = unresolved["unresolved"].as_array().unwrap();
    assert!(unresolved.len() >= 9);
    for reference in unresolved {
        let name = reference["message"].as_str().unwrap().split('`').nth(1).unwrap();
        assert!(to_set.contains(name), "{name} is not in:\n{to_set}");
    }
}

#[test]
fn sinks_that_compete_for_a_channel_become_a_group() {
    let second = "a1.sinks = k1 k2\na1.sinks.k2.type = null\na1.sinks.k2.channel = c1";
    let (sandbox, report) = imported(format!("{MINIMAL}{second}"));
    let wanted = "c1-sinks: {type: load_balance, sinks: [k1, k2], channel: c1}";
    assert_eq!(pipeline(&sandbox, "a1")["sink_groups"], yaml(wanted));
    report.assert_says("line 3: `a1.sinks` is given again on line 11");
}

#[test]
fn a_group_of_one_and_a_source_that_names_a_missing_channel_run_as_in_flume() {
    let (sandbox, report) = imported(format!(
        "{MINIMAL}a1.sources.r1.channels = c1 gone
         a1.sinkgroups = g
         a1.sinkgroups.g.sinks = k1
         a1.sinkgroups.g.processor.type = default"
    ));
    assert_eq!(pipeline(&sandbox, "a1")["sink_groups"]["g"]["sinks"], yaml("[k1]"));
    report.assert_says("`gone`: there is no such channel");
}

#[test]
fn a_command_gets_its_secret_and_its_words_as_flume_split_them() {
    let kept = MINIMAL.lines().filter(|line| !line.contains("bind") && !line.contains("port"));
    let exec = kept.collect::<Vec<_>>().join("\n").replace("netcat", "exec");
    for (lines, wanted) in [
        (r"printf %s| 'a $HOME;' * --password=hunter2", "'a|$HOME;'|*|--password=$x*|"),
        ("echo \"'\" secret='hunter2 2'\na1.sources.r1.shell = /bin/sh -c", "' secret=$x*"),
    ] {
        let (sandbox, report) = imported(format!("{exec}\na1.sources.r1.command = {lines}"));
        assert!(!format!("{report}{}", sandbox.text("pipelines/a1.yaml")).contains("hunter2"));
        let run = sandbox.launch().env("A1_R1_SECRET_1", "$x*").once().assert_success();
        assert_eq!(run.stdout, format!("{{}} {wanted}\n"));
    }
}
