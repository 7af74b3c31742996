//! Random edits, valid and not, of random graphs under numbered traffic.

mod graph;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use flowctl_testkit::{
    Audit, Flow, Runner, Sandbox, Status, Traffic, count_lines, numbered_line, sandbox, scaled,
};
use graph::{Graph, Health, Restarts};
use serde_json::{Value, json};

#[test]
fn random_edits_with_failing_and_hung_sinks_match_the_model() {
    for seed in 0..scaled(20) {
        let mut trial = Trial::start(seed, 3, 2_000);
        (0..40).for_each(|_| trial.step(true));
        trial.finish();
    }
}

#[test]
fn a_thousand_edits_under_load_lose_nothing_and_leak_nothing() {
    let mut trial = Trial::start(1_000, 2, 25_000);
    (0..50).for_each(|_| trial.step(false));
    let before = trial.footprint();
    (0..scaled(1_000)).for_each(|_| trial.step(false));
    let after = trial.footprint();
    trial.finish();

    println!("before: {before:?}\nafter: {after:?}");
    assert!(after.memory_bytes < before.memory_bytes + (8 << 20));
    assert!(after.threads <= before.threads + 8);
    assert!(after.descriptors <= before.descriptors + 8);
}

#[derive(Debug)]
struct Footprint {
    memory_bytes: u64,
    threads: u64,
    descriptors: u64,
}

struct Trial {
    sandbox: Sandbox,
    runner: Runner,
    rng: Rng,
    graph: Graph,
    senders: Vec<Flow>,
    status: Status,
}

impl Trial {
    fn start(seed: u64, lanes: usize, lines_per_second: u64) -> Self {
        println!("seed {seed}");
        let (sandbox, mut rng) = (sandbox!(), Rng::with_seed(seed));
        let graph = Graph::random(&mut rng, lanes);
        crate::failing_path(&sandbox);
        save(&sandbox, &graph, graph.files());
        let runner = sandbox.launch().arg("--no-watch").start();
        let senders = graph
            .lanes
            .iter()
            .map(|lane| Traffic::per_second(lines_per_second).send_to(lane.address))
            .collect();
        Self { status: runner.status(), sandbox, runner, rng, graph, senders }
    }

    fn step(&mut self, may_hang: bool) {
        let index = self.rng.usize(..self.graph.lanes.len());
        if self.rng.u32(..6) == 0 {
            self.break_a_file(index);
        }
        let mut edited = self.graph.clone();
        let (what, restarts) = edited.edit(&mut self.rng, index, may_hang);
        println!("lane {index}: {what}");
        save(&self.sandbox, &edited, edited.files());
        self.reload(0);
        self.check(edited, index, restarts);
    }

    /// A valid edit and a mistake in one save: neither may apply.
    fn break_a_file(&mut self, index: usize) {
        let mut edited = self.graph.clone();
        edited.repair(index);
        let mut files = edited.files();
        let text = files.get_mut(&edited.lanes[index].pipeline).unwrap();
        *text = match self.rng.u32(..4) {
            0 => String::new(),
            1 => text[..self.rng.usize(1..text.find("sinks:").unwrap())].to_owned(),
            2 => text.replace("max_size", "max_sise"),
            _ => text.replace("channel: queue", "channel: missing"),
        };
        save(&self.sandbox, &edited, files);
        self.reload(1);
        self.check(self.graph.clone(), index, Restarts::default());
    }

