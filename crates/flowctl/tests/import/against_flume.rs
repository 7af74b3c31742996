//! The same input through a real Flume and through the pipeline imported from its file.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::SocketAddr;

use flowctl_testkit::flume::Flume;
use flowctl_testkit::{Runner, Sandbox, connect, count_lines, free_address, sandbox};
use serde_json::Value;

use crate::{fixture, import};

/// A fixture with free ports in place of its own, and the sandbox in place of its folder.
fn relocated<const N: usize>(name: &str, ports: [u16; N]) -> (Sandbox, String, [SocketAddr; N]) {
    let (sandbox, addresses) = (sandbox!(), ports.map(|_| free_address()));
    let moved = fixture(name).replace("/tmp/flow-example", &sandbox.root().to_string_lossy());
    let move_port = |line: &str| {
        let own = ports.iter().zip(addresses).find(|(port, _)| line.ends_with(&port.to_string()));
        own.map_or(line.to_owned(), |(port, to)| {
            line.replace(&port.to_string(), &to.port().to_string())
        })
    };
    let properties = moved.lines().map(move_port).collect::<Vec<_>>().join("\n");
    (sandbox, properties, addresses)
}

fn start_imported(sandbox: &Sandbox, properties: &str) -> Runner {
    import(sandbox, properties, &[]).assert_success();
    sandbox.start()
}

/// Sends lines to a netcat source, and expects an `OK` for each.
fn type_in(address: SocketAddr, lines: &str) {
    let mut stream = connect(address);
    stream.write_all(lines.as_bytes()).expect("the source reads");
    let mut replies = vec![0; 3 * lines.lines().count()];
    stream.read_exact(&mut replies).expect("the source answers");
    assert_eq!(String::from_utf8_lossy(&replies), "OK\n".repeat(lines.lines().count()));
}

/// The events that reach each Avro collector while `edge` runs, which must be `count` in all.
fn collect<T>(
    collectors: &[SocketAddr],
    count: u64,
    edge: impl FnOnce() -> T,
) -> (T, Vec<Vec<Value>>) {
    let sandbox = sandbox!();
    for (index, address) in collectors.iter().enumerate() {
        let file = format!(
            "sources: {{in: {{type: avro, listen: '{address}', channels: [queue]}}}}\n\
             channels: {{queue: }}\n\
             sinks: {{out: {{type: file, channel: queue, format: json, path: ../out/{index}}}}}"
        );
        sandbox.save(&format!("collector-{index}.yaml"), &file);
    }
    let runner = sandbox.start();
    let edge = edge();
    let outputs = || (0..collectors.len()).map(|index| sandbox.text(format!("out/{index}")));
    runner.wait_until("the events", || {
        count_lines(outputs().collect::<String>().as_bytes()) >= count
    });
    runner.finish();
    let events =
        |text: String| text.lines().map(|it| serde_json::from_str(it).expect("JSON")).collect();
    let events: Vec<Vec<_>> = outputs().map(events).collect();
    assert_eq!(events.concat().len() as u64, count);
    (edge, events)
}

/// What each collector of the agent `edge` gets from Flume, and from flowctl.
fn both<const N: usize>(
    name: &str,
    ports: [u16; N],
    lines: &str,
    count: u64,
) -> [Vec<Vec<Value>>; 2] {
    let (sandbox, properties, addresses) = relocated(name, ports);
    let (flume, theirs) = collect(&addresses[1..], count, || {
        let agent = Flume::new(&sandbox, "edge", &properties).listening_on([addresses[0]]).start();
        type_in(addresses[0], lines);
        agent
    });
    flume.kill();
    let (runner, ours) = collect(&addresses[1..], count, || {
        let runner = start_imported(&sandbox, &properties);
        type_in(addresses[0], lines);
        runner.wait_until_drained();
        runner
    });
    runner.finish();
    [theirs, ours]
}

fn lines(count: u64) -> String {
    (0..count).map(|number| format!("{number:03} 你好\n")).collect()
}

#[test]
#[ignore = "needs Java and Maven"]
fn failover() {
    let [theirs, ours] = both("failover", [16610, 16611, 16612], &lines(100), 100);
    assert_eq!(ours, theirs);
    assert_eq!([ours[0].len(), ours[1].len()], [0, 100]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn load_balance() {
    // Which collector gets a batch depends on timing.
    let [theirs, ours] =
        both("load-balance", [16600, 16601, 16602], &lines(300), 300).map(|events| {
            let mut events = events.concat();
            events.sort_by_key(|event| event["body"].to_string());
            events
        });
    assert_eq!(ours, theirs);
}

#[test]
#[ignore = "needs Java and Maven"]
fn interceptors() {
    let lines = "2024-02-29 23:59:59.120 at shop店 card=123456 card=٣٤٥\n[debug] x\nd\n\n[debug\n";
    let [theirs, ours] = both("interceptors", [16680, 16681], lines, 4);
    assert_eq!(ours, theirs);
    assert_eq!(ours[0][0]["headers"]["site"], "shop");
    assert_eq!(ours[0][1]["headers"]["site"], "未知 😀 #1");
}

#[test]
#[ignore = "needs Java and Maven"]
fn aggregate() {
    /// Each sender's lines in order, from the hub's log.
    fn by_sender(log: &str) -> BTreeMap<&str, Vec<&str>> {
        let mut senders = BTreeMap::<_, Vec<_>>::new();
        for (sender, number) in log.split_whitespace().filter_map(|word| word.split_once("->")) {
            senders.entry(sender).or_default().push(number);
        }
        senders
    }
    let numbered = |sender: &str| (0..50).map(|it| format!("{sender}->{it}\n")).collect::<String>();
    let prepare = || {
        let (sandbox, properties, addresses) = relocated("aggregate", [16620, 16621]);
        for (file, sender) in [("a.txt", "dot"), ("b_txt", "any"), ("c.log", "other")] {
            sandbox.write(format!("in/{file}"), numbered(sender));
        }
        (sandbox, properties, addresses)
    };
    let is_complete = |log: String| log.matches("->").count() >= 150;

    let (sandbox, properties, [typed, inbound]) = prepare();
    let agent = |name| Flume::new(&sandbox, name, &properties);
    let hub = agent("hub").listening_on([inbound]).start();
    let senders = [agent("files").start(), agent("port").listening_on([typed]).start()];
    type_in(typed, &numbered("typed"));
    let events =
        || String::from_iter(hub.log().split_inclusive('\n').filter(|it| it.contains("Event: {")));
    hub.wait_until("the events", || is_complete(events()));
    let theirs = events();
    drop((senders, hub));

    let (sandbox, properties, [typed, _]) = prepare();
    sandbox.write("position.json", "[]");
    let runner = start_imported(&sandbox, &properties);
    type_in(typed, &numbered("typed"));
    runner.wait_until("the events", || is_complete(runner.stdout()));
    let ours = runner.stdout();
    runner.finish();
    assert_eq!(by_sender(&ours), by_sender(&theirs));
    assert_eq!(Vec::from_iter(by_sender(&ours).into_keys()), ["any", "dot", "typed"]);
}
