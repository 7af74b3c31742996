//! What happens to a machine from its first start to its last stop.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use flowctl_config::{Environment, Listing, PipelineFile};
use flowctl_disk::Disk;
use flowctl_disk::sim::{Faults, SimDisk, SyncCall};
use flowctl_plugin::Registry;
use flowctl_runtime::{Options, Runner, Snapshot};
use flowctl_testkit::Status;
use tokio::time::{sleep, timeout};

use crate::audit::Audit;
use crate::events::{Numbered, SENDERS, Senders};
use crate::pipeline::Pipeline;
use crate::{DATA_DIR, Verdict, ensure};

/// On the simulated clock.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Story {
    pub seed: u64,
    lives: Vec<Life>,
    /// What runs in a last, untroubled life.
    last: Pipeline,
}

/// One run of the process.
#[derive(Clone, Debug)]
pub struct Life {
    /// Each is applied and runs for a time. A clean stop follows the last.
    versions: Vec<(Pipeline, Duration)>,
    new_events: u64,
    faults: Faults,
    /// How much room is left on the disk.
    free_bytes: Option<u64>,
    /// How many steps it takes before it is killed, unless it has stopped by then.
    steps: u64,
    ends_in_power_loss: bool,
}

impl Story {
    pub fn new(seed: u64, uses_memory: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut pipeline = Pipeline::new(rng, uses_memory);
        let lives = (0..rng.usize(2..7)).map(|_| Life::new(rng, &mut pipeline)).collect();
        Self { seed, lives, last: pipeline }
    }

    /// Whether it has only `file` channels, so that nothing may repeat.
    pub fn is_exact(&self) -> bool {
        !self.last.uses_memory
    }

    /// The same story, but this life is the last before the untroubled one, and ends at this step.
    pub fn cut(&self, life: usize, steps: u64, ends_in_power_loss: bool) -> Self {
        let mut lives = self.lives[..life].to_vec();
        lives.push(Life { steps, ends_in_power_loss, ..self.lives[life].clone() });
        Self { lives, ..self.clone() }
    }

    /// Goes through the lives, and returns each one's syncs, with steps counted from its start.
    pub fn rehearse(&self, sim: &SimDisk) -> Vec<Vec<SyncCall>> {
        SENDERS.with(|senders| *senders.lock() = Senders { seed: self.seed, ..Senders::default() });
        let syncs_of = |life: &Life| {
            let start = sim.steps();
            life.live(sim);
            let syncs = sim.take_syncs().into_iter();
            syncs.map(|call| SyncCall { step: call.step - start, ..call }).collect()
        };
        self.lives.iter().map(syncs_of).collect()
    }

    pub fn tell(&self, sim: &SimDisk) -> Verdict {
        self.rehearse(sim);
        sim.set_faults(Faults::default());
        let version = simulate(drain(sim.boot(), &self.last))?;
        sim.lose_power();
        if self.seed.is_multiple_of(2) {
            let revived = simulate(start_with_a_broken_file(sim.boot()))?;
            ensure!(revived == version, "the last good pipeline was lost");
        }
        let senders = SENDERS.with(|senders| std::mem::take(&mut *senders.lock()));
        simulate(Audit::check(sim.boot(), &senders, self.is_exact()))
    }
}

impl Life {
    /// Goes on from `pipeline`, and leaves it as the next life finds it.
    fn new(rng: &mut Rng, pipeline: &mut Pipeline) -> Self {
        let mut chance = || [0.0, 0.0, 0.0, 0.01, 0.08][rng.usize(..5)];
        let faults = Faults { write: chance(), sync: chance(), capacity: None };
        let free_bytes = (rng.u8(..8) == 0).then(|| rng.u64(..20_000));
        // A sink that is replaced while it fails is given up on, and may repeat events.
        let is_healthy = faults.write + faults.sync == 0.0 && free_bytes.is_none();
        let mut versions = Vec::new();
        for edits_left in (0..rng.usize(1..4)).rev() {
            versions.push((pipeline.clone(), Duration::from_millis(rng.u64(..1_200))));
            match rng.u8(..3) {
                0 => pipeline.edit_upstream(rng),
                1 if is_healthy || edits_left == 0 => pipeline.edit_sink(rng),
                _ => {}
            }
        }
        // Early steps are those of recovery.
        let most_steps = [30, 120, 400, 400, 1_500][rng.usize(..5)];
        let (new_events, steps) = (rng.u64(..80), rng.u64(..most_steps));
        Self { versions, new_events, faults, free_bytes, steps, ends_in_power_loss: rng.bool() }
    }

