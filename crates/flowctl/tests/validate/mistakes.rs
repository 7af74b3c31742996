//! Mistakes within one file: each is reported once, in its place, with a cure.

use serde_json::json;

use crate::{edited, errors, only_error, with_file};

/// Text of the sample, what replaces it, the key that is blamed, and words of the error.
pub type Case = (&'static str, &'static str, &'static str, &'static str);

#[track_caller]
fn assert_each_gives_one_error(cases: &[Case]) {
    for &(old, new, key, words) in cases {
        let error = only_error(&with_file("web.yaml", edited(&[(old, new)])), words);
        assert_eq!(error["key"], key, "{error:#}");
        assert!(error["line"].is_u64() && error["column"].is_u64(), "{error:#}");
    }
}

#[rustfmt::skip]
pub const UNUSABLE_VALUES: &[Case] = &[
    (r"^java\b", "(java", "sources.web.interceptors.0.rules.0.when.all.1.regex", "unclosed group"),
    (r"^\S", "(?!a)", "sources.web.multiline.start", "linear time"),
    ("%Y/", "%Q/", "sinks.disk.path", "`%Q` is not an escape"),
    ("north", "'${NORTH'", "sources.web.interceptors.1.headers.site", "never closed"),
    ("../queue", "'${env:HOME}'", "channels.archive.directory", "`${file:PATH}`"),
    ("127.0.0.1:5555", "5555", "sources.web.listen", "0.0.0.0:5555"),
    ("64MiB", "64", "channels.jvm.max_size", "its unit"),
    ("1GiB", "0B", "dead_letters.max_size", "larger than zero"),
    ("ack: true", "ack: maybe", "sources.web.ack", "`true` or `false`"),
    ("max_lines: 50", "max_lines: 050", "sources.web.multiline.max_lines", "no leading zero"),
    ("default: [archive]", "default: archive", "sources.web.selector.default", "brackets"),
];

#[test]
fn a_bad_regex_template_reference_or_value_is_refused() {
    assert_each_gives_one_error(UNUSABLE_VALUES);
}

#[test]
#[rustfmt::skip]
fn a_key_without_a_value_means_nothing() {
    assert_each_gives_one_error(&[
        ("default: [archive]", "default:", "sources.web.selector.default", "found nothing"),
        ("java: [jvm]", "java: ", "sources.web.selector.mapping.java", "found nothing"),
        ("contains: test", "contains: null", "sources.web.interceptors.0.rules.0.when.all.0.not.contains", "in quotes"),
    ]);
}

#[test]
fn a_script_is_compiled() {
    let step = "{type: static, headers: {site: north}}";
    let sandbox = with_file("web.yaml", edited(&[(step, "{type: script, file: step.luau}")]));
    only_error(&sandbox, "cannot read");
    sandbox.write("pipelines/step.luau", "function process(event) return event");
    assert_eq!(only_error(&sandbox, "end")["key"], "sources.web.interceptors.1.file");
    sandbox.append("pipelines/step.luau", " end");
    assert_eq!(errors(&sandbox).len(), 0);
}

