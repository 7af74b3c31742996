//! Each interceptor alone, on one core.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;
use flowctl_plugin::event::{Batch, Column};
use flowctl_plugin::{BuildContext, Interceptor, Registry};
use flowctl_testkit::Process;
use serde_json::{Value, json};

use crate::input::access_line;
use crate::report::{Table, median, rate, target};
use crate::{Bench, Result, throughput};

const EVENT_BYTES: usize = 200;
/// What one read of a file gives.
const BATCH_LEN: u64 = 1300;
const SPELL: Duration = Duration::from_millis(500);
/// So fast that the cost can only be by the batch.
const FREE: f64 = 1e9;

const SCRIPT: &str = r#"
function process(event)
  event.headers.kind = if string.find(event.body, "login", 1, true) then "login" else "other"
  return event
end"#;

const WITH_HEADERS: &str = "the same, on events with two headers of their own";

/// The type, what it is asked to do, its settings, and the events a second that it is to reach.
fn cases() -> Vec<(&'static str, &'static str, Value, Option<f64>)> {
    // Only the last rule matches, so every event is tried against all of them.
    let rule = |n| {
        let when = match n % 4 {
            _ if n == 19 => json!({"contains": "HTTP/1.1"}),
            0 => json!({"starts_with": format!("service-{n}")}),
            1 => json!({"contains": format!("/admin/{n}")}),
            2 => json!({"regex": format!(r"error \d+ in job {n}")}),
            _ => json!({"header": "user", "equals": format!("robot-{n}")}),
        };
        json!({"when": when, "set": {"kind": format!("k{n}")}})
    };
    let status = r#"" (?<class>[0-9])[0-9]{2} "#;
    let fields = json!({"fields": {"ts": "meta.time", "kind": "table"}});
    vec![
        ("static", "two headers", json!({"headers": {"a": "1", "b": "2"}}), Some(FREE)),
        ("timestamp", "", json!({}), Some(FREE)),
        ("host", "", json!({}), Some(FREE)),
        ("remove_header", "one name", json!({"headers": ["user"]}), None),
        ("uuid", "", json!({}), Some(3e6)),
        (
            "match",
            "20 mixed rules",
            json!({"rules": Value::from_iter((0..20).map(rule))}),
            Some(5e6),
        ),
        ("regex_filter", "status 2xx", json!({"regex": r#"" 2[0-9]{2} "#}), None),
        ("regex_extractor", "W4's regex", json!({"regex": status}), None),
        (
            "search_replace",
            "masks an id",
            json!({"regex": "id=[0-9]+", "replacement": "id=*"}),
            None,
        ),
        ("json_extractor", "two fields, one nested", fields, Some(2e6)),
        ("parse_time", "RFC 3339", json!({"header": "time", "format": "rfc3339"}), None),
        ("script", "sets a header by the body", json!({"file": "bench.luau"}), Some(1e6)),
        ("script", WITH_HEADERS, json!({"file": "bench.luau"}), None),
    ]
}

pub fn all(bench: &mut Bench) -> Result<()> {
    if !bench.wants("interceptors") {
        return Ok(());
    }
    let baseline = throughput::w1(bench)?.events_per_second();
    let mut table = Table::new(
        "Interceptors",
        "Interceptor | Asked to do | Events a second | Share of W1 | Target",
    );
    let mut registry = Registry::default();
    flowctl_interceptors::register(&mut registry);
    flowctl_script::register(&mut registry);
    let sandbox = bench.sandbox();
    sandbox.write("bench.luau", SCRIPT);
    for (kind, task, settings, goal) in cases() {
        let built =
            (registry.interceptors[kind].build)(settings, &mut BuildContext::new(sandbox.root()));
        let interceptor = built.map_err(|error| format!("{kind}: {error}"))?;
        let mut batch = events(kind == "json_extractor")?;
        // A script pays for each header, whether or not it looks at it.
        batch.retain_headers(|_| kind != "script" || task == WITH_HEADERS);
        check(&*interceptor, &batch).map_err(|error| format!("{kind}: {error}"))?;
        let speed = median((0..bench.options.repeats).map(|_| time(&*interceptor, &batch))) as f64;
        let goal = goal.map_or_else(String::new, |goal| match goal {
            FREE => target("no cost per event", speed >= goal),
            _ => target(rate(goal), speed >= goal),
        });
        let share = 100.0 * speed / baseline;
        table.row(format!("`{kind}` | {task} | {} | {share:.0}% | {goal}", rate(speed)));
    }
    Ok(())
}

fn events(json: bool) -> Result<Batch> {
    let mut random = Rng::with_seed(1);
    let bodies = (0..BATCH_LEN).map(|n| {
        let mut body = String::new();
        if json {
            let (price, time) = (random.u16(..), 1_773_480_413 + n);
            let fields = format!(
                r#""id":{n},"data":{{"sku":"A-{n}","price":{price},"tags":["new","sale"]}}"#
            );
            body = format!(
                r#"{{{fields},"table":"orders","meta":{{"host":"shop-1","time":{time}}},"note":""#
            );
            body = format!(r#"{body:x<0$}"}}"#, EVENT_BYTES - 2);
        } else {
            access_line(&mut body, n, if n % 4 == 0 { 404 } else { 200 }, &mut random)?;
        }
        Ok(format!("{:EVENT_BYTES$.EVENT_BYTES$}", body.trim_end()))
    });
    let mut batch = Batch::from_bodies(bodies.collect::<Result<Vec<_>>>()?);
    let column =
        |value: fn(u64) -> String| Column::from_iter((0..BATCH_LEN).map(|n| Some(value(n))));
    batch.set_header("user", column(|n| format!("user-{n}")));
    batch
        .set_header("time", column(|n| format!("2026-03-14T09:26:{:02}.{:03}Z", n % 60, n % 1000)));
    Ok(batch)
}

/// An interceptor that rejected the events, or left them alone, would be fast for no good reason.
fn check(interceptor: &dyn Interceptor, input: &Batch) -> Result<()> {
    let output = interceptor.intercept(input);
    if let Some(rejection) = output.rejected.first() {
        return Err(format!("it rejected an event: {}", rejection.reason).into());
    }
    let (batch, last) = (&output.batch, input.len() - 1);
    let unchanged =
        batch.bodies().eq(input.bodies()) && batch.headers_of(last).eq(input.headers_of(last));
    if unchanged || batch.is_empty() { Err("it did not do its work".into()) } else { Ok(()) }
}

/// Events for each second of CPU time, which other load on the machine does not lengthen.
fn time(interceptor: &dyn Interceptor, batch: &Batch) -> u64 {
    let process = Process(std::process::id());
    let (start, before, mut events) = (Instant::now(), process.cpu_time(), 0);
    while start.elapsed() < SPELL {
        black_box(interceptor.intercept(black_box(batch)));
        events += batch.len();
    }
    (events as f64 / (process.cpu_time() - before).as_secs_f64()) as u64
}
