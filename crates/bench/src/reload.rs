//! What an edit costs while one connection sends 50,000 lines a second.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowctl_testkit::{Sandbox, Traffic, assert_exactly_once, free_address};

use crate::output::{STALL, settle_disk, size, wait_for_bytes};
use crate::report::{Table, mib, millis, target};
use crate::{Bench, Result};

const ROUNDS: u32 = 5;
const POLL: Duration = Duration::from_micros(200);
/// How long delivery is watched once an edit has taken effect, while the old parts retire.
const AFTERMATH: Duration = Duration::from_millis(200);

/// The three things that are edited, as counters. Each version writes to a file of its own.
#[derive(Clone, Copy, Default)]
struct Version {
    path: u32,
    header: u32,
    route: u32,
}

type Edit = fn(&mut Version);

const EDITS: [(&str, Edit); 4] = [
    ("None, for comparison", |_| {}),
    ("The sink's path", |version| version.path += 1),
    ("An interceptor", |version| version.header += 1),
    ("The routing", |version| version.route += 1),
];

impl Version {
    fn pipeline(self, address: SocketAddr, channel: &str) -> String {
        let Self { path, header, route } = self;
        let (chosen, other) = if route % 2 == 0 { ("c0", "c1") } else { ("c1", "c0") };
        format!(
            "
            sources:
              in:
                type: netcat
                listen: '{address}'
                interceptors: [{{type: static, headers: {{tag: v{header}}}}}]
                selector:
                  {{type: multiplexing, header: absent, mapping: {{x: [{other}]}}, default: [{chosen}]}}
            channels: {{c0: {{type: {channel}}}, c1: {{type: {channel}}}}}
            sinks:
              s0: {{type: file, channel: c0, path: '../out/0-{path}-%{{tag}}.log'}}
              s1: {{type: file, channel: c1, path: '../out/1-{path}-%{{tag}}.log'}}
            "
        )
    }

    fn output(self, sandbox: &Sandbox) -> PathBuf {
        sandbox.path(format!("out/{}-{}-v{}.log", self.route % 2, self.path, self.header))
    }
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let mut table = Table::new(
        "Reload",
        "Channel | Pipelines | Edit | Longest delivery gap | Longest from save to effect \
         | Peak memory | Target",
    );
    if bench.wants("reload") {
        for (channel, pipelines) in [("memory", 1), ("file", 1), ("file", 500)] {
            measure(&bench.sandbox(), channel, pipelines, &mut table)?;
        }
    }
    Ok(())
}

fn measure(sandbox: &Sandbox, channel: &str, pipelines: u32, table: &mut Table) -> Result<()> {
    for n in 1..pipelines {
        let idle = format!(
            "sources: {{in: {{type: taildir, paths: [../in/{n}.log], channels: [c]}}}}\n\
             channels: {{c: {{}}}}\n\
             sinks: {{out: {{type: file, channel: c, path: ../idle/{n}.log}}}}"
        );
        sandbox.save(&format!("idle-{n}.yaml"), &idle);
    }
    let (address, mut version) = (free_address(), Version::default());
    sandbox.save("bench.yaml", &version.pipeline(address, channel));
    let runner = sandbox.start();
    let flow = Traffic::per_second(50_000).width(192).send_to(address);
    wait_for_bytes(&[version.output(sandbox)], 10 << 20, Duration::from_millis(5))?;
    settle_disk()?;

    let mut worst = [(Duration::ZERO, Duration::ZERO); EDITS.len()];
    for _ in 0..ROUNDS {
        for ((_, edit), (worst_gap, worst_effect)) in EDITS.iter().zip(&mut worst) {
            let old = version.output(sandbox);
            edit(&mut version);
            let new = version.output(sandbox);
            if new != old {
                sandbox.save("bench.yaml", &version.pipeline(address, channel));
            }
            let (gap, effect) = watch(old, new)?;
            (*worst_gap, *worst_effect) = (gap.max(*worst_gap), effect.max(*worst_effect));
        }
    }

    let (sent, peak) = (flow.stop(), mib(runner.process().peak_rss()));
    runner.finish();
    let mut outputs: Vec<_> = sandbox.files("out").iter().map(|file| sandbox.read(file)).collect();
    outputs.sort();
    assert_exactly_once(&outputs.concat(), 0..sent.count);
    for (index, ((edit, _), (gap, effect))) in EDITS.iter().zip(worst).enumerate() {
        let goal = target("15 ms, 250 ms", gap.as_millis() < 15 && effect.as_millis() < 250);
        let (effect, goal) = if index == 0 { Default::default() } else { (millis(effect), goal) };
        let gap = millis(gap);
        table.row(format!(
            "`{channel}` | {pipelines} | {edit} | {gap} | {effect} | {peak} | {goal}"
        ));
    }
    Ok(())
}

/// The longest time in which neither file grew, and how long the new one took to begin.
fn watch(old: PathBuf, new: PathBuf) -> Result<(Duration, Duration)> {
    let start = Instant::now();
    let (mut sizes, mut grew, mut gap, mut effect) = ((0, 0), start, Duration::ZERO, None);
    loop {
        let (found, now) = ((size(&old), size(&new)), Instant::now());
        gap = gap.max(now - grew);
        if found != sizes {
            (sizes, grew) = (found, now);
        }
        effect = effect.or((sizes.1 > 0).then(|| now - start));
        match effect {
            Some(effect) if grew - start > effect + AFTERMATH => return Ok((gap, effect)),
            _ if now - start > STALL => {
                return Err("an edit stopped delivery or had no effect".into());
            }
            _ => std::thread::sleep(POLL),
        }
    }
}
