//! Runs workloads against the clock.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flowctl_testkit::flume::Agent;
use flowctl_testkit::{Process, Runner, Sandbox, connect, free_address};

use crate::input::{Content, Input, Recipe};
use crate::output::{settle_disk, wait_for_bytes};
use crate::report::{Table, median, mib, rate, target};
use crate::rsyslog::{self, Rsyslog};
use crate::workloads::{CONTESTS, Contest, FILE_INPUTS, LARGE_FILE, Margin, Reader, W1, Workload};
use crate::{Bench, MEMORY_TARGET, Result, flume};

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

    /// How many times faster and cheaper for each event this is than `theirs`.
    fn beside(&self, theirs: &Self) -> (f64, f64) {
        let cpu = |figures: &Self| figures.cpu.as_secs_f64() / figures.events as f64;
        (self.events_per_second() / theirs.events_per_second(), cpu(theirs) / cpu(self))
    }

    fn cells(&self) -> String {
        let (speed, cpu) = (rate(self.events_per_second()), self.cpu.as_secs_f64());
        format!("{speed} | {cpu:.2} | {}", mib(self.peak))
    }
}

enum Peer {
    Rsyslog(Rsyslog),
    Flume,
}

pub fn contests(bench: &mut Bench) -> Result<()> {
    let mut table = Table::new(
        "Throughput",
        "Workload | Runner | Lines a second | CPU seconds | Peak memory | flowctl's speed, in times \
         this | Times less CPU | Target",
    );
    for Contest { workload, rsyslog, flume } in CONTESTS {
        if !bench.wants(workload.name) {
            continue;
        }
        let (title, ours) = (workload.title, measure(bench, &workload, None)?);
        if workload.name == W1.name {
            bench.w1 = Some(ours);
        }
        let mut own_row = |channel, figures: Figures| {
            let goal = target("64 MiB", figures.peak < MEMORY_TARGET);
            table.row(format!("{title} | flowctl, `{channel}` | {} | | | {goal}", figures.cells()));
        };
        own_row(workload.channel, ours);
        if workload.channel != "file" {
            own_row("file", measure(bench, &Workload { channel: "file", ..workload }, None)?);
        }
        if bench.options.no_peers {
            continue;
        }
        if let Some(margin) = rsyslog {
            let peer = Rsyslog::find()?;
            let version = peer.version();
            let theirs = measure(bench, &workload, Some(&Peer::Rsyslog(peer)))?;
            table.row(format!("{title} | rsyslog {version} | {}", compare(ours, theirs, margin)));
        }
        if let Some(margin) = flume {
            let theirs = measure(bench, &workload, Some(&Peer::Flume))?;
            let note = match flume::share_of_input(&workload) {
                1 => String::new(),
                share => format!(", 1/{share} of the lines"),
            };
            table.row(format!("{title} | Flume 1.11{note} | {}", compare(ours, theirs, margin)));
        }
    }
    Ok(())
}

/// The cells of a peer's row, from its speed on.
fn compare(ours: Figures, theirs: Figures, margin: Margin) -> String {
    let (faster, cheaper) = ours.beside(&theirs);
    let Margin { times_faster, times_less_cpu } = margin;
    let cpu_goal = times_less_cpu.map(|times| format!(", {times}× less CPU")).unwrap_or_default();
    let met = faster >= times_faster && times_less_cpu.is_none_or(|times| cheaper >= times);
    let goal = target(format!("{times_faster}× speed{cpu_goal}"), met);
    format!("{} | {faster:.1} | {cheaper:.1} | {goal}", theirs.cells())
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
fn measure(bench: &mut Bench, workload: &Workload, peer: Option<&Peer>) -> Result<Figures> {
    let share = if let Some(Peer::Flume) = peer { flume::share_of_input(workload) } else { 1 };
    let events = bench.options.lines * workload.length / share;
    let files = workload.files.min(events);
    let input = bench.input(Recipe { content: workload.content, files, events })?;
    let repeats = if workload.length == 1 { bench.options.repeats } else { 1 };
    let runs = (0..repeats).map(|_| run(bench, workload, &input, peer));
    let runs = runs.collect::<Result<Vec<_>>>().map_err(|it| format!("{}: {it}", workload.name))?;
    Ok(Figures {
        wall: median(runs.iter().map(|run| run.wall)),
        cpu: median(runs.iter().map(|run| run.cpu)),
        peak: median(runs.iter().map(|run| run.peak)),
        ..runs[0]
    })
}

fn run(bench: &Bench, workload: &Workload, input: &Input, peer: Option<&Peer>) -> Result<Figures> {
    let (sandbox, address) = (&bench.sandbox(), free_address());
    let outputs = (0..workload.outputs()).map(|n| sandbox.path(format!("out/{n}.log"))).collect();
    let race = Race { workload, input, address, outputs, start: Instant::now() };
    match peer {
        None => race.flowctl(sandbox, &bench.sandbox()),
        Some(Peer::Rsyslog(peer)) => race.rsyslog(sandbox, peer),
        Some(Peer::Flume) => race.flume(sandbox),
    }
}

struct Race<'a> {
    workload: &'a Workload,
    input: &'a Input,
    address: SocketAddr,
    outputs: Vec<PathBuf>,
    start: Instant,
}

