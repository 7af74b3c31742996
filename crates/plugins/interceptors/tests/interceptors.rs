//! Each interceptor, built from its settings as a pipeline file builds it.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::sync::Arc;

use flowctl_event::{Batch, BatchBuilder, Origin};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Registry, SettingError};
use serde_json::{Value, json};

fn build(kind: &str, settings: Value) -> Result<Arc<dyn Interceptor>, SettingError> {
    let mut registry = Registry::default();
    flowctl_interceptors::register(&mut registry);
    (registry.interceptors[kind].build)(settings, &mut BuildContext::new("/"))
}

fn apply(kind: &str, settings: Value, input: &Batch) -> Intercepted {
    build(kind, settings).unwrap().intercept(input)
}

/// The key and message of a refusal.
fn refusal(kind: &str, settings: Value) -> String {
    let error = build(kind, settings).err().unwrap();
    format!("{}: {error} ({})", error.key.join("."), error.help.clone().unwrap_or_default())
}

/// Each event as `body name=value ...`.
fn shown(result: &Intercepted) -> Vec<String> {
    let batch = &result.batch;
    let show = |row| {
        let headers = batch.headers_of(row).map(|(name, value)| format!(" {name}={}", text(value)));
        text(batch.body(row)) + &headers.collect::<String>()
    };
    (0..batch.len()).map(show).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn values(result: &Intercepted, header: &str) -> Vec<String> {
    let value = |row| result.batch.header(header)?.get(row).map(text);
    (0..result.batch.len()).map(|row| value(row).unwrap_or("-".into())).collect()
}

fn rejected(result: &Intercepted) -> Vec<u32> {
    result.rejected.iter().map(|rejection| rejection.row).collect()
}

/// Two events, of which only `a` has the header.
fn one_with(header: &str, value: &str) -> Batch {
    let mut batch = BatchBuilder::default();
    batch.push(b"a").header(header, value.as_bytes()).push(b"b");
    batch.finish().with_received_millis(1234)
}

#[test]
fn every_setter_can_overwrite_or_keep_an_existing_value() {
    for (kind, mut settings) in [
        ("static", json!({"headers": {"h": "new"}})),
        ("timestamp", json!({"header": "h"})),
        ("host", json!({"header": "h"})),
        ("uuid", json!({"header": "h"})),
        ("regex_extractor", json!({"regex": "(?<h>.)"})),
        ("json_extractor", json!({"fields": {"h": "0"}, "header": "json"})),
        ("parse_time", json!({"format": "unix_millis", "header": "time", "target": "h"})),
        ("match", json!({"rules": [{"set": {"h": "new"}}]})),
    ] {
        let extra = json!({"headers": {"json": "[5]", "time": "5"}});
        let input = apply("static", extra, &one_with("h", "old")).batch;
        for keep in [false, true] {
            settings["keep_existing"] = keep.into();
            let values = values(&apply(kind, settings.clone(), &input), "h");
            assert_eq!(values[0] == "old", keep, "{kind}");
            assert!(values.iter().all(|value| value != "-") && values[1] != "old", "{kind}");
        }
    }
}

#[test]
fn timestamp_and_host_describe_the_arrival() {
    let input = one_with("timestamp", "1");
    assert_eq!(values(&apply("timestamp", json!({}), &input), "timestamp"), ["1234", "1234"]);
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(values(&apply("host", json!({}), &input), "host")[0], name.trim());
    let address = &values(&apply("host", json!({"value": "address"}), &input), "host")[0];
    assert!(address.parse::<std::net::IpAddr>().is_ok(), "{address}");
}

#[test]
fn a_uuid_follows_origin_offset_and_body_and_not_batching() {
    let ids = |origin, offsets: &[u64], bodies: &[&str]| {
        let input = Batch::from_bodies(bodies).with_origin(Origin::new(origin, offsets.to_vec()));
        values(&apply("uuid", json!({"prefix": "web-"}), &input), "id")
    };
    let first = ids(1, &[0, 2, 2], &["x", "x", "x"]);
    assert_eq!(first[1..], ids(1, &[2, 2], &["x", "x"]));
    // Rows are stored under these ids, so the formula must never change.
    assert_eq!(first[0], "web-19c02de4-656c-8195-85c0-3114a93aab14");

    let unread = || values(&apply("uuid", json!({}), &Batch::from_bodies(["x", "x"])), "id");
    let all = [first, ids(2, &[0], &["x"]), ids(1, &[0], &["y"]), unread(), unread()].concat();
    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len());
    assert_eq!(values(&apply("uuid", json!({}), &one_with("id", "far")), "id")[0], "far");
}

