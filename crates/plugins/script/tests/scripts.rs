//! Scripts, good and bad, built as a pipeline file builds them.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowctl_event::{Batch, Column, Origin};
use flowctl_plugin::{BuildContext, CancelFlag, Intercepted, Interceptor, Registry, SettingError};
use serde_json::{Value, json};

fn build(source: &str, mut settings: Value) -> Result<Arc<dyn Interceptor>, SettingError> {
    let mut registry = Registry::default();
    flowctl_script::register(&mut registry);
    let mut context = BuildContext::new("/pipelines");
    context.copies.insert("/pipelines/s.luau".into(), source.into());
    settings["file"] = "s.luau".into();
    (registry.interceptors["script"].build)(settings, &mut context)
}

/// Runs `code` as the body of `process`, from line 2 on, over events with the header `h=1`.
fn run_with(settings: Value, code: &str, bodies: &[&str]) -> Intercepted {
    let mut input = Batch::from_bodies(bodies);
    input.set_header("h", Column::constant("1"));
    build(&format!("function process(event)\n{code}\nend"), settings).unwrap().intercept(&input)
}

fn run(code: &str, bodies: &[&str]) -> Intercepted {
    run_with(json!({"timeout": "10s"}), code, bodies)
}

fn shown(result: &Intercepted) -> Vec<String> {
    let text = String::from_utf8_lossy;
    let show = |row| {
        let headers =
            result.batch.headers_of(row).map(|(name, value)| format!(" {name}={}", text(value)));
        format!("{}{}", text(result.batch.body(row)), headers.collect::<String>())
    };
    (0..result.batch.len()).map(show).collect()
}

/// Runs `code` on the middle one of three events, which must be the only one lost, and says why.
fn reason(settings: Value, code: &str) -> String {
    let result =
        run_with(settings, &format!("if event.body == 'bad' then {code} end"), &["a", "bad", "c"]);
    assert_eq!(shown(&result), ["a h=1", "c h=1"], "{code}");
    assert_eq!(result.rejected.iter().map(|it| it.row).collect::<Vec<_>>(), [1], "{code}");
    result.rejected[0].reason.to_string()
}

#[test]
fn a_script_changes_drops_and_splits() {
    for (code, expected, added) in [
        ("event.body = event.body:upper(); return event", &["A,B h=1"][..], 0),
        ("event.headers.n = 1700000000000; event.headers.h = nil", &["a,b n=1700000000000"], 0),
        ("event.headers.t = true; event.headers.h = json.null; return true", &["a,b t=true"], 0),
        ("return 'new'", &["new h=1"], 0),
        ("return nil", &[], 0),
        ("return false", &[], 0),
        ("return {}", &[], 0),
        ("return event.body:split(',')", &["a h=1", "b h=1"], 1),
        (
            "return {event, {body = 'x'}, {body = '', headers = {k = 'v'}}}",
            &["a,b h=1", "x h=1", " k=v"],
            2,
        ),
        ("type = 'mine'; select = nil; event.headers.h = type", &["a,b h=mine"], 0),
    ] {
        let result = run(code, &["a,b"]);
        assert_eq!(shown(&result), expected, "{code}: {:?}", result.rejected);
        assert_eq!((result.added, result.rejected.len()), (added, 0), "{code}");
    }
}

#[test]
fn bytes_order_and_origin_survive_many_chunks() {
    let bodies: Vec<Vec<u8>> = (0..3000usize)
        .map(|row| vec![row as u8; if row % 1000 == 500 { 1 << 20 } else { row % 300 }])
        .collect();
    let input = Batch::from_bodies(&bodies)
        .with_origin(Origin::new(9, (100..3100).collect()))
        .with_received_millis(5);
    let script =
        "\u{feff}local n = 0\r\nreturn function(e) n += 1; e.headers.n = n; return {e, e} end\r\n";
    let output = build(script, json!({})).unwrap().intercept(&input).batch;
    assert!(output.bodies().eq(bodies.iter().flat_map(|body| [&body[..], body])));
    assert_eq!(output.header("n").unwrap().get(5999), Some(&b"3000"[..]));
    assert_eq!(
        (output.origin().id(), output.origin().offset(5999), output.received_millis()),
        (9, 3099, 5)
    );
}

