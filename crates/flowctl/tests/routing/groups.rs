use std::io::Write;
use std::net::SocketAddr;

use flowctl_testkit::{
    Audit, Runner, Sandbox, Status, Traffic, connect, count_lines, free_address, numbered_lines,
    sandbox, scaled,
};

use crate::interceptors::wait_until_stored;
use crate::{count, joined};

/// A destination that appends to `out/NAME`. It refuses while `NAME.down` exists, and does not
/// answer while `NAME.hung` exists.
const COLLECTOR: &str = "
    [ -e ../$1.down ] && exit 1
    while [ -e ../$1.hung ]; do sleep 0.02; done
    cat > ../$1.$$ && cat ../$1.$$ >> ../out/$1 && rm ../$1.$$
";

struct Scene {
    sandbox: Sandbox,
    address: SocketAddr,
}

fn collector(name: &str) -> String {
    format!("{name}: {{type: exec, command: [sh, collector.sh, {name}]}}")
}

fn collectors(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| collector(name)).collect()
}

impl Scene {
    /// `group` is the group's settings but for its channel and members.
    fn new(group: &str, members: &[String]) -> Self {
        let scene = Self { sandbox: sandbox!(), address: free_address() };
        scene.sandbox.save("collector.sh", COLLECTOR);
        scene.save(group, members);
        scene
    }

    fn save(&self, group: &str, members: &[String]) {
        let names: Vec<_> =
            members.iter().map(|member| member.split(':').next().unwrap()).collect();
        let (address, names, members) = (self.address, names.join(", "), members.join(", "));
        self.sandbox.save(
            "p.yaml",
            &format!(
                "
            sources:
              in: {{type: netcat, listen: '{address}', ack: true, channels: [queue]}}
            channels:
              queue: {{}}
            sinks: {{{members}}}
            sink_groups:
              group: {{{group}, channel: queue, sinks: [{names}]}}
        "
            ),
        );
    }

    fn set(&self, flag: &str) {
        self.sandbox.write(flag, "");
    }

    fn clear(&self, flag: &str) {
        std::fs::remove_file(self.sandbox.path(flag)).unwrap();
    }

    fn lines(&self, name: &str) -> u64 {
        count_lines(&self.sandbox.read(format!("out/{name}")))
    }

    fn wait_for_more(&self, runner: &Runner, name: &str) {
        runner.wait_for_lines(format!("out/{name}"), self.lines(name) + 1);
    }

    /// Sends lines one at a time, each once the last has been delivered.
    fn type_lines(&self, runner: &Runner, numbers: std::ops::Range<u64>) {
        let mut connection = connect(self.address);
        for number in numbers {
            connection.write_all(numbered_lines(number..number + 1).as_bytes()).unwrap();
            runner.wait_for_status("the line to be delivered", |status| {
                count(&status.channel("p/queue")["delivered"]) > number
            });
        }
    }

    fn audit(&self, names: &[&str], sent: u64) -> Audit {
        Audit::of(&joined(&self.sandbox, names), 0..sent).in_any_order()
    }

    /// Everything under `out/`, none of which may be a file still in progress.
    fn published(&self) -> Vec<u8> {
        let files = self.sandbox.files("out");
        assert!(
            !files.iter().any(|path| path.extension().is_some_and(|it| it == "tmp")),
            "{files:?}"
        );
        files.iter().flat_map(|path| self.sandbox.read(path)).collect()
    }
}

fn problem(status: &Status, sink: &str) -> String {
    status.sink(&format!("p/{sink}"))["problem"]["message"].as_str().unwrap_or_default().into()
}

fn counter(status: &Status, sink: &str, counter: &str) -> u64 {
    count(&status.sink(&format!("p/{sink}"))["counters"][counter])
}

#[test]
fn lines_typed_one_by_one_alternate_and_all_arrive_with_a_member_dead() {
    let scene = Scene::new("type: load_balance", &collectors(&["a", "b"]));
    let runner = scene.sandbox.start();
    scene.type_lines(&runner, 0..6);
    let every_other =
        |first: u64| [0, 2, 4].map(|n| numbered_lines(first + n..first + n + 1)).concat();
    assert_eq!([scene.sandbox.text("out/a"), scene.sandbox.text("out/b")], [0, 1].map(every_other));

    scene.set("a.down");
    scene.type_lines(&runner, 6..10);
    let status = runner.finish();
    assert_eq!(["a", "b"].map(|name| counter(&status, name, "delivered")), [3, 7]);
    assert!(problem(&status, "a").contains("status 1"), "{}", problem(&status, "a"));
    assert_eq!([problem(&status, "b"), problem(&status, "group")], ["", ""]);
    scene.audit(&["a", "b"], 10).assert_exactly_once();
}

