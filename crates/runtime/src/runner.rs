//! A data directory and the pipelines that run on it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use flowctl_channel::Store;
use flowctl_disk::Disk;
use flowctl_event::now_millis;
use flowctl_plugin::Registry;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::Error;
use crate::admin::{self, Admin};
use crate::delivery::Surroundings;
use crate::files::{Compiled, LastGood, Loader, Snapshot, Wanted};
use crate::graph::{Depth, Graph};
use crate::history::History;
use crate::plan::Plan;
use crate::source::Intakes;
use crate::status::{PipelineStatus, Status};

pub struct Options {
    pub registry: Arc<Registry>,
    pub disk: Disk,
    pub data_dir: PathBuf,
    /// Read finite sources to their present end, and start no others.
    pub once: bool,
}

/// What a reload did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reloaded {
    /// False if an atomic reload changed nothing, because a file was rejected.
    pub applied: bool,
    #[serde(flatten)]
    pub plan: Plan,
}

/// Cheap to clone. It starts out with nothing running; the first [`reload`](Self::reload) starts it.
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

struct Shared {
    surroundings: Surroundings,
    admin: Arc<Admin>,
    loader: Arc<Loader>,
    graph: Arc<Mutex<Graph>>,
    /// Held for the whole of a reload, so that reloads take turns.
    turn: Mutex<Turn>,
    history: parking_lot::Mutex<History>,
    started_millis: i64,
}

struct Turn {
    last_good: LastGood,
    newest: Option<Snapshot>,
    restored: bool,
    stopped: bool,
}

impl Runner {
    /// Locks and recovers the data directory.
    pub async fn open(Options { registry, disk, data_dir, once }: Options) -> Result<Self, Error> {
        let last_good = LastGood::open(disk.clone(), &data_dir).await?;
        let store = Store::open(disk.clone(), &data_dir).await?;
        admin::finish_interrupted(&store).await?;
        let intakes = Intakes::new(store.clone());
        let surroundings = Surroundings { store, disk, registry: registry.clone(), intakes };
        let graph = Graph::new(surroundings.clone(), once);
        Ok(Self(Arc::new(Shared {
            admin: Admin::new(surroundings.store.clone(), Some(graph.clone())),
            graph,
            surroundings,
            loader: Arc::new(Loader::new(registry)),
            turn: Mutex::new(Turn { last_good, newest: None, restored: false, stopped: false }),
            history: Default::default(),
            started_millis: now_millis(),
        })))
    }

    pub(crate) fn admin(&self) -> Arc<Admin> {
        self.0.admin.clone()
    }

    /// The scripts and secrets that a [`Snapshot`] should cover.
    pub fn referred(&self) -> BTreeSet<PathBuf> {
        self.0.loader.referred()
    }

    /// Applies each file that can be applied or, if `atomic`, all or none.
    pub async fn reload(&self, snapshot: Snapshot, atomic: bool) -> Result<Reloaded, Error> {
        let mut turn = self.0.turn.lock().await;
        if turn.stopped {
            return Err(Error::Stopping);
        }
        // Reloads can overtake each other on their way here, but older content never follows newer.
        let newer = turn.newest.take().filter(|newest| newest.read_at > snapshot.read_at);
        let snapshot = turn.newest.insert(newer.unwrap_or(snapshot)).clone();
        let environment = snapshot.environment.clone();
        let compiled = self.compile(snapshot, Loader::load).await;
        if let (false, Ok(environment)) = (turn.restored, environment) {
            self.restore(&mut turn, environment).await?;
        }

        let mut graph = self.0.graph.lock().await;
        let wanted = Wanted::new(compiled, graph.specs());
        let prepared = graph.prepare(wanted, Depth::Full).await;
        if !turn.restored || (atomic && !prepared.plan.is_clean()) {
            self.0.history.lock().record(&prepared.plan, false);
            return Ok(Reloaded { applied: false, plan: prepared.plan });
        }
        let (plan, saves) = graph.apply(prepared);
        self.0.history.lock().record(&plan, true);
        self.0.admin.resume_replays(|pipeline| graph.is_running(pipeline));
        let running = graph.specs();
        drop(graph);

        saves.finish().await;
        let mut copies = turn.last_good.copies.clone();
        copies.retain(|name, _| plan.rejected.contains_key(name));
        copies.extend(running.into_iter().map(|(name, pipeline)| (name, pipeline.file.clone())));
        turn.last_good.save(copies).await;
        Ok(Reloaded { applied: true, plan })
    }