    fn live(&self, sim: &SimDisk) {
        SENDERS.with(|senders| {
            let mut senders = senders.lock();
            senders.logged += self.new_events;
            senders.wire_limit = senders.wire_sent + self.new_events / 2;
        });
        let capacity = self.free_bytes.map(|free| sim.used_bytes() + free);
        sim.set_faults(Faults { capacity, ..self.faults });
        let disk = sim.boot();
        sim.kill_after(self.steps);
        let death = async {
            while sim.is_alive() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        simulate(async {
            // The process may fail to start or to stop. It only must not lose or repeat events.
            tokio::select! {
                biased;
                _ = self.run(disk) => {}
                () = death => {}
            }
            sim.kill();
        });
        if self.ends_in_power_loss {
            sim.lose_power();
        }
    }

    async fn run(&self, disk: Disk) -> Verdict {
        let runner = open(disk).await?;
        for (pipeline, duration) in &self.versions {
            let applied = apply(&runner, pipeline.text()).await;
            sleep(*duration).await;
            if applied.is_err() {
                break;
            }
        }
        Ok(runner.stop().await?)
    }
}

/// Delivers all that is left, checks the ledger, and stops. Returns the pipeline's version.
async fn drain(disk: Disk, pipeline: &Pipeline) -> Verdict<Option<String>> {
    SENDERS.with(|senders| senders.lock().exhausted.clear());
    let runner = open(disk).await?;
    apply(&runner, pipeline.text()).await?;
    let status = async || serde_json::to_value(runner.status(None).await).map(Status);
    let drained = timeout(PATIENCE, async {
        loop {
            sleep(Duration::from_millis(700)).await;
            let is_all_sent = SENDERS.with(|senders| senders.lock().exhausted.len() == 2);
            if is_all_sent && status().await.is_ok_and(|status| status.is_drained()) {
                break;
            }
        }
    });
    let (drained, status) = (drained.await, status().await?);
    ensure!(drained.is_ok(), "the channels do not drain: {:#}", status.0);
    ensure!(status.ledger_faults().is_empty(), "{:?}", status.ledger_faults());
    timeout(PATIENCE, runner.stop()).await??;
    Ok(status.pipeline("p")["version"].as_str().map(String::from))
}

/// Returns the version that runs in its place.
async fn start_with_a_broken_file(disk: Disk) -> Verdict<Option<String>> {
    let runner = open(disk).await?;
    ensure!(apply(&runner, "{".into()).await.is_err(), "a broken file was applied");
    let version = runner.status(None).await.pipelines.remove("p").and_then(|it| it.version);
    runner.stop().await?;
    Ok(version)
}

async fn open(disk: Disk) -> Verdict<Runner> {
    static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(|| {
        let mut registry = Registry::default();
        flowctl_file::register(registry.source::<Numbered>());
        Arc::new(registry)
    });
    let options =
        Options { registry: REGISTRY.clone(), disk, data_dir: DATA_DIR.into(), once: false };
    Ok(Runner::open(options).await?)
}

async fn apply(runner: &Runner, text: String) -> Verdict {
    let path = PathBuf::from("/pipelines/p.yaml");
    let file = PipelineFile { name: "p".into(), path, text, includes: [].into() };
    let snapshot = Snapshot {
        read_at: Instant::now(),
        listing: Listing { files: [("p".into(), Ok(file))].into(), unreadable: Vec::new() },
        environment: Ok(Environment::default()),
        referred: [].into(),
    };
    let plan = runner.reload(snapshot, false).await?.plan;
    ensure!(plan.is_clean(), "the pipeline was rejected: {:?}", plan.rejected);
    Ok(())
}

/// Runs one process. Its tasks end with it, and time passes only when they all wait.
pub fn simulate<T>(process: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().expect("a runtime").block_on(process)
}
