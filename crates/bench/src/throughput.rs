//! Runs workloads against the clock.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use flowctl_testkit::{Process, Sandbox, connect, free_address};

use crate::input::{Content, Input, Recipe};
use crate::output::{settle_disk, wait_for_bytes};
use crate::report::{Table, median, mib, rate, target};
use crate::rsyslog::{self, Rsyslog};
use crate::workloads::{CONTESTS, Contest, FILE_INPUTS, LARGE_FILE, Reader, W1, Workload};
use crate::{Bench, MEMORY_TARGET, Result};

const POLL: Duration = Duration::from_millis(2);

/// More than the longest multiline event. The last one waits for a timer, as nothing ends it.
const LAST_EVENT_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub struct Figures {
    events: u64,
    bytes: u64,
    wall: Duration,
    cpu: Duration,
    peak: u64,
}

impl Figures {
    pub fn events_per_second(&self) -> f64 {
        self.events as f64 / self.wall.as_secs_f64()
    }

    fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.wall.as_secs_f64()
    }

    fn cells(&self) -> String {
        let (speed, cpu) = (rate(self.events_per_second()), self.cpu.as_secs_f64());
        format!("{speed} | {cpu:.2} | {}", mib(self.peak))
    }
}

pub fn contests(bench: &mut Bench) -> Result<()> {
    let mut table = Table::new(
        "Throughput",
        "Workload | Runner | Lines a second | CPU seconds | Peak memory | Times rsyslog's speed \
         | Times less CPU | Target",
    );
    for Contest { workload, times_faster, times_less_cpu } in CONTESTS {
        if !bench.wants(workload.name) {
            continue;
        }
        let peer = if bench.options.no_peers { None } else { Some(Rsyslog::find()?) };
        let mut theirs = None;
        if let Some(peer) = peer {
            let figures = *theirs.insert(measure(bench, &workload, Some(&peer))?);
            let (title, version) = (workload.title, peer.version());
            table.row(format!("{title} | rsyslog {version} | {} | | |", figures.cells()));
        }
        let by_default = Workload { channel: "file", ..workload };
        for run in [workload].into_iter().chain((workload.channel != "file").then_some(by_default))
        {
            let ours = measure(bench, &run, None)?;
            let (mut ratios, mut goal, mut met) = ("|".into(), String::new(), true);
            if let Some(theirs) = theirs {
                let faster = theirs.wall.div_duration_f64(ours.wall);
                let cheaper = theirs.cpu.div_duration_f64(ours.cpu);
                ratios = format!("{faster:.1} | {cheaper:.1}");
                if run.channel == workload.channel {
                    goal = format!("{times_faster}× speed, {times_less_cpu}× less CPU, ");
                    met = faster >= times_faster && cheaper >= times_less_cpu;
                }
            }
            let goal = target(goal + "64 MiB", met && ours.peak < MEMORY_TARGET);
            let (title, channel, cells) = (run.title, run.channel, ours.cells());
            table.row(format!("{title} | flowctl, `{channel}` | {cells} | {ratios} | {goal}"));
            if (run.name, run.channel) == (W1.name, W1.channel) {
                bench.w1 = Some(ours);
            }
        }
    }
    Ok(())
}

pub fn file_inputs(bench: &mut Bench) -> Result<()> {
    let mut table = Table::new(
        "File inputs",
        "Input | Size | Events a second | CPU seconds | Peak memory | MB a second | Share of W1 \
         | Target",
    );
    for workload in FILE_INPUTS.iter().chain([&LARGE_FILE]) {
        if !bench.wants(workload.name) {
            continue;
        }
        let baseline = w1(bench)?.bytes_per_second();
        let figures = measure(bench, workload, None)?;
        let (speed, size) = (figures.bytes_per_second(), figures.bytes / 1_000_000);
        let goal = match workload.length {
            1 => target("33%", speed * 3.0 >= baseline),
            _ => "byte for byte".into(),
        };
        let (title, cells, share) = (workload.title, figures.cells(), 100.0 * speed / baseline);
        let speed = speed / 1e6;
        table.row(format!("{title} | {size} MB | {cells} | {speed:.0} | {share:.0}% | {goal}"));
    }
    Ok(())
}

