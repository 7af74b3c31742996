//! `flowctl run`.

mod once;
mod process;

use std::io;
use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use flowctl_disk::Disk;
use flowctl_plugin::Registry;
use flowctl_runtime::control::Server;
use flowctl_runtime::plan::Action;
use flowctl_runtime::{Files, Options, Runner, Service, secure_data_dir};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use super::Outcome;
use super::plan::print_rejections;
use crate::cli::Global;
use crate::logging;

#[derive(Args)]
pub struct Run {
    /// Pipeline files, or folders of them
    #[arg(default_value = "pipelines", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read files and finite sources to their present end, deliver everything, and exit
    #[arg(long)]
    once: bool,
    /// Apply edits only on `flowctl reload` or SIGHUP
    #[arg(long)]
    no_watch: bool,
}

impl Run {
    pub fn execute(self, global: &Global, registry: Arc<Registry>) -> Outcome {
        logging::start();
        process::raise_descriptor_limit();
        process::tune_allocator();
        let files = Files {
            paths: self.paths.iter().map(absolute).collect::<Result<_, _>>()?,
            env_file: global.env_file.as_ref().map(absolute).transpose()?,
        };
        let data_dir = absolute(global.data_dir_to_run_in())?;
        let options = Options { registry, disk: Disk::os(), data_dir, once: self.once };

        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(self.run(files, options));
        // A thread may be stuck for ever on a destination that was given up.
        runtime.shutdown_background();
        outcome
    }

    async fn run(self, files: Files, options: Options) -> Outcome {
        let stop = stop_signal()?;
        let hangups = signal(SignalKind::hangup())?;
        let data_dir = options.data_dir.clone();
        secure_data_dir(&data_dir)?;
        let service = Service { runner: Runner::open(options).await?, files };
        let server = Server::bind(&data_dir)?;

        let snapshot = service.snapshot().await;
        let started = service.runner.reload(snapshot.clone(), self.once).await?;
        let runs_any = started.plan.pipelines.iter().any(|it| it.action != Action::Removed);
        if !started.applied || !(runs_any || started.plan.is_clean()) {
            print_rejections(&started.plan)?;
            service.runner.stop().await?;
            return Ok(ExitCode::FAILURE);
        }
        if !runs_any {
            tracing::warn!("there is no pipeline file yet");
        }

        let mut tasks = JoinSet::new();
        tasks.spawn(server.serve(service.clone()));
        if self.once {
            return once::run(&service.runner, stop, tasks).await;
        }
        tasks.spawn(reload_on(hangups, service.clone()));
        if !self.no_watch {
            tasks.spawn(service.clone().watch(snapshot, !started.plan.is_clean()));
        }

        stop.await;
        tracing::info!("stopping");
        // The socket goes before the lock does, or it could take the next runner's with it.
        tasks.shutdown().await;
        service.runner.stop().await?;
        tracing::info!("stopped");
        Ok(ExitCode::SUCCESS)
    }
}

async fn reload_on(mut hangups: Signal, service: Service) {
    while hangups.recv().await.is_some() {
        let reloaded = service.runner.reload(service.snapshot().await, false).await;
        if reloaded.is_ok_and(|it| it.plan.is_clean() && it.plan.changes().next().is_none()) {
            tracing::info!("reloaded: no changes");
        }
    }
}

/// Completes on SIGTERM or Ctrl-C. Later ones are ignored, since a stop ends by itself.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