impl Race<'_> {
    fn flowctl(mut self, sandbox: &Sandbox, far_end: &Sandbox) -> Result<Figures> {
        let Self { workload, input, address, .. } = self;
        let mut runners = Vec::new();
        if workload.hops {
            far_end.save("bench.yaml", &workload.collector(address, &self.outputs[0]));
            runners.push(far_end.start());
        }
        sandbox.save("bench.yaml", &workload.pipeline(address));
        self.get_set(sandbox)?;
        runners.insert(0, sandbox.launch().spawn());
        let held_back = if workload.content == Content::Traces { LAST_EVENT_BYTES } else { 0 };
        let figures = self.time(&Vec::from_iter(runners.iter().map(Runner::process)), held_back);
        let logs = || String::from_iter(runners.iter().map(Runner::log));
        let figures = figures.map_err(|error| format!("{error}\n{}", logs()))?;
        for runner in runners {
            let received = runner.finish().source("bench/in")["received"].clone();
            if received != input.recipe.events {
                return Err(
                    format!("{} events were read as {received}", input.recipe.events).into()
                );
            }
        }
        Ok(figures)
    }

    fn rsyslog(mut self, sandbox: &Sandbox, peer: &Rsyslog) -> Result<Figures> {
        self.get_set(sandbox)?;
        let daemon = peer.start(self.workload, sandbox, self.address)?;
        self.time(&[daemon.process()], rsyslog::BUFFER_BYTES * self.outputs.len() as u64)
    }

    /// Neither the time nor the CPU that the JVMs take to start is counted. Nor is the time until
    /// the first output, because an idle sink sleeps for seconds.
    fn flume(mut self, sandbox: &Sandbox) -> Result<Figures> {
        let flume::Agents { agents, outputs } = flume::start(self.workload, sandbox, self.address)?;
        let processes = Vec::from_iter(agents.iter().map(Agent::process));
        self.outputs = outputs;
        settle_disk()?;
        let before = cpu_time(&processes);
        self.start = Instant::now();
        self.input.link_into(&sandbox.path("in"))?;
        std::thread::scope(|scope| {
            let first_output =
                || wait_for_bytes(&self.outputs, 1, POLL).map(|()| self.start.elapsed());
            let asleep = scope.spawn(first_output);
            let figures = self.time(&processes, flume::BATCH_BYTES * self.outputs.len() as u64)?;
            let asleep = asleep.join().expect("watching files does not panic")?;
            let wall = figures.wall.saturating_sub(asleep).max(POLL);
            Ok(Figures { wall, cpu: figures.cpu - before, ..figures })
        })
    }

    fn get_set(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.input.link_into(&sandbox.path("in"))?;
        settle_disk()?;
        self.start = Instant::now();
        Ok(())
    }

    /// The clock does not wait for the last `held_back` bytes, which only a timer lets out. CPU
    /// time is that of all `processes`, and memory that of the largest.
    fn time(&self, processes: &[Process], held_back: u64) -> Result<Figures> {
        let (Self { workload, input, outputs, .. }, mut start) = (self, self.start);
        let expected = if workload.routed { &input.by_status[..] } else { &[input.whole] };
        if workload.reader == Reader::Tcp {
            let stream = connect(self.address);
            if workload.content == Content::Posts {
                // A refusal would show as missing output. The thread ends with the server.
                let mut answers = stream.try_clone()?;
                std::thread::spawn(move || std::io::copy(&mut answers, &mut std::io::sink()));
            }
            start = Instant::now();
            send_file(&input.file(0), &stream)?;
        }
        wait_for_bytes(outputs, input.whole.bytes.saturating_sub(held_back), POLL)?;
        let (wall, cpu) = (start.elapsed(), cpu_time(processes));
        wait_for_bytes(outputs, input.whole.bytes, POLL)?;
        for (digest, output) in expected.iter().zip(outputs) {
            digest.verify(File::open(output)?, workload.files == 1)?;
        }
        let peak = processes.iter().map(|process| process.peak_rss()).max().unwrap_or(0);
        Ok(Figures { events: input.recipe.events, bytes: input.bytes, wall, cpu, peak })
    }
}

fn cpu_time(processes: &[Process]) -> Duration {
    processes.iter().map(|process| process.cpu_time()).sum()
}

/// Sends a file without copying it through this process.
pub fn send_file(path: &Path, stream: &TcpStream) -> Result<()> {
    let file = File::open(path)?;
    while rustix::fs::sendfile(stream, &file, None, 1 << 30)? > 0 {}
    Ok(())
}
