//! The real runtime, channels and file sinks, crashed over and over on a simulated disk.
//!
//! `FLOWCTL_CRASH_SEED=N` runs one seed, and prints its story.

mod audit;
mod events;
mod pipeline;
mod rollback;
mod skipped_syncs;
mod story;

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{panic, thread};

use flowctl_disk::sim::SimDisk;
use flowctl_testkit::scaled;

use crate::story::Story;

const DATA_DIR: &str = "/var/lib/flowctl";

type Verdict<T = ()> = flowctl_plugin::Result<T>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}
pub(crate) use ensure;

/// Every fourth seed has a memory channel.
fn story(seed: u64) -> Story {
    Story::new(seed, seed % 4 == 3)
}

/// Tells a story. The runtime survives a panic in a task, but the test does not.
fn judge(story: &Story, sim: &SimDisk) -> Verdict {
    thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    let verdict = story.tell(sim);
    ensure!(!PANICKED.take(), "a task panicked");
    verdict
}

/// Tries the cases from 0 to `count` on all cores, and stops at a failure.
fn first_failure(count: u64, case: impl Fn(u64) -> Verdict + Sync) -> Option<String> {
    let next = AtomicU64::new(0);
    let work = || {
        let mut cases =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&it| it < count);
        let failure = cases.find_map(|it| Some(format!("{it}: {}", case(it).err()?)));
        next.store(count, Relaxed);
        failure
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().find_map(|worker| worker.join().expect("the harness panicked"))
    })
}

#[test]
fn no_seed_loses_repeats_or_tears_an_event() {
    if let Ok(seed) = std::env::var("FLOWCTL_CRASH_SEED") {
        let story = story(seed.parse().unwrap());
        println!("{story:?}");
        return judge(&story, &SimDisk::new(story.seed)).unwrap();
    }
    let seeds = if scaled(10) == 10 { 10_000 } else { 200 };
    let failure = first_failure(seeds, |seed| judge(&story(seed), &SimDisk::new(seed)));
    assert_eq!(failure.map(|it| format!("FLOWCTL_CRASH_SEED={it}")), None);
}

#[test]
fn a_kill_or_power_loss_at_any_step_is_survived() {
    let story = story(0);
    let syncs = story.cut(0, 1 << 32, false).rehearse(&SimDisk::new(story.seed));
    let steps = syncs[0].last().unwrap().step + 2;
    assert!(steps > 100, "{steps} steps cover too little");
    let cases = scaled(2 * steps);
    let failure = first_failure(cases, |case| {
        judge(&story.cut(0, case * steps / cases, case % 2 == 1), &SimDisk::new(story.seed))
    });
    assert_eq!(failure, None);
}

#[test]
fn a_power_loss_never_takes_back_what_a_restart_has_seen() {
    let failure = first_failure(rollback::CASES, |case| rollback::check(case, &SimDisk::new(case)));
    assert_eq!(failure, None);
}
