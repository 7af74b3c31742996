//! Shows that the harness can fail: each sync that it reaches is turned off in turn.

use std::collections::BTreeMap;

use flowctl_disk::sim::{SimDisk, SyncSite};

use crate::{first_failure, judge, rollback, story};

/// Some syncs matter only after a kill at one particular step, so the search may have to go far.
const SEEDS: std::ops::Range<u64> = 0..2_000;
/// These reach every site.
const FEWEST_SEEDS: u64 = 20;

#[test]
fn the_harness_fails_without_any_one_sync() {
    // For each site that was reached, how the harness failed without it.
    let mut failures = BTreeMap::<SyncSite, Option<String>>::new();
    for seed in SEEDS.filter(|&seed| story(seed).is_exact()) {
        let mut occasions = BTreeMap::<SyncSite, Vec<_>>::new();
        for (life, syncs) in story(seed).rehearse(&SimDisk::new(seed)).into_iter().enumerate() {
            for call in syncs.into_iter().filter(|call| !only_frees_space(call.site)) {
                let occasion = call.had_work.then_some((life, call.step));
                occasions.entry(call.site).or_default().extend(occasion);
            }
        }
        for (site, occasions) in occasions {
            let failure = failures.entry(site).or_insert_with(|| fail_rollback(site));
            *failure = failure.take().or_else(|| fail_story(site, seed, &occasions));
        }
        if seed >= FEWEST_SEEDS && failures.values().all(Option::is_some) {
            break;
        }
    }
    assert!(failures.len() > 15, "only {} sites were reached", failures.len());
    for (site, failure) in failures {
        let failure = failure.unwrap_or_else(|| panic!("nothing fails without {site}"));
        println!("without {site}: {failure:.100}");
    }
}

/// These syncs keep a power loss from bringing deleted files back. That would waste space, which
/// the audit does not look at.
fn only_frees_space(site: SyncSite) -> bool {
    site.location.file().ends_with("channel/upkeep.rs")
}

fn disk_without(site: SyncSite, seed: u64) -> SimDisk {
    let sim = SimDisk::new(seed);
    sim.skip_sync(site);
    sim
}

fn fail_rollback(site: SyncSite) -> Option<String> {
    first_failure(rollback::CASES, |case| rollback::check(case, &disk_without(site, case)))
}

/// Cuts the power soon after a life and step at which the sync had work, before another sync
/// covers for it.
fn fail_story(site: SyncSite, seed: u64, occasions: &[(usize, u64)]) -> Option<String> {
    let delays = [2, 5, 10, 20, 50, 150];
    first_failure(if occasions.is_empty() { 0 } else { delays.len() as u64 }, |attempt| {
        let (life, step) = occasions[attempt as usize * occasions.len() / delays.len()];
        let story = story(seed).cut(life, step + delays[attempt as usize], true);
        judge(&story, &disk_without(site, seed))
    })
}
