//! `flowctl run --once`: waits for the end, shows progress, and sums up.

use std::io::Write;
use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use flowctl_event::now_millis;
use flowctl_runtime::Runner;
use flowctl_runtime::status::Status;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::task::JoinSet;

use crate::commands::Outcome;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a pipeline may be in trouble and move nothing before the run is given up.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const BAR: &str = "{wide_bar} {bytes}/{total_bytes}, {msg}, {eta} left";

pub async fn run(
    runner: &Runner,
    stop: impl Future<Output = ()>,
    mut tasks: JoinSet<()>,
) -> Outcome {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template(BAR)?);
    let (mut completion, mut stop) = (pin!(runner.completion()), pin!(stop));
    let mut progress = (Totals::default(), Instant::now());
    let unfinished = loop {
        tokio::select! {
            () = &mut completion => break None,
            () = &mut stop => break Some("it was interrupted"),
            () = tokio::time::sleep(PROGRESS_INTERVAL) => {}
        }
        let status = runner.status(None).await;
        let totals = Totals::of(&status);
        bar.set_length(totals.bytes_read + totals.bytes_behind);
        bar.set_position(totals.bytes_read);
        bar.set_message(format!("{} delivered", HumanCount(totals.delivered)));
        if totals != progress.0 || status.healthy {
            progress = (totals, Instant::now());
        } else if progress.1.elapsed() > STALL_LIMIT {
            break Some("nothing moves");
        }
    };
    bar.finish_and_clear();

    let status = runner.status(None).await;
    tasks.shutdown().await;
    runner.stop().await?;
    let Totals { received, delivered, filtered, dead_lettered, dropped, queued, .. } =
        Totals::of(&status);
    let seconds = (now_millis() - status.started_millis) as f64 / 1000.0;
    writeln!(
        anstream::stderr(),
        "{received} received, {delivered} delivered, {filtered} filtered, \
         {dead_lettered} dead-lettered, {dropped} dropped, {queued} queued, in {seconds:.2} s"
    )?;

    let troubles = status
        .pipelines
        .iter()
        .flat_map(|(name, it)| it.troubles().into_iter().map(move |it| format!("{name}: {it}")));
    let reasons: Vec<_> = unfinished.map(String::from).into_iter().chain(troubles).collect();
    if reasons.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    Err(format!("the run is incomplete, and the next one carries on: {}", reasons.join("; "))
        .into())
}

#[derive(Default, PartialEq)]
struct Totals {
    bytes_read: u64,
    bytes_behind: u64,
    received: u64,
    delivered: u64,
    filtered: u64,
    dead_lettered: u64,
    dropped: u64,
    queued: u64,
}

impl Totals {
    fn of(status: &Status) -> Self {
        let mut sum = Self::default();
        for source in status.pipelines.values().flat_map(|pipeline| pipeline.sources.values()) {
            let ledger = &source.ledger;
            sum.bytes_read += source.inputs.iter().map(|input| input.offset).sum::<u64>();
            sum.bytes_behind += source.inputs.iter().map(|input| input.behind).sum::<u64>();
            sum.received += ledger.received;
            sum.filtered += ledger.filtered.values().sum::<u64>();
            sum.dead_lettered += ledger.dead_lettered.values().sum::<u64>();
            sum.dropped += ledger.dropped_in_all();
        }
        for channel in status.pipelines.values().flat_map(|pipeline| pipeline.channels.values()) {
            sum.delivered += channel.stats.delivered;
            sum.dead_lettered += channel.stats.dead_lettered;
            sum.queued += channel.stats.queued;
        }
        sum
    }
}
