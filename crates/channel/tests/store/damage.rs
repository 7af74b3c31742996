//! Files that changed after they were synced.

use std::path::{Path, PathBuf};

use flowctl_channel::{ChannelOptions, Error, Store};
use flowctl_disk::Open;
use flowctl_disk::sim::SimDisk;

use crate::support::*;

/// Five batches of ten events in channels `a` and `b`, left by a kill or a clean stop.
async fn stored(is_clean: bool) -> SimDisk {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (a, b) =
        (channel(&store, "a", file(1 << 20)).await, channel(&store, "b", file(1 << 20)).await);
    let source = intake(&store, "s");
    source.checkpoint(Vec::new()).await.unwrap();
    for start in (0..50).step_by(10) {
        send(&source, &[&a, &b], start..start + 10).await;
    }
    if is_clean {
        store.close().await.unwrap();
    }
    sim.kill();
    sim
}

fn edit(sim: &SimDisk, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let disk = sim.observer();
    let mut bytes = disk.read(path).unwrap();
    change(&mut bytes);
    let file = disk.open(path, Open::Write).unwrap();
    file.set_len(0).and_then(|()| file.write_at(0, &[&bytes])).unwrap();
}

fn small_files(sim: &SimDisk) -> Vec<PathBuf> {
    let mut files = files_under(sim, "/data");
    files.retain(|path| path.extension().is_none() && !path.ends_with("lock"));
    files
}

#[tokio::test(start_paused = true)]
async fn any_damaged_byte_costs_its_own_record_at_most() {
    let sim = stored(true).await;
    let len = sim.observer().read(&segments(&sim)[0]).unwrap().len();
    for (offset, is_clean) in (0..len).step_by(7).zip([true, false].into_iter().cycle()) {
        let sim = stored(is_clean).await;
        edit(&sim, &segments(&sim)[0], |bytes| bytes[offset] ^= 0x40);

        let store = boot(&sim).await;
        let a = find_channel(&store, "a").unwrap();
        assert_eq!(a.stats().queued, 50, "offset {offset}");
        let found = a.verify(drop).await.unwrap();
        let (numbers, damaged) = (drain(&a).await, a.stats().damaged);
        assert_eq!(damaged, if offset < 32 { 0 } else { 10 }, "offset {offset}");
        assert_eq!((found.events, found.damage.len() as u64), (50 - damaged, damaged / 10));
        assert!(numbers.is_sorted() && numbers.len() as u64 == found.events);
        assert_eq!(files_under(&sim, "/data/damaged").len(), found.damage.len());
        assert_eq!(drain(&find_channel(&store, "b").unwrap()).await, list(0..50));
        assert_eq!(offset_of(&intake(&store, "s")), 50);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_or_missing_segment_is_counted_and_the_channel_goes_on() {
    for (kept, delivered) in [(Some(0.5), 20), (Some(0.0), 0), (None, 0)] {
        let sim = stored(true).await;
        let path = &segments(&sim)[0];
        match kept {
            Some(share) => {
                edit(&sim, path, |bytes| bytes.truncate((bytes.len() as f64 * share) as usize))
            }
            None => sim.observer().remove_file(path).unwrap(),
        }
        let store = boot(&sim).await;
        let a = find_channel(&store, "a").unwrap();
        send(&intake(&store, "s"), &[&a], 50..51).await;
        assert_eq!(drain(&a).await, [list(0..delivered), vec![50]].concat());
        assert_eq!(a.stats().damaged, 50 - delivered);
    }
}

#[tokio::test(start_paused = true)]
async fn damage_to_one_copy_of_every_small_file_loses_nothing() {
    for (copy, offset) in [(0, 8), (0, 40), (1, 8), (1, 40)] {
        let sim = stored(true).await;
        let store = boot(&sim).await;
        drain(&find_channel(&store, "a").unwrap()).await;
        store.close().await.unwrap();
        for path in small_files(&sim) {
            edit(&sim, &path, |bytes| {
                let start = bytes.len() / 2 * copy;
                bytes[start + offset] ^= 0x40;
            });
        }
        let again = boot(&sim).await;
        assert_eq!(again.id(), store.id());
        assert_eq!(offset_of(&intake(&again, "s")), 50);
        assert_eq!(drain(&find_channel(&again, "a").unwrap()).await, list(0..0));
        assert_eq!(drain(&find_channel(&again, "b").unwrap()).await, list(0..50));
    }
}

#[tokio::test(start_paused = true)]
async fn no_event_is_lost_with_any_small_file_or_with_all_of_them() {
    let files = small_files(&stored(true).await);
    let choices = files.chunks(1).chain([&files[..]]);
    for (destroyed, is_clean) in choices.flat_map(|choice| [(choice, true), (choice, false)]) {
        let sim = stored(is_clean).await;
        destroyed.iter().for_each(|path| edit(&sim, path, |bytes| bytes.fill(0xAA)));
        let store = boot(&sim).await;
        assert!(destroyed.len() > 1 || find_channel(&store, "a").is_some());
        assert_eq!(store.channels().len(), 2);
        for channel in store.channels() {
            assert_eq!(drain(&channel).await, list(0..50), "{destroyed:?}");
        }
        store.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_format_is_refused_by_name_and_left_untouched() {
    for path in small_files(&stored(false).await) {
        let sim = stored(false).await;
        edit(&sim, &path, |bytes| {
            let half = bytes.len() / 2;
            (bytes[8], bytes[half + 8]) = (2, 2);
        });
        let read = |file: PathBuf| (sim.observer().read(&file).unwrap(), file);
        let contents = || files_under(&sim, "/").into_iter().map(read).collect::<Vec<_>>();
        let before = contents();
        let error = Store::open(sim.boot(), Path::new("/data")).await.err().unwrap().to_string();
        assert!(
            error.starts_with(&format!("{} is in format version 2", path.display())),
            "{error}"
        );
        assert_eq!(contents(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_on_a_missing_volume_is_not_written_off() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let options = ChannelOptions { directory: Some("/volume".into()), ..file(1 << 20) };
    send(&intake(&store, "s"), &[&channel(&store, "c", options).await], 0..5).await;
    store.close().await.unwrap();

    let (here, away) = (Path::new("/volume"), Path::new("/away"));
    sim.observer().rename(here, away).unwrap();
    assert!(matches!(
        Store::open(sim.boot(), Path::new("/data")).await,
        Err(Error::MissingFolder { .. })
    ));
    sim.observer().rename(away, here).unwrap();
    assert_eq!(drain(&find_channel(&boot(&sim).await, "c").unwrap()).await, list(0..5));
}
