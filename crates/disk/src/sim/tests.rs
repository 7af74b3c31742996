use std::io::ErrorKind;
use std::path::Path;

use super::*;
use crate::Open;

const OLD: [u8; 200] = [1; 200];
const NEW: [u8; 300] = [2; 300];

fn path() -> &'static Path {
    Path::new("/a/b/file")
}

fn with_old_file(seed: u64) -> (SimDisk, Disk) {
    let sim = SimDisk::new(seed);
    let disk = sim.boot();
    disk.create_dirs(Path::new("/a/b")).unwrap();
    disk.replace(path(), &OLD).unwrap();
    (sim, disk)
}

#[test]
fn a_kill_keeps_unsynced_bytes_and_a_power_loss_drops_cuts_or_holes_them() {
    let mut seen = BTreeSet::new();
    for seed in 0..200 {
        let (sim, disk) = with_old_file(seed);
        disk.open(path(), Open::Append).unwrap().append(&[&NEW]).unwrap();
        assert_eq!(sim.boot().read(path()).unwrap().len(), 500);
        assert!(disk.read(path()).is_err());
        sim.lose_power();
        let found = sim.boot().read(path()).unwrap();
        assert_eq!(found[..200], OLD);
        seen.insert((found.len().div_ceil(499), found.len() > 200, found.contains(&0)));
    }
    assert_eq!(seen.len(), 5, "{seen:?}");
}

#[test]
fn a_replacement_is_atomic_at_every_step_and_needs_both_its_syncs() {
    let survives = |skipped: Option<SyncSite>, seed: u64| {
        let sim = SimDisk::new(seed);
        skipped.into_iter().for_each(|site| sim.skip_sync(site));
        let disk = sim.boot();
        disk.create_dirs(Path::new("/a/b")).unwrap();
        let replace = |content: &[u8]| disk.replace(path(), content).is_ok();
        replace(&OLD);
        sim.kill_after(seed % 8);
        let done = replace(&NEW);
        sim.lose_power();
        let found = sim.observer().read(path()).unwrap_or_default();
        (found == NEW || (!done && found == OLD), sim.take_syncs())
    };
    assert!((0..200).all(|seed| survives(None, seed).0));
    let sites: BTreeSet<_> = survives(None, 0).1.iter().map(|call| call.site).collect();
    assert_eq!(sites.len(), 3);
    for site in sites {
        assert!((0..200).any(|seed| !survives(Some(site), seed).0), "{site}");
    }
}

#[test]
fn folders_made_by_a_killed_process_are_synced_by_the_next() {
    for seed in 0..200 {
        let sim = SimDisk::new(seed);
        let disk = sim.boot();
        sim.kill_after(seed % 6);
        disk.create_dirs(Path::new("/a/b")).ok();
        sim.boot().create_dirs(Path::new("/a/b")).unwrap();
        sim.lose_power();
        assert!(sim.observer().metadata(Path::new("/a/b")).is_ok(), "seed {seed}");
    }
}

#[test]
fn pages_of_a_failed_sync_stay_readable_but_are_not_written_later() {
    let (sim, disk) = with_old_file(1);
    let file = disk.open(path(), Open::Write).unwrap();
    file.write_at(0, &[&NEW]).unwrap();
    sim.set_faults(Faults { sync: 1.0, ..Faults::default() });
    assert!(file.sync().is_err());
    sim.set_faults(Faults::default());
    file.sync().unwrap();
    assert_eq!(disk.read(path()).unwrap(), NEW);
    file.drop_cache().unwrap();
    let revealed = disk.read(path()).unwrap();
    assert_ne!(revealed, NEW);
    sim.lose_power();
    assert_eq!(sim.observer().read(path()).unwrap(), revealed);
}

#[test]
fn a_full_disk_takes_what_fits_and_allows_overwriting() {
    let (sim, disk) = with_old_file(1);
    sim.set_faults(Faults { capacity: Some(250), ..Faults::default() });
    let file = disk.open(path(), Open::Write).unwrap();
    assert_eq!(file.write_at(200, &[&NEW]).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(sim.used_bytes(), 250);
    file.write_at(0, &[&NEW[..250]]).unwrap();
}

#[test]
fn a_lock_dies_with_its_process() {
    let (sim, disk) = with_old_file(1);
    let held = disk.try_lock(path()).unwrap();
    assert!(held.is_some() && disk.try_lock(path()).unwrap().is_none());
    assert!(sim.boot().try_lock(path()).unwrap().is_some());
}