    /// The reload does what the plan said. Only the counts of what is at stake move on.
    fn reload(&self, code: i32) {
        let [plan, done] = ["plan", "reload"].map(|command| {
            let mut outcome = self.sandbox.flowctl(&[command, "--json"]).assert_code(code).json();
            for pipeline in outcome["pipelines"].as_array_mut().unwrap() {
                pipeline["components"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .for_each(|it| it["stakes"] = Value::Null);
            }
            json!([outcome["pipelines"], outcome["rejected"]])
        });
        assert_eq!(plan, done);
    }

    /// The runner runs `graph`, and has restarted no more than it had to.
    fn check(&mut self, graph: Graph, edited: usize, restarts: Restarts) {
        let status = self.runner.status();
        let mut expected = BTreeSet::new();
        for (index, (old, new)) in self.graph.lanes.iter().zip(&graph.lanes).enumerate() {
            let restarts = if index == edited { restarts } else { Restarts::default() };
            let parts = [
                ("sources", &old.source, &new.source, restarts.source),
                ("sinks", &old.sink, &new.sink, restarts.sink),
            ];
            for (kind, old_name, new_name, restarted) in parts {
                let before =
                    self.status.pipeline(&old.pipeline)[kind][old_name]["starts"].as_u64().unwrap();
                let now =
                    status.pipeline(&new.pipeline)[kind][new_name]["starts"].as_u64().unwrap();
                let due = match restarted {
                    false => before,
                    true if old_name == new_name => before + 1,
                    true => 1,
                };
                assert_eq!(now, due, "starts of {new_name}");
            }
            let channel = &status.pipeline(&new.pipeline)["channels"][&new.channel];
            let kind = if new.in_memory { "memory" } else { "file" };
            assert_eq!(
                json!([channel["type"], channel["max_bytes"], channel["consumer"]]),
                json!([kind, new.max_mib << 20, new.sink])
            );
            let names = [new.source.clone(), new.channel.clone()]
                .into_iter()
                .chain(new.copy.map(|copy| format!("copy{copy}")));
            expected.extend(names.map(|name| format!("{}/{name}", new.pipeline)));
        }
        assert_eq!(sources_and_channels(&status), expected);

        // A sink that was just corrected must have taken over before a later edit removes it.
        let lane = &graph.lanes[edited];
        if lane.health == Health::Working && self.graph.lanes[edited].health != Health::Working {
            self.runner.wait_for_lines(format!("out/{}", lane.path(edited)), 1);
        }
        (self.graph, self.status) = (graph, status);
    }

    fn repair(&mut self) {
        for index in 0..self.graph.lanes.len() {
            let mut repaired = self.graph.clone();
            repaired.repair(index);
            save(&self.sandbox, &repaired, repaired.files());
            self.reload(0);
            self.check(repaired, index, Restarts { source: false, sink: true });
        }
    }

    /// The least of some readings, since backlogs and spare threads come and go.
    fn footprint(&mut self) -> Footprint {
        self.repair();
        let process = self.runner.process();
        let mut least =
            Footprint { memory_bytes: u64::MAX, threads: u64::MAX, descriptors: u64::MAX };
        for _ in 0..20 {
            let due = self.senders[0].sent() + 2_500;
            self.runner.wait_until("more traffic", || self.senders[0].sent() >= due);
            least.memory_bytes = least.memory_bytes.min(process.rss());
            least.threads = least.threads.min(process.threads());
            least.descriptors = least.descriptors.min(process.descriptors());
        }
        least
    }

    fn finish(mut self) {
        self.repair();
        let Self { sandbox, runner, senders, .. } = self;
        let sent: Vec<_> = senders.into_iter().map(|sender| sender.stop().count).collect();
        let delivered = |index| -> Vec<u8> {
            sandbox
                .files(format!("out/lane{index}"))
                .iter()
                .flat_map(|file| sandbox.read(file))
                .collect()
        };
        for (index, &count) in sent.iter().enumerate() {
            runner.wait_until("every line", || count_lines(&delivered(index)) >= count);
        }
        runner.wait_for_status("removed channels to drain", |it| it["stranded"] == json!({}));
        runner.finish();

        // No failing or hung destination here ever takes a byte, so not even a counted repeat is due.
        for (index, &count) in sent.iter().enumerate() {
            Audit::of(&delivered(index), 0..count).assert_exactly_once();
        }
        for copy in sandbox.files("out/copies").iter().map(|file| sandbox.text(file)) {
            let first = copy.split(' ').nth(1).map_or(0, |number| number.parse().unwrap());
            assert!(
                (first..).zip(copy.lines()).all(|(number, line)| line == numbered_line(number)),
                "a copy has a gap"
            );
        }
    }
}

fn save(sandbox: &Sandbox, graph: &Graph, files: BTreeMap<String, String>) {
    sandbox.files("pipelines").into_iter().for_each(|old| fs::remove_file(old).unwrap());
    for (name, text) in files {
        sandbox.write(format!("pipelines/{name}.yaml"), text);
    }
    fs::create_dir_all(sandbox.path("out/pipes")).unwrap();
    for (index, lane) in
        graph.lanes.iter().enumerate().filter(|(_, lane)| lane.health == Health::Hung)
    {
        let _ = rustix::fs::mkfifoat(
            rustix::fs::CWD,
            sandbox.path("out").join(lane.path(index)),
            0o600.into(),
        );
    }
}

/// All that run, as `pipeline/name`, but for removed channels that are draining.
fn sources_and_channels(status: &Status) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (pipeline, parts) in status["pipelines"].as_object().unwrap() {
        let parts =
            ["sources", "channels"].into_iter().flat_map(|kind| parts[kind].as_object().unwrap());
        names.extend(
            parts
                .filter(|(_, part)| part["draining"] != true)
                .map(|(name, _)| format!("{pipeline}/{name}")),
        );
    }
    names
}