    /// What [`reload`](Self::reload) would do.
    pub async fn plan(&self, snapshot: Snapshot) -> Plan {
        let compiled = self.compile(snapshot, Loader::preview).await;
        let mut graph = self.0.graph.lock().await;
        let wanted = Wanted::new(compiled, graph.specs());
        graph.prepare(wanted, Depth::Preview).await.plan
    }

    /// With a snapshot, also says which files differ from what runs.
    pub async fn status(&self, snapshot: Option<Snapshot>) -> Status {
        let mut compiled = None;
        if let Some(snapshot) = snapshot {
            compiled = Some(self.compile(snapshot, Loader::preview).await);
        }
        let graph = self.0.graph.lock().await;
        let (mut pipelines, stranded, running) =
            (graph.pipeline_statuses(), graph.stranded(), graph.specs());
        drop(graph);

        let history = self.0.history.lock();
        for (name, last) in &history.reloads {
            pipelines.entry(name.clone()).or_default().last_reload = Some(last.clone());
        }
        for name in compiled.iter().flat_map(|compiled| compiled.differences(&running)) {
            pipelines.entry(name.clone()).or_default().disk_differs = true;
        }
        for pipeline in pipelines.values_mut() {
            pipeline.healthy = pipeline.troubles().is_empty();
        }
        Status {
            pid: std::process::id(),
            started_millis: self.0.started_millis,
            healthy: history.problems.is_empty()
                && pipelines.values().all(|it: &PipelineStatus| it.healthy),
            problems: history.problems.clone(),
            pipelines,
            stranded,
        }
    }

    /// Holds or releases `PIPELINE/COMPONENT`. A pause lasts through edits, but not a restart.
    pub async fn set_paused(&self, target: &str, paused: bool) -> Result<(), Error> {
        let graph = self.0.graph.lock().await;
        let component = graph.component(target)?;
        if component.paused.send_if_modified(|was| std::mem::replace(was, paused) != paused) {
            component.reporter.info(if paused { "paused" } else { "resumed" });
        }
        let held = graph.outflows().filter(|outflow| paused && outflow.is_read_by(&component));
        let held: Vec<_> = held.cloned().collect();
        drop(graph);
        for outflow in held {
            // Once this returns, the sink has stopped writing.
            let _suspension = outflow.suspend();
            outflow.idle().await;
        }
        Ok(())
    }

    /// Completes when every source has ended and all that they read has been delivered.
    pub async fn completion(&self) {
        self.0.admin.deferred.wait().await;
        let completion = self.0.graph.lock().await.completion();
        completion.await;
    }

    /// Stops everything, saves what is queued, and unlocks the data directory.
    pub async fn stop(&self) -> Result<(), Error> {
        let mut turn = self.0.turn.lock().await;
        turn.stopped = true;
        self.0.admin.stopping.cancel();
        self.0.graph.lock().await.stop().await;
        Ok(self.0.surroundings.store.close().await?)
    }

    async fn restore(
        &self,
        turn: &mut Turn,
        environment: flowctl_config::Environment,
    ) -> Result<(), Error> {
        let (loader, copies) = (self.0.loader.clone(), turn.last_good.copies.clone());
        let previous =
            self.0.surroundings.disk.run(move |_| loader.revive(&copies, &environment)).await;
        self.0.graph.lock().await.restore(previous).await?;
        turn.restored = true;
        Ok(())
    }

    async fn compile(
        &self,
        snapshot: Snapshot,
        how: fn(&Loader, &Snapshot) -> Compiled,
    ) -> Compiled {
        let loader = self.0.loader.clone();
        self.0.surroundings.disk.run(move |_| how(&loader, &snapshot)).await
    }
}
