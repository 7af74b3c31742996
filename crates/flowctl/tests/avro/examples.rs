//! The examples with an Avro hop, run as they are shipped. Each host is a runner of its own.

use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;

use flowctl_testkit::{
    Audit, Runner, Sandbox, Signal, Traffic, assert_exactly_once, connect, count_lines,
    free_address, numbered_line, numbered_lines, sandbox,
};

/// An example's folder, the variables that place it, and the files that all its hosts see.
struct Example {
    name: &'static str,
    variables: Vec<(&'static str, String)>,
    listen: SocketAddr,
    shared: Sandbox,
}

impl Example {
    fn new(name: &'static str, addresses: &[&'static str]) -> Self {
        let (shared, listen) = (sandbox!(), free_address());
        let folder = |name| shared.path(name).display().to_string();
        let mut variables = vec![("IN_DIR", folder("in")), ("OUT_DIR", folder("out"))];
        variables.push(("LISTEN", listen.to_string()));
        variables.extend(addresses.iter().map(|&name| (name, free_address().to_string())));
        Self { name, variables, listen, shared }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    /// Runs one file, or with `""` all of them, in the data directory of `host`.
    fn start_on(&self, host: &Sandbox, file: &str) -> Runner {
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../pipelines/examples");
        let launch = host.launch().arg(examples.join(self.name).join(file));
        self.variables.iter().fold(launch, |it, (name, value)| it.env(name, value)).start()
    }

    fn start(&self, file: &str) -> Runner {
        self.start_on(&sandbox!(), file)
    }

    fn send(&self, edge: &Runner, numbers: Range<u64>) {
        Traffic::numbered(numbers.clone()).send_to(self.listen).finish();
        edge.wait_for_status("the edge to store the lines", |status| {
            status.channel("edge/outbox")["entered"] == numbers.end
        });
    }

    fn output(&self, name: &str) -> Vec<u8> {
        self.shared.read(format!("out/{name}.log"))
    }

    fn has(&self, name: &str, number: u64) -> bool {
        String::from_utf8_lossy(&self.output(name)).contains(&numbered_line(number))
    }

    /// Sends line after line until one reaches `name`. Returns the next number.
    fn send_until_one_reaches(&self, edge: &Runner, name: &str, first: u64) -> u64 {
        let mut next = first;
        edge.wait_until(&format!("a line to reach {name}"), || {
            self.send(edge, next..next + 1);
            next += 1;
            (first..next).any(|number| self.has(name, number))
        });
        next
    }

    fn audit(&self, names: [&str; 2], numbers: Range<u64>) -> Audit {
        Audit::of(&names.map(|name| self.output(name)).concat(), numbers).in_any_order()
    }
}

fn assert_prints(collector: Runner, numbers: Range<u64>) {
    collector.wait_until("the lines", || count_lines(collector.stdout().as_bytes()) >= numbers.end);
    let printed = collector.stdout().replace("{} ", "");
    collector.finish();
    assert_exactly_once(printed.as_bytes(), numbers);
}

#[test]
fn avro_hop_runs_in_one_runner() {
    let example = Example::new("avro-hop", &["COLLECTOR"]);
    let runner = example.start("");
    example.send(&runner, 0..20_000);
    assert_prints(runner, 0..20_000);
}

#[test]
fn avro_hop_runs_in_two_runners_started_in_either_order() {
    let example = Example::new("avro-hop", &["COLLECTOR"]);
    let edge = example.start("edge.yaml");
    example.send(&edge, 0..20_000);
    edge.wait_for_log("cannot connect");
    assert_eq!(edge.status().channel("edge/outbox")["queued"], 20_000);
    let collector = example.start("collector.yaml");
    edge.finish();

    let edge = example.start("edge.yaml");
    Traffic::numbered(20_000..40_000).send_to(example.listen).finish();
    assert_prints(collector, 0..40_000);
    edge.finish();
}

#[test]
fn clean_restarts_of_either_end_under_load_repeat_nothing() {
    let example = Example::new("replicate", &["COLLECTOR"]);
    let hosts = [(sandbox!(), "edge.yaml"), (sandbox!(), "collector.yaml")];
    let start = |(host, file): &(Sandbox, &str)| example.start_on(host, file);
    let mut runners = Vec::from_iter(hosts.iter().map(start));
    let flow = Traffic::per_second(20_000).append_to(example.shared.path("in/app.log"));
    for host in hosts.iter().cycle().take(4) {
        let before = example.output("remote").len();
        runners[0].wait_until("more lines", || example.output("remote").len() > before);
        runners.remove(0).stop().assert_success();
        runners.push(start(host));
    }
    let sent = flow.stop().count;
    runners[1].wait_for_lines(example.shared.path("out/remote.log"), sent);
    runners.into_iter().for_each(|runner| drop(runner.finish()));
    assert_exactly_once(&example.output("remote"), 0..sent);
}

#[test]
fn replicate_goes_on_with_one_branch_down_until_its_channel_is_full() {
    let example = Example::new("replicate", &["COLLECTOR"]).with("REMOTE_BACKLOG", "1MiB");
    let (edge, shared) = (example.start("edge.yaml"), &example.shared);
    shared.append("in/app.log", numbered_lines(0..10_000));
    edge.wait_for_lines(shared.path("out/local.log"), 10_000);

    shared.append("in/app.log", numbered_lines(10_000..100_000));
    edge.wait_for_lines(shared.path("out/local.log"), 10_001);
    assert!(count_lines(&example.output("local")) < 100_000);
    let collector = example.start("collector.yaml");
    collector.wait_for_lines(shared.path("out/remote.log"), 100_000);
    edge.finish();
    collector.finish();
    assert_exactly_once(&example.output("local"), 0..100_000);
    assert_exactly_once(&example.output("remote"), 0..100_000);
}

#[test]
fn load_balance_alternates_typed_lines_and_outlives_a_member() {
    let example = Example::new("load-balance", &["FIRST", "SECOND"]);
    let host = sandbox!();
    let (first, second) = (example.start_on(&host, "first.yaml"), example.start("second.yaml"));
    let (edge, mut terminal) = (example.start("edge.yaml"), connect(example.listen));
    let both = ["first", "second"];
    for number in 0..6 {
        writeln!(terminal, "{}", numbered_line(number)).unwrap();
        edge.wait_until("the line", || both.iter().any(|name| example.has(name, number)));
    }
    let went_first = |number| example.has("first", number);
    assert!((1..6).all(|number| went_first(number) != went_first(number - 1)));

    let flow = Traffic::numbered(6..20_000).rate(20_000).send_to(example.listen);
    edge.wait_until("some load", || count_lines(&example.output("first")) > 100);
    first.kill();
    flow.finish();
    example.send(&edge, 20_000..20_001);
    edge.wait_until_drained();
    // What the dead member had confirmed is in its channel.
    let first = example.start_on(&host, "first.yaml");
    let end = example.send_until_one_reaches(&edge, "first", 20_001);
    [edge, first, second].into_iter().for_each(|runner| drop(runner.finish()));
    example.audit(both, 0..end).assert_at_least_once();
}

#[test]
fn load_balance_at_random_uses_both() {
    let example = Example::new("load-balance", &["FIRST", "SECOND"]).with("STRATEGY", "random");
    let runner = example.start("");
    let next = example.send_until_one_reaches(&runner, "first", 0);
    let end = example.send_until_one_reaches(&runner, "second", next);
    runner.wait_until("all lines", || example.audit(["first", "second"], 0..end).lost.is_empty());
    runner.finish();
    example.audit(["first", "second"], 0..end).assert_exactly_once();
}

#[test]
fn failover_moves_on_death_or_a_hang_and_returns_on_recovery() {
    let example = Example::new("failover", &["PRIMARY", "STANDBY"]).with("HANG_TIMEOUT", "3s");
    let host = sandbox!();
    let primary = example.start_on(&host, "primary.yaml");
    let (standby, edge) = (example.start("standby.yaml"), example.start("edge.yaml"));
    let reaches = |name: &str, numbers: Range<u64>| {
        example.send(&edge, numbers.clone());
        edge.wait_until(&format!("{name} to get the lines"), || example.has(name, numbers.end - 1));
        edge.wait_until_drained();
    };
    reaches("primary", 0..1000);
    assert!(example.output("standby").is_empty());

    primary.kill();
    reaches("standby", 1000..2000);
    let primary = example.start_on(&host, "primary.yaml");
    let next = example.send_until_one_reaches(&edge, "primary", 2000);

    primary.process().signal(Signal::STOP);
    reaches("standby", next..next + 1000);
    primary.process().signal(Signal::CONT);
    let end = example.send_until_one_reaches(&edge, "primary", next + 1000);

    let counted = edge.finish().sink("edge/primary")["counters"]["possibly_repeated"].as_u64();
    [primary, standby].into_iter().for_each(|runner| drop(runner.finish()));
    let repeated = example.audit(["primary", "standby"], 0..end).assert_at_least_once();
    assert!(Some(repeated) <= counted, "{repeated} were repeated, and {counted:?} counted");
}

#[test]
fn aggregate_keeps_each_senders_order() {
    let example = Example::new("aggregate", &["COLLECTOR"]);
    let runners = ["files.yaml", "lines.yaml", "collector.yaml"].map(|file| example.start(file));
    let traffic = Traffic::numbered(0..50_000).rate(100_000);
    let written = traffic.clone().append_to(example.shared.path("in/app.log"));
    traffic.send_to(example.listen).finish();
    written.finish();
    for name in ["files", "lines"] {
        runners[2].wait_for_lines(example.shared.path(format!("out/{name}.log")), 50_000);
    }
    runners.into_iter().for_each(|runner| drop(runner.finish()));
    assert_exactly_once(&example.output("files"), 0..50_000);
    assert_exactly_once(&example.output("lines"), 0..50_000);
}

#[test]
fn multiplex_sends_lines_to_three_collectors() {
    let collectors = ["JAVA_COLLECTOR", "HADOOP_COLLECTOR", "OTHER_COLLECTOR"];
    let (example, kinds) = (Example::new("multiplex", &collectors), ["java", "hadoop", "other"]);
    let files = ["multiplex.yaml", "java.yaml", "hadoop.yaml", "other.yaml"];
    let runners = files.map(|file| example.start(file));
    let line = |kind, number| format!("{kind} {number} java hadoop\n");
    let mixed = (0..1000).flat_map(|number| kinds.map(|kind| line(kind, number)));
    connect(example.listen).write_all(String::from_iter(mixed).as_bytes()).unwrap();
    for kind in kinds {
        runners[0].wait_for_lines(example.shared.path(format!("out/{kind}.log")), 1000);
    }
    runners.into_iter().for_each(|runner| drop(runner.finish()));
    for kind in kinds {
        let expected = String::from_iter((0..1000).map(|number| line(kind, number)));
        assert!(example.output(kind) == expected.as_bytes(), "{kind}.log differs");
    }
}