#[test]
#[rustfmt::skip]
fn a_misspelling_at_any_depth_gets_a_suggestion() {
    assert_each_gives_one_error(&[
        ("sources:", "source:", "source", "did you mean `sources`?"),
        ("\nchannels:", "\nChannels:", "Channels", "did you mean `channels`?"),
        ("\nsinks:", "\nsnks:", "snks", "did you mean `sinks`?"),
        ("sink_groups:", "sinkgroups:", "sinkgroups", "did you mean `sink_groups`?"),
        ("type: netcat", "tpye: netcat", "sources.web.tpye", "did you mean `type`?"),
        ("netcat", "NetCut", "sources.web.type", "did you mean `netcat`?"),
        ("listen:", "lisen:", "sources.web.lisen", "did you mean `listen`?"),
        ("start:", "strat:", "sources.web.multiline.strat", "did you mean `start`?"),
        ("interceptors:", "intercepters:", "sources.web.intercepters", "`interceptors`?"),
        ("contains:", "contain:", "sources.web.interceptors.0.rules.0.when.all.0.not.contain", "`contains`?"),
        ("static", "statik", "sources.web.interceptors.1.type", "did you mean `static`?"),
        ("selector:", "selecter:", "sources.web.selecter", "did you mean `selector`?"),
        ("multiplexing", "multiplex", "sources.web.selector.type", "did you mean `multiplexing`?"),
        ("mapping:", "maping:", "sources.web.selector.maping", "did you mean `mapping`?"),
        ("channels: [archive]", "channel: archive", "sources.ticks.channel", "`channels`?"),
        ("channel: archive", "channels: [archive]", "sinks.disk.channels", "`channel`?"),
        ("max_size: 64MiB", "maxSize: 64MiB", "channels.jvm.maxSize", "did you mean `max_size`?"),
        ("max_size: 64MiB", "max_size:64MiB", "channels.jvm.max_size:64MiB", "put a space"),
        ("json", "jsno", "sinks.disk.format", "did you mean `json`?"),
        ("random", "fastest", "sink_groups.pair.strategy", "`round_robin`, `random`"),
        ("sinks: [", "sink: [", "sink_groups.pair.sink", "did you mean `sinks`?"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_broken_graph_is_refused() {
    assert_each_gives_one_error(&[
        ("java: [jvm]", "java: [jmv]", "sources.web.selector.mapping.java.0", "did you mean `jvm`?"),
        ("[jvm, archive]", "[jvm, jvm]", "sources.web.selector.mapping.200.1", "listed twice"),
        ("channel: archive", "channel: archiv", "sinks.disk.channel", "did you mean `archive`?"),
        ("channel: archive, ", "", "sinks.disk", "has no `channel`"),
        (", channels: [archive]", "", "sources.ticks", "to no channel"),
        ("channels: [archive]", "channels: []", "sources.ticks.channels", "must not be empty"),
        ("ack: true", "channels: [jvm]", "sources.web.selector", "both `channels` and `selector`"),
        ("[primary, standby]", "[primary, stanby]", "sink_groups.pair.sinks.1", "`standby`?"),
        ("type: logger", "type: logger, channel: jvm", "sinks.primary.channel", "is in a group"),
        ("pair:", "disk:", "sink_groups.disk", "both named `disk`"),
        ("ticks:", "a/b:", "sources.a/b", "letters, digits"),
        ("type: generator", "type: generator, renamed_from: web", "sources.ticks.renamed_from", "still exists"),
        ("dead_letters: {max_size: 1GiB}", "renamed_from: web", "renamed_from", "still has this name"),
        ("type: generator", "type: netcat, listen: '0.0.0.0:5555'", "sources.ticks.listen", "same port"),
        (
            "channels: [archive]",
            "selector: {type: load_balance, channels: [archive], optional: [jvm]}",
            "sources.ticks.selector.optional.0",
            "sends nothing to `jvm`",
        ),
    ]);
}

#[test]
fn a_channel_needs_a_source_and_exactly_one_consumer() {
    let spare = ("\nsinks:", "\n  spare: {}\nsinks:");
    let fed = ("channels: [archive]", "channels: [archive, spare]");
    let read = ("\nsink_groups:", "\n  extra: {type: discard, channel: spare}\nsink_groups:");
    only_error(&with_file("web.yaml", edited(&[spare, fed])), "no sink delivers from");
    only_error(&with_file("web.yaml", edited(&[spare, read])), "no source sends to");

    let sandbox = with_file("web.yaml", edited(&[read, ("channel: spare", "channel: archive")]));
    let error = only_error(&sandbox, "two consumers");
    let help = error["help"].as_str().unwrap();
    assert!(help.contains("in a group") && help.contains("a channel of its own"), "{help}");
    assert_eq!((&error["line"], &error["related"]["line"]), (&json!(26), &json!(25)));
}

#[test]
fn two_components_cannot_take_over_one_name() {
    let renamed =
        [("directory: ../queue", "renamed_from: old"), ("max_size: 64MiB", "renamed_from: old")];
    only_error(&with_file("web.yaml", edited(&renamed)), "two channels are renamed from `old`");
}

#[test]
fn duplicate_keys_are_errors_in_both_syntaxes() {
    let twice = edited(&[("java: [jvm]", "'200': [jvm]")]);
    let error = only_error(&with_file("web.yaml", twice), "duplicate key `200`");
    assert_eq!((&error["column"], &error["related"]["column"]), (&json!(31), &json!(18)));
    let twice = "[sinks.out]\ntype = 'logger'\ntype = 'discard'\n";
    assert_eq!(only_error(&with_file("web.toml", twice), "duplicate key")["line"], 3);
}

#[test]
fn no_mistake_hides_another() {
    let mut edits: Vec<_> = UNUSABLE_VALUES.iter().map(|&(old, new, ..)| (old, new)).collect();
    edits.extend([("java: [jvm]", "java: [jmv]"), ("discard", "null_sink")]);
    let mut wanted: Vec<_> = UNUSABLE_VALUES.iter().map(|case| case.2).collect();
    wanted.extend(["sources.web.selector.mapping.java.0", "sinks.standby.type"]);
    let errors = errors(&with_file("web.yaml", edited(&edits)));
    let mut keys: Vec<_> = errors.iter().map(|error| error["key"].as_str().unwrap()).collect();
    keys.sort_unstable();
    wanted.sort_unstable();
    assert_eq!(keys, wanted);
}

#[test]
fn mistakes_in_several_files_come_in_one_run_in_every_format() {
    let sandbox = with_file("a.yaml", edited(&[("listen:", "lisen:"), ("../queue", "q")]));
    sandbox.write("pipelines/b.yaml", "sources:\n\tweb: {}\n");
    let toml = "sources.in = {type = 'generator', body = '日志', channels = ['b']}\n\
                channels.a = {}\n\
                sinks.out = {type = 'discard', channel = 'a'}\n";
    sandbox.write("pipelines/c.toml", toml);

    let places: Vec<_> = (errors(&sandbox).iter())
        .map(|error| json!([error["file"], error["line"], error["column"], error["key"]]))
        .collect();
    let wanted = json!([
        ["pipelines/a.yaml", 4, 5, "sources.web.lisen"],
        ["pipelines/b.yaml", 2, 1, null],
        ["pipelines/c.toml", 1, 60, "sources.in.channels.0"],
    ]);
    assert_eq!(json!(places), wanted);

    let rendered = "\
error: unknown key `lisen`
 --> pipelines/a.yaml:4:5
  |
4 |     lisen: 127.0.0.1:5555
  |     ^^^^^ sources.web.lisen
  |
  = help: did you mean `listen`?
";
    (sandbox.flowctl(&["validate"]).assert_code(1).assert_says(rendered))
        .assert_says("YAML does not allow tabs")
        .assert_says("failed: 3 errors");
    sandbox.flowctl(&["validate", "--format", "github"]).assert_code(1).assert_says(
        "::error file=pipelines/a.yaml,line=4,col=5,title=sources.web.lisen::\
         unknown key `lisen`%0Ahelp: did you mean `listen`?\n",
    );
}

#[test]
fn text_from_a_file_cannot_drive_a_terminal_or_a_workflow() {
    let sandbox = with_file("web.yaml", edited(&[("ack:", r#""\e[2J\n::stop-commands::x":"#)]));
    for format in ["text", "github"] {
        let finished = sandbox.flowctl(&["validate", "--format", format]).assert_code(1);
        let said = finished.stdout + &finished.stderr;
        assert!(!said.contains('\x1b') && !said.contains("\n::stop"), "{said}");
    }
}
