//! Start, idleness, latency and scale: figures that are not a race through one input.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use flowctl_testkit::{
    Audit, Process, Sandbox, assert_exactly_once, connect, free_address, numbered_lines,
};

use crate::input::{Content, Recipe};
use crate::output::{STALL, settle_disk, size, wait_for_bytes};
use crate::report::{Table, median, mib, millis, quantile, rate, target};
use crate::throughput::send_file;
use crate::workloads::W1;
use crate::{Bench, MEMORY_TARGET, Result};

const OUTPUT: &str = "out/0.log";
const POLL: Duration = Duration::from_micros(100);

pub const SCENARIOS: [(&str, Scenario); 5] = [
    ("idle", idle),
    ("latency", latency),
    ("senders", senders),
    ("backlog", backlog),
    ("many-files", many_files),
];

type Scenario = fn(&mut Bench, &mut Rows) -> Result<()>;

pub fn all(bench: &mut Bench) -> Result<()> {
    let mut rows = Rows(Table::new("Start, latency and scale", "Measure | Result | Target"));
    for (name, scenario) in SCENARIOS {
        if bench.wants(name) {
            settle_disk()?;
            scenario(bench, &mut rows).map_err(|error| format!("{name}: {error}"))?;
        }
    }
    Ok(())
}

pub struct Rows(Table);

impl Rows {
    fn time(&mut self, what: &str, time: Duration, limit_millis: u64) {
        let met = time < Duration::from_millis(limit_millis);
        self.0.row(format!(
            "{what} | {} | {}",
            millis(time),
            target(format!("{limit_millis} ms"), met)
        ));
    }

    fn memory(&mut self, what: &str, bytes: u64, limit: u64) {
        let goal = target(format!("{} MiB", limit >> 20), bytes < limit);
        self.0.row(format!("{what} | {} | {goal}", mib(bytes)));
    }

    /// Watches an idle process for a while.
    fn idle_cpu(&mut self, what: &str, process: Process, watch: Duration) {
        let before = process.cpu_time();
        sleep(watch);
        let percent = 100.0 * (process.cpu_time() - before).div_duration_f64(watch);
        self.0.row(format!("{what} | {percent:.1}% | {}", target("2%", percent < 2.0)));
    }
}

/// A sandbox with a pipeline from TCP to [`OUTPUT`].
fn relay(bench: &Bench, ack: bool, channel: &str) -> (Sandbox, SocketAddr) {
    let (sandbox, address) = (bench.sandbox(), free_address());
    let pipeline = format!(
        "sources: {{in: {{type: netcat, listen: '{address}', ack: {ack}, channels: [c]}}}}\n\
         channels: {{c: {{{channel}}}}}\n\
         sinks: {{out: {{type: file, channel: c, path: ../{OUTPUT}}}}}"
    );
    sandbox.save("bench.yaml", &pipeline);
    (sandbox, address)
}

fn idle(bench: &mut Bench, rows: &mut Rows) -> Result<()> {
    let (sandbox, address) = relay(bench, false, "");
    let starts = (0..9).map(|_| {
        let start = Instant::now();
        let runner = sandbox.launch().spawn();
        while TcpStream::connect(address).is_err() && start.elapsed() < STALL {
            sleep(POLL);
        }
        let took = start.elapsed();
        runner.finish();
        took
    });
    rows.time("From start to listening", median(starts), 20);
    let runner = sandbox.start();
    rows.idle_cpu("Idle CPU", runner.process(), Duration::from_secs(3));
    rows.memory("Idle memory", runner.process().rss(), 15 << 20);
    Ok(())
}

/// How long each of some lone lines takes from `input` to [`OUTPUT`].
fn lone_lines(sandbox: &Sandbox, mut input: impl Write, count: u64) -> Result<Vec<Duration>> {
    let output = [sandbox.path(OUTPUT)];
    let times = (0..count).map(|number| {
        sleep(Duration::from_millis(10));
        let line = numbered_lines(number..number + 1);
        let (before, start) = (size(&output[0]), Instant::now());
        input.write_all(line.as_bytes())?;
        wait_for_bytes(&output, before + line.len() as u64, POLL)?;
        Ok(start.elapsed())
    });
    times.collect()
}

fn latency(bench: &mut Bench, rows: &mut Rows) -> Result<()> {
    for channel in ["memory", "file"] {
        let (sandbox, address) = relay(bench, false, &format!("type: {channel}"));
        let runner = sandbox.start();
        let times = lone_lines(&sandbox, connect(address), 200)?;
        runner.finish();
        assert_exactly_once(&sandbox.read(OUTPUT), 0..200);
        for (which, share) in [("median", 0.5), ("99th percentile", 0.99)] {
            let what = format!("A lone line, TCP → `{channel}` → file, {which}");
            rows.time(&what, quantile(times.iter().copied(), share), 5);
        }
    }
    Ok(())
}

