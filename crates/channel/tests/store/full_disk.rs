//! A disk with no space left.

use flowctl_channel::Error;
use flowctl_disk::sim::{Faults, SimDisk};

use crate::support::*;

fn leave_free(sim: &SimDisk, bytes: u64) {
    sim.set_faults(Faults { capacity: Some(sim.used_bytes() + bytes), ..Faults::default() });
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_admits_nothing_keeps_draining_and_resumes() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (a, b) =
        (channel(&store, "a", file(1 << 30)).await, channel(&store, "b", file(1 << 30)).await);
    let source = intake(&store, "s");
    source.checkpoint(Vec::new()).await.unwrap();
    send(&source, &[&a, &b], 0..500).await;
    leave_free(&sim, 3_000);

    let ticket = append(&source, &[&a, &b], 500..600).await;
    assert!(is_stuck(source.committed(ticket)).await);
    assert!([&a, &b].iter().any(|channel| channel.stats().problem.is_some()));
    for channel in [&a, &b] {
        assert!(channel.reserve_unless_full(numbered(0..1)).await.is_none());
    }
    assert_eq!(segments(&sim).len(), 2);

    for channel in [&a, &b] {
        let reader = channel.reader();
        let parcels = reader.next().await.unwrap();
        assert_eq!(numbers_in(&parcels), list(0..500));
        reader.commit(Some((parcels[0].mark, DELIVERED)), None).await.unwrap();
    }
    send(&source, &[&a, &b], 600..610).await;
    for channel in [&a, &b] {
        assert_eq!(drain(channel).await, list(500..610));
        assert_eq!(channel.stats().problem, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_opens_on_a_full_disk_and_new_positions_use_the_spare_space() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let queue = channel(&store, "c", file(1 << 30)).await;
    send(&intake(&store, "s"), &[&queue], 0..60_000).await;
    rest().await;
    send(&intake(&store, "unsaved"), &[&queue], 60_000..60_001).await;
    leave_free(&sim, 0);

    let store = boot(&sim).await;
    assert_eq!(offset_of(&intake(&store, "unsaved")), 60_001);
    assert_eq!(drain(&find_channel(&store, "c").unwrap()).await, list(0..60_001));
    store.close().await.unwrap();
    assert_eq!(segments(&sim).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stop_on_a_full_disk_says_what_it_could_not_keep_and_leaves_the_position() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "m", memory(1 << 20)).await, intake(&store, "s"));
    source.checkpoint(moved_to(1)).await.unwrap();
    send(&source, &[&queue], 1..6).await;
    leave_free(&sim, 0);
    assert!(matches!(store.close().await, Err(Error::Unstored { events: 5, .. })));
    assert_eq!(offset_of(&intake(&boot(&sim).await, "s")), 1);
}