#[test]
fn headers_are_removed_by_name_and_by_pattern() {
    let headers = json!({"headers": {"a": "1", "ab": "2", "tmp_x": "3"}});
    let input = apply("static", headers, &Batch::from_bodies(["x"])).batch;
    let result = apply("remove_header", json!({"headers": ["a"], "regex": "^tmp_"}), &input);
    assert_eq!(shown(&result), ["x ab=2"]);
}

#[test]
fn the_filter_keeps_or_excludes_matches() {
    let input = one_with("h", "b");
    assert_eq!(shown(&apply("regex_filter", json!({"regex": "b"}), &input)), ["b"]);
    assert_eq!(
        shown(&apply("regex_filter", json!({"regex": "b", "header": "h"}), &input)),
        ["a h=b"]
    );
    let exclude = json!({"regex": ".*", "header": "h", "exclude": true});
    assert_eq!(shown(&apply("regex_filter", exclude, &input)), ["b"]);
}

#[test]
fn named_groups_become_headers() {
    let input = Batch::from_bodies([r#""GET /" 503 9"#, "nothing", r#""" 200 7 slow"#]);
    let result =
        apply("regex_extractor", json!({"regex": r#"" (?<class>[0-9])[0-9]{2} "#}), &input);
    assert_eq!(values(&result, "class"), ["5", "-", "2"]);
    let result = apply("regex_extractor", json!({"regex": r" (?<n>\d)( (?<note>\w+))?$"}), &input);
    assert_eq!(
        [values(&result, "n"), values(&result, "note")],
        [["9", "-", "7"], ["-", "-", "slow"]]
    );
}

#[test]
fn a_byte_that_is_not_utf8_matches_a_dot_and_passes_unchanged() {
    let input = Batch::from_bodies([b"ERROR caf\xe9 \"x\xff\xfey\" timeout"]);
    assert_eq!(apply("regex_filter", json!({"regex": "^ERROR.*timeout"}), &input).batch.len(), 1);
    let result = apply("regex_extractor", json!({"regex": "\"(?<q>[^\"]*)\""}), &input);
    assert_eq!(result.batch.header("q").unwrap().get(0).unwrap(), b"x\xff\xfey");
    let result = apply("search_replace", json!({"regex": "\".*\"", "replacement": "?"}), &input);
    assert_eq!(result.batch.body(0), b"ERROR caf\xe9 ? timeout");
}

#[test]
fn every_match_is_replaced() {
    for (regex, replacement, body, expected) in [
        (
            r"\d{12}(?<end>\d{4})",
            "****$end",
            "1234567812345678 0000111122223333",
            "****5678 ****3333",
        ),
        (r"(\w)=(\w)", "$2x${1}$$", "a=b c=d", "bxa$ dxc$"),
        ("(a)|b", "[$1]", "ab", "[a][]"),
        ("x*", "-", "éxa", "-é-a-"),
        ("^a", "", "aaa", "aa"),
        ("none", "x", "", ""),
    ] {
        let settings = json!({"regex": regex, "replacement": replacement});
        assert_eq!(
            shown(&apply("search_replace", settings, &Batch::from_bodies([body]))),
            [expected]
        );
    }
    let settings = json!({"regex": "[ab]", "replacement": "z", "header": "h"});
    assert_eq!(shown(&apply("search_replace", settings, &one_with("h", "abc"))), ["a h=zzc", "b"]);
}

#[test]
fn a_replacement_that_runs_away_costs_one_event() {
    let input = Batch::from_bodies(["A".repeat(200_000), "BA".into()]);
    for (regex, replacement, cause) in
        [(".*[^A-Z]|A", "x".to_owned(), "takes too long"), ("A", "x".repeat(100), "over 16MiB")]
    {
        let result =
            apply("search_replace", json!({"regex": regex, "replacement": replacement}), &input);
        assert_eq!((rejected(&result), shown(&result)), (vec![0], vec![format!("B{replacement}")]));
        assert!(result.rejected[0].reason.contains(cause), "{:?}", result.rejected);
    }
}

#[test]
fn each_condition_selects_its_events() {
    let mut input = BatchBuilder::default();
    input.push(b"java app").header("level", b"warn").push(b"hadoop java").header("level", b"");
    input.push(b"");
    let input = input.finish();
    for (when, expected) in [
        (json!({"equals": "java app"}), "y--"),
        (json!({"equals": ""}), "--y"),
        (json!({"starts_with": "java"}), "y--"),
        (json!({"ends_with": "java"}), "-y-"),
        (json!({"contains": "java"}), "yy-"),
        (json!({"regex": r"^hadoop\b"}), "-y-"),
        (json!({"exists": true}), "yy-"),
        (json!({"header": "level", "exists": true}), "yy-"),
        (json!({"header": "level", "exists": false}), "--y"),
        (json!({"header": "level", "contains": ""}), "yy-"),
        (json!({"header": "nowhere", "not": {"equals": "x"}}), "yyy"),
        (json!({"contains": "java", "ends_with": "app"}), "y--"),
        (
            json!({"all": [{"contains": "java"}, {"not": {"header": "level", "equals": "warn"}}]}),
            "-y-",
        ),
        (json!({"header": "level", "any": [{"exists": false}, {"equals": "warn"}]}), "y-y"),
    ] {
        let result = apply("match", json!({"rules": [{"when": when, "set": {"m": "y"}}]}), &input);
        assert_eq!(values(&result, "m").concat(), expected, "{when}");
    }
}

#[test]
fn contains_never_looks_across_events() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut word =
        |most| (0..random.usize(..most)).map(|_| ['a', 'b'][random.usize(..2)]).collect();
    let words: Vec<String> = (0..4000).map(|_| word(20)).collect();
    // A header's values lie side by side, with nothing between them.
    let mut input = Batch::from_bodies(&words);
    input.set_header("h", words.iter().map(Some).collect());
    for part in (0..60).map(|_| word(16)) {
        let rules = json!({"rules": [{"when": {"header": "h", "contains": part}, "drop": true}]});
        let expected = words.iter().filter(|word| !word.contains(&part)).map(String::as_bytes);
        assert!(apply("match", rules, &input).batch.bodies().eq(expected), "{part}");
    }
}

#[test]
fn the_first_rule_that_matches_wins() {
    let rules = json!({"rules": [
        {"when": {"contains": "keep"}},
        {"when": {"contains": "debug"}, "drop": true},
        {"when": {"contains": "a"}, "set": {"k": "a", "also": "1"}},
        {"set": {"k": "other"}},
    ]});
    let result = apply("match", rules, &Batch::from_bodies(["a debug", "keep debug", "a", "z"]));
    assert_eq!(shown(&result), ["keep debug", "a also=1 k=a", "z k=other"]);
}

#[test]
fn json_fields_are_copied_exactly() {
    let body = r#" {"id": 123456789012345678901234567890, "meta": {"t": 1.10, "s": "a\"\u00e9"},
        "l": [1, {"x": true}], "nil": null, "k\u0065y": "", "log.level": "warn", "flat": 3} "#;
    for (path, expected) in [
        ("id", "123456789012345678901234567890"),
        ("meta.t", "1.10"),
        ("meta.s", "a\"é"),
        ("l.1", r#"{"x": true}"#),
        ("l.1.x", "true"),
        ("l.2", "-"),
        ("nil", "-"),
        ("key", ""),
        (r"log\.level", "warn"),
        ("flat.deeper", "-"),
    ] {
        let settings = json!({"fields": {"h": path, "whole": "meta"}});
        let result = apply("json_extractor", settings, &Batch::from_bodies([body, "[]"]));
        assert_eq!(values(&result, "h"), [expected, "-"], "{path}");
    }
}

#[test]
fn invalid_json_is_dead_lettered_kept_or_dropped() {
    let deep = "[".repeat(1_000_000);
    let bodies: [&[u8]; 7] = [
        br#"{"a":1}"#,
        br#"{"a":2,"#,
        b"",
        br#"{"a":3} x"#,
        b"\"\xff\"",
        deep.as_bytes(),
        br#"{"a":4}"#,
    ];
    let input = Batch::from_bodies(bodies);
    for settings in [json!({}), json!({"fields": {"a": "a"}})] {
        let result = apply("json_extractor", settings, &input);
        assert_eq!((rejected(&result), result.batch.len()), (vec![1, 2, 3, 4, 5], 2));
        assert!(result.rejected[0].reason.starts_with("invalid JSON: EOF"));
    }
    for (rule, expected) in [("keep", "1-----4"), ("drop", "14")] {
        let result =
            apply("json_extractor", json!({"fields": {"a": "a"}, "on_invalid": rule}), &input);
        assert_eq!((values(&result, "a").concat(), rejected(&result)), (expected.into(), vec![]));
    }
}

#[test]
fn times_are_read_in_every_format() {
    let millis = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    for (format, zone, written, expected) in [
        ("unix_seconds", "UTC", "1700006399", "2023-11-14T23:59:59Z"),
        ("unix_seconds", "UTC", "1700006399.9999999", "2023-11-14T23:59:59.999Z"),
        ("unix_seconds", "UTC", "1.700006399123E9", "2023-11-14T23:59:59.123Z"),
        ("unix_seconds", "UTC", "-0.5", "1969-12-31T23:59:59.5Z"),
        ("unix_millis", "Asia/Tokyo", " 1700006399123 ", "2023-11-14T23:59:59.123Z"),
        ("rfc3339", "Asia/Tokyo", "2023-11-14T23:59:59.5-01:00", "2023-11-15T00:59:59.5Z"),
        ("rfc3339", "Asia/Tokyo", "2023-11-14 09:00:00", "2023-11-14T00:00:00Z"),
        (
            "%d/%b/%Y:%H:%M:%S %z",
            "Asia/Tokyo",
            "14/Nov/2023:23:59:59 +0800",
            "2023-11-14T15:59:59Z",
        ),
        ("%F %T", "America/New_York", "2023-07-01 12:00:00", "2023-07-01T16:00:00Z"),
        ("%F %T %Q", "UTC", "2023-07-01 12:00:00 Asia/Tokyo", "2023-07-01T03:00:00Z"),
        ("%Y%m%d", "UTC", "20230701", "2023-07-01T00:00:00Z"),
        ("%b %e %T", "UTC", "Dec 31 23:59:59", "2023-12-31T23:59:59Z"),
        ("%b %e %T", "UTC", "Jan  1 00:00:09", "2024-01-01T00:00:09Z"),
    ] {
        let input = one_with("t", written).with_received_millis(millis("2024-01-01T00:00:05Z"));
        let result = apply(
            "parse_time",
            json!({"header": "t", "format": format, "time_zone": zone}),
            &input,
        );
        assert_eq!(values(&result, "timestamp"), [millis(expected).to_string()], "{written}");
        assert_eq!(&*result.rejected[0].reason, "no time in header `t`: it is missing");
    }
}

#[test]
fn a_time_that_does_not_parse_is_rejected() {
    for (format, written) in [
        ("unix_seconds", ["1700006399123", "1.x", "", "1e999"]),
        ("unix_millis", ["NaN", "99999999999999999999", ".", "0x10"]),
        ("rfc3339", ["2023-02-30T00:00:00Z", "yesterday", "", "1700006399"]),
        ("%F", ["2023-13-01", "2023-01-01 x", "", "é"]),
    ] {
        let result = apply("parse_time", json!({"format": format}), &Batch::from_bodies(written));
        assert_eq!(rejected(&result), [0, 1, 2, 3], "{format}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_place() {
    let when = |when| json!({"rules": [{"when": when}]});
    for (kind, settings, expected) in [
        ("static", json!({"headers": {}}), "headers: there is no header"),
        ("timestamp", json!({"header": ""}), "header: a header's name cannot be empty"),
        ("remove_header", json!({}), ": there is no header to remove"),
        ("regex_filter", json!({"regex": "a(?=b)"}), "linear time"),
        ("regex_extractor", json!({"regex": "(a)"}), "regex: the regular expression has no named"),
        (
            "search_replace",
            json!({"regex": "(a)", "replacement": "$2"}),
            "replacement: a `$` names",
        ),
        ("search_replace", json!({"regex": "a", "replacement": "5$"}), "replacement: a `$` names"),
        ("json_extractor", json!({"fields": {"a.b": "x..y"}}), "fields.a.b: the path has an empty"),
        ("json_extractor", json!({"fields": {"a": "x[0]"}}), "items.0.id"),
        ("json_extractor", json!({"fields": {"a": "$.x"}}), "does not begin with"),
        ("parse_time", json!({"format": "yyyy-MM-dd"}), "format: unknown time format"),
        ("parse_time", json!({"format": "%H:%M"}), "format: the pattern cannot read"),
        ("parse_time", json!({"format": "%F %Z"}), "format: the pattern cannot read"),
        ("match", json!({"rules": []}), "rules: there is no rule"),
        ("match", json!({"rules": [{}, {}]}), "rules.0: this rule matches every event"),
        ("match", json!({"rules": [{"set": {"a": "b"}, "drop": true}]}), "rules.0: a rule cannot"),
        (
            "match",
            when(json!({"any": [{"header": "h"}]})),
            "rules.0.when.any.0: the condition tests",
        ),
        ("match", when(json!({"all": []})), "rules.0.when.all: the list has no"),
        ("match", when(json!({"not": {"regex": "("}})), "rules.0.when.not.regex: invalid regular"),
    ] {
        let refusal = refusal(kind, settings);
        assert!(refusal.contains(expected), "{refusal}");
    }
}