#[test]
fn random_uses_every_member_and_does_not_take_turns() {
    let scene = Scene::new("type: load_balance, strategy: random", &collectors(&["a", "b"]));
    let runner = scene.sandbox.start();
    scene.type_lines(&runner, 0..40);
    runner.finish();
    let parities =
        scene.sandbox.text("out/a").lines().map(|line| line.as_bytes()[14] % 2).collect::<Vec<_>>();
    assert!(parities.contains(&0) && parities.contains(&1) && scene.lines("b") > 0);
    scene.audit(&["a", "b"], 40).assert_exactly_once();
}

#[test]
fn failover_moves_on_death_or_hang_and_returns_on_recovery() {
    for (fault, symptom) in [("a.down", "status 1"), ("a.hung", "did not answer within 2s")] {
        let scene = Scene::new("type: failover, timeout: 2s", &collectors(&["a", "b"]));
        let runner = scene.sandbox.start();
        let flow = Traffic::per_second(200).send_to(scene.address);
        scene.wait_for_more(&runner, "a");
        assert_eq!(scene.lines("b"), 0);

        scene.set(fault);
        scene.wait_for_more(&runner, "b");
        assert!(problem(&runner.status(), "a").contains(symptom));
        // Trying the first member again and again must not starve the second.
        (0..3).for_each(|_| scene.wait_for_more(&runner, "b"));

        scene.clear(fault);
        runner.wait_for_status("recovery", |status| problem(status, "a").is_empty());
        scene.wait_for_more(&runner, "a");
        let sent = flow.stop().count;
        let status = runner.finish();

        let repeated = scene.audit(&["a", "b"], sent).assert_at_least_once();
        assert!(repeated <= counter(&status, "a", "possibly_repeated"));
        assert!(scene.sandbox.text("out/a").ends_with(&numbered_lines(sent - 1..sent)));
        for name in ["out/a", "out/b"] {
            assert!(scene.sandbox.text(name).lines().is_sorted(), "{name} is out of order");
        }
    }
}

#[test]
fn members_work_in_parallel_within_a_bounded_window() {
    let members = [collector("a"), "b: {type: file, path: ../out/b}".into()];
    let scene = Scene::new("type: load_balance, timeout: 10m", &members);
    scene.set("a.hung");
    let runner = scene.sandbox.start();
    Traffic::numbered(0..60_000).width(1000).send_to(scene.address).finish();
    runner.wait_for_lines("out/b", 2000);
    assert!(scene.lines("b") < 12_000);
    assert_eq!(runner.status().channel("p/queue")["delivered"], 0);

    scene.clear("a.hung");
    runner.finish();
    scene.audit(&["a", "b"], 60_000).assert_exactly_once();
}

#[test]
fn with_every_member_down_events_wait_and_the_runner_still_stops() {
    let scene = Scene::new("type: failover", &collectors(&["a", "b"]));
    ["a.down", "b.down"].iter().for_each(|flag| scene.set(flag));
    let runner = scene.sandbox.start();
    Traffic::numbered(0..1000).send_to(scene.address).finish();
    runner.wait_for_status("the problem", |status| problem(status, "group").contains("no member"));
    scene.sandbox.flowctl(&["status", "--check"]).assert_code(1);
    runner.stop().assert_success();

    let runner = scene.sandbox.start();
    runner.wait_for_status("b to fail", |status| !problem(status, "b").is_empty());
    scene.clear("a.down");
    assert_eq!(runner.finish()["healthy"], true);
    scene.audit(&["a"], 1000).assert_exactly_once();
}

#[test]
fn a_paused_member_gets_nothing_until_it_is_resumed() {
    let scene = Scene::new("type: failover", &collectors(&["a", "b"]));
    let runner = scene.sandbox.start();
    for (verb, numbers) in [("resume", 0..2), ("pause", 2..4), ("resume", 4..6)] {
        scene.sandbox.flowctl(&[verb, "p/a"]).assert_success();
        scene.type_lines(&runner, numbers);
    }
    runner.finish();
    assert_eq!(scene.sandbox.text("out/b"), numbered_lines(2..4));
    scene.audit(&["a", "b"], 6).assert_exactly_once();
}