fn senders(bench: &mut Bench, rows: &mut Rows) -> Result<()> {
    const SPELL: Duration = Duration::from_secs(3);
    let (sandbox, address) = relay(bench, true, "");
    let runner = sandbox.start();
    let streams: Vec<_> = (0..100).map(|_| connect(address)).collect();
    let (issued, start) = (AtomicU64::new(0), Instant::now());
    let converse = |mut stream: TcpStream| -> Result<Vec<Duration>> {
        let (mut waits, mut reply) = (Vec::new(), [0; 3]);
        while start.elapsed() < SPELL {
            let (number, sent) = (issued.fetch_add(1, Relaxed), Instant::now());
            stream.write_all(numbered_lines(number..number + 1).as_bytes())?;
            stream.read_exact(&mut reply)?;
            assert_eq!(&reply, b"OK\n");
            waits.push(sent.elapsed());
        }
        Ok(waits)
    };
    let waits = thread::scope(|scope| {
        let threads: Vec<_> = streams.into_iter().map(|it| scope.spawn(|| converse(it))).collect();
        threads
            .into_iter()
            .map(|it| it.join().expect("a sender failed"))
            .collect::<Result<Vec<_>>>()
    })?;
    let (count, took) = (issued.into_inner(), start.elapsed());
    runner.finish();
    Audit::of(&sandbox.read(OUTPUT), 0..count).in_any_order().assert_exactly_once();
    let (speed, wait) = (rate(count as f64 / took.as_secs_f64()), millis(median(waits.concat())));
    rows.0.row(format!(
        "100 senders that each wait for `OK`, `file` channel | {speed} lines a second |"
    ));
    rows.0.row(format!("Their median wait | {wait} |"));
    Ok(())
}

fn backlog(bench: &mut Bench, rows: &mut Rows) -> Result<()> {
    let events = bench.options.lines;
    let input = bench.input(Recipe { content: Content::Access, files: 1, events })?;
    let gib = bench.options.backlog_gib;
    let (sandbox, address) = relay(bench, false, &format!("max_size: {}GiB", 2 * gib + 1));
    let runner = sandbox.start();
    sandbox.flowctl(&["pause", "bench/out"]).assert_success();
    let (stream, copies) = (connect(address), (gib << 30).div_ceil(input.bytes));
    (0..copies).try_for_each(|_| send_file(&input.file(0), &stream))?;
    runner.wait_for_status("the backlog", |it| it.channel("bench/c")["queued"] == copies * events);
    let filling = runner.process().peak_rss();
    runner.kill();
    settle_disk()?;
    for path in sandbox.files("data").iter().filter(|path| path.is_file()) {
        rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?;
    }

    let (output, start) = ([sandbox.path(OUTPUT)], Instant::now());
    let runner = sandbox.launch().spawn();
    wait_for_bytes(&output, 1, POLL)?;
    let what = format!("{gib} GiB backlog");
    rows.time(
        &format!("{what}: first delivery after `kill -9`, cold cache"),
        start.elapsed(),
        1000,
    );
    wait_for_bytes(&output, input.bytes, Duration::from_millis(5))?;
    let peak = filling.max(runner.process().peak_rss());
    drop(runner);
    rows.memory(&format!("{what}: peak memory, filling or draining"), peak, MEMORY_TARGET);
    input.whole.verify(File::open(&output[0])?.take(input.bytes), true)
}

fn many_files(bench: &mut Bench, rows: &mut Rows) -> Result<()> {
    let input = bench.input(Recipe { content: Content::Access, files: 50_000, events: 50_000 })?;
    let sandbox = bench.sandbox();
    input.link_into(&sandbox.path("in"))?;
    let mut recent = File::create(sandbox.path("in/recent.log"))?;
    let pipeline = crate::workloads::Workload { channel: "file", ..W1 }.pipeline(free_address());
    sandbox.save("bench.yaml", &pipeline);
    settle_disk()?;

    let (output, start) = ([sandbox.path(OUTPUT)], Instant::now());
    let runner = sandbox.launch().descriptor_limit(1024).spawn();
    wait_for_bytes(&output, 1, Duration::from_millis(1))?;
    rows.time("50,000 files, 1,024 descriptors: first delivery", start.elapsed(), 5000);
    wait_for_bytes(&output, input.bytes, Duration::from_millis(5))?;
    input.whole.verify(File::open(&output[0])?, false)?;
    sleep(Duration::from_secs(5));
    rows.idle_cpu("50,000 files: idle CPU", runner.process(), Duration::from_secs(15));
    lone_lines(&sandbox, &mut recent, 1)?;
    let slowest = quantile(lone_lines(&sandbox, &mut recent, 100)?, 0.99);
    rows.time("50,000 files: a new line in a recently written one, 99th percentile", slowest, 50);
    rows.memory("50,000 files: peak memory", runner.process().peak_rss(), 100 << 20);
    runner.finish();
    Ok(())
}