#[test]
fn a_failure_costs_one_event_and_names_the_line() {
    for (code, expected) in [
        ("error('no')", "s.luau:2: no"),
        ("error(('x'):rep(1e6))", "s.luau:2: xxx"),
        ("local x = event.nothing.here", "s.luau:2: attempt to index nil"),
        ("string.find(nil, 'x')", "s.luau:2: invalid argument #1 to 'find'"),
        ("json.decode('{')", "s.luau:2: invalid JSON: EOF"),
        ("local function f() return 1 + f() end; f()", "s.luau:2: stack overflow"),
        ("local function f() ('x'):gsub('x', f) end; f()", "stack overflow"),
        ("event.body = nil", "s.luau: an event's body must be a string, not nil"),
        ("return {event, 5}", "s.luau: an event's body must be a string, not number"),
        ("event.headers.x = {}", "s.luau: header 'x' must be a string"),
        ("event.headers[1] = 'x'", "s.luau: a header's name must be a string"),
        ("return {event, {body = '', headers = {['\\xff'] = 1}}}", "a header's name is not UTF-8"),
        ("for i = 1, 2000 do event.headers['h' .. i] = 1 end", "over 1024 different header names"),
    ] {
        let reason = reason(json!({"timeout": "10s"}), code);
        assert!(reason.contains(expected) && reason.len() < 500, "{code}: {reason}");
    }
}

#[test]
fn a_failed_event_can_be_kept_as_it_came_or_dropped() {
    let code = "event.headers.h = 2; assert(event.body ~= 'bad')";
    for (rule, expected) in [("keep", &["bad h=1", "c h=2"][..]), ("drop", &["c h=2"])] {
        let result = run_with(json!({"on_invalid": rule}), code, &["bad", "c"]);
        assert_eq!(shown(&result), expected);
        assert!(result.rejected.is_empty());
    }
}

#[test]
fn nothing_outlasts_the_time_limit() {
    let long = "local s = ('a'):rep(2e6)";
    for (code, expected) in [
        ("while true do end".to_owned(), "s.luau:2: the script ran for over 30ms"),
        ("while true do pcall(function() while true do end end) end".into(), "ran for over"),
        ("pcall(function() while true do end end)".into(), "ran for over"),
        ("local function f() while true do end end; while true do xpcall(f, f) end".into(), ""),
        (
            "return setmetatable({}, {__index = function() while true do end end})".into(),
            "ran for over",
        ),
        (format!("{long}; s:match('.-.-.-b')"), "ran for over"),
        (
            format!("{long}; s:find(s:sub(1e6) .. 'b', 1, true)"),
            "s.luau:2: string.find: the pattern is too long",
        ),
        (format!("{long}; s:split(s:sub(1e6) .. 'ba')"), "too long"),
        (format!("{long}; s:gsub('[' .. ('b'):rep(1e6) .. 'a]*', '')"), "too long"),
        (
            format!(
                "{long}; local t = table.create(2e5, s); for i = 1, #t, 2 do t[i] = s end; s ..= 'b'; for i = 1, #t, 2 do t[i] = s end; table.sort(t)"
            ),
            "ran for over",
        ),
        ("table.move({}, 1, 2e9, 2)".into(), "too many elements"),
        ("local t = {}; for i = 1, 60 do t = {t, t} end; json.encode(t)".into(), "ran for over"),
    ] {
        let started = Instant::now();
        let reason = reason(json!({"timeout": "30ms"}), &code);
        assert!(reason.contains(expected), "{code}: {reason}");
        assert!(started.elapsed() < Duration::from_secs(10), "{code}");
    }
}

#[test]
fn a_memory_bomb_costs_one_event() {
    for code in [
        "local s = 'x'; while true do s ..= s end",
        "hoard = {}; while true do table.insert(hoard, ('x'):rep(1e4) .. #hoard) end",
        "buffer.create(1e9)",
        "return table.create(1e4, ('x'):rep(1e6))",
        "json.encode(table.create(1e4, ('x'):rep(1e6)))",
        "json.decode('[' .. ('{},'):rep(3e5) .. '1]')",
    ] {
        let reason = reason(json!({"max_memory": "8MiB", "timeout": "10s"}), code);
        assert_eq!(reason, "s.luau: the script needs over 8MiB of memory", "{code}");
    }
}

#[test]
fn a_slow_leak_costs_no_event() {
    let code = "seen = seen or {}; table.insert(seen, buffer.create(1e5))";
    let result = run_with(json!({"max_memory": "4MiB"}), code, &["x"; 500]);
    assert_eq!((result.batch.len(), result.rejected.len()), (500, 0));
}

