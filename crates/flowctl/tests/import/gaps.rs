//! What cannot be carried over is named, marked and rejected. Nothing is left out in silence.

use flowctl_testkit::{Finished, Sandbox, sandbox};

use crate::{MINIMAL, fixture, import, pipeline, section, yaml};

/// Expects a gap that says each of `items`, in the report and in a draft that is not valid.
#[track_caller]
fn drafted(properties: &str, items: &[&str]) -> (Sandbox, Finished) {
    let sandbox = sandbox!();
    let report = import(&sandbox, properties, &[]).assert_code(1);
    let gaps = section(&report, "Not carried over");
    items.iter().for_each(|item| assert!(gaps.contains(item), "no {item} in:\n{report}"));
    sandbox.flowctl(&["validate"]).assert_code(1).assert_says("TODO");
    (sandbox, report)
}

#[test]
fn a_users_class_is_the_only_gap_of_its_draft() {
    let items = ["interceptor label of typed", "com.example.LabelByPrefix$Builder", "`match`"];
    let (sandbox, report) = drafted(&fixture("multiplex"), &items);
    report.assert_says("with 1 gap to fill");
    let draft = sandbox.text("pipelines/edge.yaml");
    assert!(draft.contains("# TODO: `com.example.LabelByPrefix$Builder`"), "{draft}");
    let rules = "type: match\n        rules: [{when: {starts_with: java}, set: {kind: java}}]";
    sandbox.write("pipelines/edge.yaml", draft.replace("type: TODO", rules));
    sandbox.flowctl(&["validate"]).assert_success();
    let wanted = "{type: multiplexing, header: kind, default: [rest],
                   mapping: {java: [first], hadoop: [second]}}";
    assert_eq!(pipeline(&sandbox, "edge")["sources"]["typed"]["selector"], yaml(wanted));
}

#[test]
fn components_that_have_no_counterpart_are_named_with_their_keys() {
    drafted(&fixture("netcat-hdfs"), &["sink store", "`hdfs`", "`file_roll`", "`hdfs.rollCount`"]);
    drafted(&fixture("netcat-hbase"), &["sink table", "`hbase`", "`columnFamily`"]);
    drafted(&fixture("kafka-routing"), &["LabelBySite", "KafkaSink", "`flumeBatchSize`"]);
}

#[test]
fn one_agents_gap_leaves_the_other_whole() {
    let (sandbox, report) = drafted(&fixture("ha-collect"), &["channel phones", "KafkaChannel"]);
    sandbox.flowctl(&["validate", "pipelines/edge.yaml"]).assert_success();
    let edge = pipeline(&sandbox, "edge");
    let wanted = "
        {type: taildir, paths: ['/tmp/flow-example/nginx/?*?log'], start_at: end, file_header: file,
         flume_positions: /tmp/flow-example/taildir.json, channels: [on-disk],
         interceptors: [{type: static, headers: {topic: shop}},
                        {type: uuid, header: key, prefix: EDGE_}]}";
    assert_eq!(edge["sources"]["access-log"], yaml(wanted));
    assert_eq!(edge["sinks"]["hub-two"]["address"], "localhost:16672");
    assert!(section(&report, "Behaves differently").contains("line 30: the `#` note"));
    assert!(section(&report, "Where the original loses data").contains("is one of `phone`"));
}

#[test]
fn keys_and_values_that_cannot_be_carried_over_are_gaps() {
    let filter = "a1.sources.r1.interceptors = f\na1.sources.r1.interceptors.f.type = regex_filter";
    for (lines, item) in [
        ("a1.sinks.k1.api.token = hunter2", "sink k1: `api.token` on line 11"),
        ("a1.sinks.k1.type = com.example.Sink\na1.sinks.k1.login = hunter2", "`login`"),
        ("a1.sources.r1.port = 70000", "`port` is not a number"),
        ("a1.sources.r1.port =", "`port` is missing"),
        ("a1.channels.c1.capacity = 10k", "`capacity` is not a whole number"),
        ("a1.channels.c1.type = file\na1.channels.c1.encryption.activeKey = hunter2", "encrypted"),
        ("a1.sinks.k1.channel = c2", "channel c1: no sink drains it"),
        ("a1.sources.r1.selector.type = com.example.Pick", "`multiplexing`"),
        ("a1.sinkgroups = g\na1.sinkgroups.g.sinks = k1", "`processor.type` is missing"),
        (&format!("{filter}\na1.sources.r1.interceptors.f.regex = ^(?!#)"), "look-ahead"),
    ] {
        let (sandbox, report) = drafted(&format!("{MINIMAL}{lines}"), &[item]);
        assert!(!format!("{report}{}", sandbox.text("pipelines/a1.yaml")).contains("hunter2"));
    }
}

#[test]
fn a_glob_that_would_read_other_files_is_a_gap() {
    let properties = fixture("aggregate").replace(r".*\.txt", r"app\\.\\d+");
    let (sandbox, _) = drafted(&properties, &["no glob equals"]);
    let paths = &pipeline(&sandbox, "files")["sources"]["tail"]["paths"];
    assert_eq!(paths[0], "/tmp/flow-example/in/app.[0-9]*");
}

#[test]
fn a_value_that_only_validation_refuses_fails_the_import_too() {
    let second = "a1.sources = r1 r2\n".to_owned() + &MINIMAL.replace(".r1.", ".r2.");
    let properties = format!("{MINIMAL}{}", second.replacen("a1.sources = r1\n", "", 1));
    import(&sandbox!(), properties, &[]).assert_code(1).assert_says("127.0.0.1:16600");
}

#[test]
fn every_key_is_in_the_report() {
    let strays = "a1.sinks.k9.type = null\na2.sinks.k1.type = null\n";
    let names = "aggregate everything failover ha-collect interceptors kafka-routing load-balance \
                 multiplex netcat-hbase netcat-hdfs";
    for properties in names.split(' ').map(fixture).chain([format!("{MINIMAL}{strays}")]) {
        let report = import(&sandbox!(), &properties, &[]).stdout;
        let lines = properties.lines().filter(|line| !line.starts_with('#'));
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            let words: Vec<_> = key.trim().split('.').collect();
            // A component's line names its key, less the component's own prefix, or its type.
            let names_it = |line: &str, owner: usize| {
                let own = words[owner + 1..].join(".");
                let shown = if own == "type" { value.trim() } else { &own };
                let subject = line.split(':').next().unwrap();
                subject.split(' ').any(|word| word == words[owner])
                    && line.contains(&format!("`{shown}`"))
            };
            let is_named = |line: &str| {
                line.contains(&format!("`{}`", key.trim()))
                    || (0..words.len()).any(|it| names_it(line, it))
            };
            assert!(report.lines().any(is_named), "{key} is not in:\n{report}");
        }
    }
}