#[test]
fn adding_editing_and_removing_members_under_load_disturbs_no_other() {
    // It would publish a second file if it were ever restarted.
    let steady =
        "steady: {type: file_roll, directory: ../out/steady, roll: {interval: 1h}}".to_owned();
    let file = |name: &str| format!("other: {{type: file, path: ../out/{name}}}");
    let scene = Scene::new("type: load_balance", &[steady.clone(), file("first")]);
    let runner = scene.sandbox.start();
    let flow = Traffic::per_second(2000).send_to(scene.address);
    scene.wait_for_more(&runner, "first");
    for (group, others, awaited) in [
        ("type: load_balance", vec![file("first"), collector("c")], "c"),
        ("type: load_balance", vec![file("second"), collector("c")], "second"),
        ("type: load_balance, strategy: random", vec![collector("c")], "c"),
        ("type: load_balance, timeout: 1m", vec![file("third")], "third"),
    ] {
        scene.save(group, &[others, vec![steady.clone()]].concat());
        runner.reload();
        scene.wait_for_more(&runner, awaited);
    }
    let sent = flow.stop().count;
    assert_eq!(runner.finish().sink("p/steady")["starts"], 1);
    assert_eq!(scene.sandbox.files("out/steady").len(), 1);
    Audit::of(&scene.published(), 0..sent).in_any_order().assert_exactly_once();
}

#[test]
fn removing_a_hung_member_moves_its_batches_on() {
    let scene = Scene::new("type: failover, timeout: 10m", &collectors(&["a", "b"]));
    scene.set("a.hung");
    let runner = scene.sandbox.start();
    Traffic::numbered(0..1000).send_to(scene.address).finish();
    scene.save("type: failover, timeout: 10m", &collectors(&["b"]));
    runner.finish();
    scene.audit(&["b"], 1000).assert_exactly_once();
}

#[test]
fn an_event_that_a_member_rejects_is_one_dead_letter() {
    let member = |name| format!("{name}: {{type: file, path: '../out/{name}%{{absent}}'}}");
    let scene = Scene::new("type: load_balance", &[member("a"), member("b")]);
    let runner = scene.sandbox.start();
    wait_until_stored(
        &runner,
        Traffic::numbered(0..100).rate(500).send_to(scene.address).finish().count,
    );
    let status = runner.finish();
    assert_eq!(status.pipeline("p")["dead_letters"]["queued"], 100);
    assert_eq!(counter(&status, "a", "delivered") + counter(&status, "b", "delivered"), 0);
}

fn committing_members() -> [String; 3] {
    let rolling = |name| {
        format!("{name}: {{type: file_roll, directory: ../out/{name}, roll: {{interval: 1h}}}}")
    };
    [rolling("a"), rolling("b"), "c: {type: file, path: ../out/c}".into()]
}

#[test]
fn clean_stops_repeat_nothing() {
    let scene = Scene::new("type: load_balance", &committing_members());
    let mut sent = 0;
    for _ in 0..4 {
        let runner = scene.sandbox.start();
        sent +=
            Traffic::numbered(sent..sent + 40_000).width(200).send_to(scene.address).finish().count;
        runner.stop().assert_success();
    }
    scene.sandbox.start().finish();
    Audit::of(&scene.published(), 0..sent).in_any_order().assert_exactly_once();
}

#[test]
fn after_kills_all_that_members_confirmed_is_published_even_if_the_group_is_gone() {
    let members = &committing_members()[..2];
    let scene = Scene::new("type: load_balance", members);
    let (mut sent, mut random) = (0, fastrand::Rng::with_seed(11));
    for _ in 0..scaled(40) {
        let runner = scene.sandbox.start();
        sent +=
            Traffic::numbered(sent..sent + 3000).rate(5000).send_to(scene.address).finish().count;
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..500)));
        runner.kill();
    }
    scene.sandbox.save(
        "p.yaml",
        &format!(
            "
        sources:
          in: {{type: netcat, listen: '{}', channels: [queue]}}
        channels:
          queue: {{}}
        sinks:
          alone: {{type: file, channel: queue, path: ../out/alone}}
    ",
            scene.address
        ),
    );
    scene.sandbox.run_once().assert_success();
    assert!(scene.lines("alone") < sent);
    Audit::of(&scene.published(), 0..sent).in_any_order().assert_at_least_once();
    scene.sandbox.start().finish();
}

#[test]
fn a_rolling_member_that_fails_publishes_what_it_confirmed_once_it_is_back() {
    let [a, _, c] = committing_members();
    let scene = Scene::new("type: failover", &[a.replace("interval: 1h", "count: 700"), c]);
    let runner = scene.sandbox.start();
    Traffic::numbered(0..500).send_to(scene.address).finish();
    runner.wait_until_drained();

    let [folder, aside] = ["out/a", "aside"].map(|path| scene.sandbox.path(path));
    std::fs::rename(&folder, &aside).unwrap();
    // A link to itself makes every use of the folder fail.
    std::os::unix::fs::symlink(&folder, &folder).unwrap();
    Traffic::numbered(500..1500).send_to(scene.address).finish();
    runner.wait_until_drained();
    assert!(scene.lines("c") > 0);

    scene.clear("out/a");
    std::fs::rename(&aside, &folder).unwrap();
    runner.finish();
    Audit::of(&scene.published(), 0..1500).in_any_order().assert_at_least_once();
}