#[test]
fn cancelling_ends_a_batch_of_endless_loops_and_loses_nothing() {
    let source = "function process(event) while event.body == 'bad' do end end";
    let script = build(source, json!({"timeout": "10s", "on_invalid": "drop"})).unwrap();
    let input = Batch::from_bodies(["good"].iter().chain(&["bad"; 1000]));
    let (cancel, started) = (CancelFlag::default(), Instant::now());
    let result = std::thread::scope(|scope| {
        let running = scope.spawn(|| script.intercept_until(&input, &cancel));
        std::thread::sleep(Duration::from_millis(100));
        cancel.cancel();
        running.join().unwrap()
    });
    assert!(started.elapsed() < Duration::from_secs(5));
    assert_eq!(result.batch.len() + result.rejected.len(), 1001);
    assert_eq!(shown(&script.intercept(&Batch::from_bodies(["next"]))), ["next"]);
}

#[test]
fn the_sandbox_has_no_way_out() {
    let names = "require, loadstring, load, dofile, io, debug, coroutine, getfenv, setfenv, \
                 os.execute, os.getenv, os.remove, os.exit";
    assert_eq!(shown(&run(&format!("return tostring(next({{{names}}}))"), &["x"])), ["nil h=1"]);
    assert!(reason(json!({}), "print('x')").starts_with("s.luau:2: a script cannot print"));
    for code in ["string.find = nil", "json.encode = nil", "getmetatable('').__index = nil"] {
        assert!(reason(json!({}), code).contains("readonly"), "{code}");
    }
}

#[test]
fn json_comes_back_as_it_went_in() {
    let documents = [
        r#"{"a":[],"b":{},"c":null,"d":[null,1,null],"e":[[],{}]}"#,
        "[9007199254740991,9007199254740993,-9223372036854775808,123456789012345678901234567890]",
        r#"[0.1,-2.5e-7,1e+300,1e999,true,false,"","é\"\\\n",{"":0,"a\"":1}]"#,
        "7",
    ];
    let result = run("event.headers = {}; return json.encode(json.decode(event.body))", &documents);
    assert_eq!(shown(&result), documents, "{:?}", result.rejected);

    let code = "local d = json.decode(event.body)
        event.headers = {id = d.id, key = 'k' .. d.id, same = d.id == d.too, null = d.n == json.null}
        return json.encode({z = json.array(), y = {}, x = {d.s, d.l[1] + 1}})";
    let body = r#" { "id" : 18446744073709551617, "too":18446744073709551617, "n":null, "s":"\u00e9", "l":[ 1 ] } "#;
    let expected = r#"{"x":["é",2],"y":{},"z":[]} id=18446744073709551617 key=k18446744073709551617 null=true same=true"#;
    assert_eq!(shown(&run(code, &[body])), [expected]);

    for (code, expected) in [
        ("json.encode({1, a = 2})", "a list with gaps or named keys"),
        ("json.encode({[5] = 1})", "a key that is not a string"),
        ("json.encode(0 / 0)", "cannot write NaN"),
        ("json.encode('\\xff')", "not UTF-8"),
        ("json.encode(type)", "a function"),
        ("local t = {}; t.t = t; json.encode(t)", "at most 128 deep"),
        ("json.decode(('['):rep(1e5) .. (']'):rep(1e5))", "at most 128 deep"),
    ] {
        assert!(reason(json!({}), code).contains(expected), "{code}");
    }
}

#[test]
fn a_script_that_cannot_run_is_refused() {
    let deep = format!("return {}1{}", "(".repeat(5000), ")".repeat(5000));
    for (source, expected) in [
        ("function process(event)\n  retrun event\nend", "s.luau:2: "),
        ("function proces(event) end", "s.luau: the script must define `function process(event)`"),
        ("", "must define"),
        ("\nrequire('./other')", "s.luau:2: attempt to call a nil value"),
        ("while true do end", "s.luau:1: the script ran for over 250ms"),
        ("local s = ('x'):rep(1e8)", "needs over 32MiB"),
        ("f\0u\0", "save it as UTF-8"),
        (&deep, "s.luau:1: "),
        (&" ".repeat(2 << 20), "at most 1MiB"),
    ] {
        let error = build(source, json!({})).err().unwrap();
        assert!(error.key == ["file"] && error.message.contains(expected), "{error}");
    }
    let error = build("", json!({"max_memory": "1KiB"})).err().unwrap();
    assert_eq!(error.message, "`max_memory` must be from 4MiB to 1GiB");
}
