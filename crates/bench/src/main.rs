//! Measures flowctl beside its peers, and prints Markdown tables.

mod flume;
mod input;
mod interceptors;
mod output;
mod reload;
mod report;
mod rsyslog;
mod scenarios;
mod throughput;
mod workloads;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::rc::Rc;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use flowctl_testkit::Sandbox;

use crate::input::{Input, Recipe};
use crate::workloads::{CONTESTS, FILE_INPUTS, LARGE_FILE};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MEMORY_TARGET: u64 = 64 << 20;

/// Measures flowctl beside rsyslog and Flume. A wrong output fails the run; a missed target is marked.
#[derive(Parser)]
struct Options {
    /// What to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(workload_names()))]
    workloads: Vec<String>,
    /// Events in each input
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u64).range(1000..))]
    lines: u64,
    /// Runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    repeats: u64,
    /// Leave out rsyslog and Flume
    #[arg(long)]
    no_peers: bool,
    /// The size of the `backlog` workload
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
    backlog_gib: u64,
    /// The flowctl to measure [default: a fresh release build]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// A folder on the disk to measure [default: beside this program, as /tmp may be in memory]
    #[arg(long)]
    scratch: Option<PathBuf>,
}

fn workload_names() -> impl Iterator<Item = &'static str> {
    let raced = CONTESTS.map(|it| it.workload).into_iter().chain(FILE_INPUTS).chain([LARGE_FILE]);
    let scenarios = scenarios::SCENARIOS.map(|(name, _)| name);
    raced.map(|it| it.name).chain(scenarios).chain(["reload", "interceptors"])
}

struct Bench {
    options: Options,
    binary: PathBuf,
    input: Option<Rc<Input>>,
    w1: Option<throughput::Figures>,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        let chosen = &self.options.workloads;
        chosen.is_empty() || chosen.iter().any(|it| it == name)
    }

    fn sandbox(&self) -> Sandbox {
        Sandbox::new(&self.binary)
    }

    /// Only the latest input is kept, to spare the disk and the page cache.
    fn input(&mut self, recipe: Recipe) -> Result<Rc<Input>> {
        let kept = self.input.take().filter(|input| input.recipe == recipe);
        let input = kept.map_or_else(|| Input::generate(recipe).map(Rc::new), Ok)?;
        Ok(self.input.insert(input).clone())
    }
}

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(options: Options) -> Result<ExitCode> {
    if cfg!(debug_assertions) {
        return Err("a debug build measures nothing useful: pass --release to cargo".into());
    }
    let own_folder = std::env::current_exe()?.with_file_name("");
    let binary = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => build_flowctl().map(|()| own_folder.join("flowctl"))?,
    };
    let scratch = std::path::absolute(options.scratch.as_ref().unwrap_or(&own_folder))?;
    let _ = tempfile::env::override_temp_dir(&scratch);

    let cpu = std::fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpu.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let (cpu, cores) = (cpu.unwrap_or("unknown"), std::thread::available_parallelism()?);
    println!("{cores} cores ({cpu}), {} lines, median of {}.", options.lines, options.repeats);

    let mut bench = Bench { options, binary, input: None, w1: None };
    throughput::contests(&mut bench)?;
    reload::all(&mut bench)?;
    scenarios::all(&mut bench)?;
    throughput::file_inputs(&mut bench)?;
    interceptors::all(&mut bench)?;
    Ok(ExitCode::SUCCESS)
}

fn build_flowctl() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--package", "flowctl"]);
    // `cargo run` sets these for this program. Build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    let status = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?;
    if status.success() { Ok(()) } else { Err("flowctl did not build".into()) }
}