/// W1's figures, measured now if they have not been.
pub fn w1(bench: &mut Bench) -> Result<Figures> {
    let figures = bench.w1.map_or_else(|| measure(bench, &W1, None), Ok)?;
    Ok(*bench.w1.insert(figures))
}

/// The median of each figure. A workload of more than the usual length runs once.
fn measure(bench: &mut Bench, workload: &Workload, peer: Option<&Rsyslog>) -> Result<Figures> {
    let events = bench.options.lines * workload.length;
    let files = workload.files.min(events);
    let input = bench.input(Recipe { content: workload.content, files, events })?;
    let repeats = if workload.length == 1 { bench.options.repeats } else { 1 };
    let runs = (0..repeats).map(|_| run(&bench.sandbox(), workload, &input, peer));
    let runs = runs.collect::<Result<Vec<_>>>().map_err(|it| format!("{}: {it}", workload.name))?;
    Ok(Figures {
        wall: median(runs.iter().map(|run| run.wall)),
        cpu: median(runs.iter().map(|run| run.cpu)),
        peak: median(runs.iter().map(|run| run.peak)),
        ..runs[0]
    })
}

fn run(
    sandbox: &Sandbox,
    workload: &Workload,
    input: &Input,
    peer: Option<&Rsyslog>,
) -> Result<Figures> {
    let address = free_address();
    input.link_into(&sandbox.path("in"))?;
    sandbox.save("bench.yaml", &workload.pipeline(address));
    settle_disk()?;
    let race = Race { sandbox, workload, input, address, start: Instant::now() };
    if let Some(peer) = peer {
        let daemon = peer.start(workload, sandbox, address)?;
        return race.time(daemon.process(), rsyslog::BUFFER_BYTES * workload.outputs() as u64);
    }
    let runner = sandbox.launch().spawn();
    let held_back = if workload.content == Content::Traces { LAST_EVENT_BYTES } else { 0 };
    let figures = race.time(runner.process(), held_back);
    let figures = figures.map_err(|error| format!("{error}\n{}", runner.log()))?;
    let received = runner.finish().source("bench/in")["received"].clone();
    if received != input.recipe.events {
        return Err(format!("{} events were read as {received}", input.recipe.events).into());
    }
    Ok(figures)
}

struct Race<'a> {
    sandbox: &'a Sandbox,
    workload: &'a Workload,
    input: &'a Input,
    address: SocketAddr,
    start: Instant,
}

impl Race<'_> {
    /// The clock does not wait for the last `held_back` bytes, which only a timer lets out.
    fn time(mut self, process: Process, held_back: u64) -> Result<Figures> {
        let Self { sandbox, workload, input, .. } = self;
        let expected = if workload.routed { &input.by_status[..] } else { &[input.whole] };
        let outputs: Vec<_> =
            (0..expected.len()).map(|n| sandbox.path(format!("out/{n}.log"))).collect();
        if workload.reader == Reader::Tcp {
            let stream = connect(self.address);
            self.start = Instant::now();
            send_file(&input.file(0), &stream)?;
        }
        wait_for_bytes(&outputs, input.whole.bytes.saturating_sub(held_back), POLL)?;
        let (wall, cpu) = (self.start.elapsed(), process.cpu_time());
        wait_for_bytes(&outputs, input.whole.bytes, POLL)?;
        for (digest, output) in expected.iter().zip(&outputs) {
            digest.verify(File::open(output)?, workload.files == 1)?;
        }
        let (events, bytes) = (input.recipe.events, input.bytes);
        Ok(Figures { events, bytes, wall, cpu, peak: process.peak_rss() })
    }
}

/// Sends a file without copying it through this process.
pub fn send_file(path: &Path, stream: &TcpStream) -> Result<()> {
    let file = File::open(path)?;
    while rustix::fs::sendfile(stream, &file, None, 1 << 30)? > 0 {}
    Ok(())
}
