//! Order, room, cursors and positions on a healthy disk.

use std::path::Path;

use flowctl_channel::{ChannelOptions, Error, Store};
use flowctl_disk::sim::SimDisk;
use flowctl_plugin::PositionChange;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn batches_keep_their_marks_and_count_across_a_power_loss() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "c", file(40_000)).await, intake(&store, "s"));
    for start in (0..600).step_by(20) {
        send(&source, &[&queue], start..start + 20).await;
    }
    let reader = queue.reader();
    let before = reader.next().await.unwrap();
    reader.commit(Some((before[9].mark, DELIVERED)), Some("state".into())).await.unwrap();
    sim.lose_power();

    let store = boot(&sim).await;
    let queue = find_channel(&store, "c").unwrap();
    assert_eq!(queue.stats().queued, 400);
    assert_eq!(queue.stats().oldest_received_millis, Some(before[10].batch.received_millis()));
    assert_eq!(offset_of(&intake(&store, "s")), 600);
    let reader = queue.reader();
    assert_eq!(reader.state().await.unwrap().unwrap(), "state");
    let after = reader.next().await.unwrap();
    assert_eq!(after[0].mark, before[10].mark);
    assert!(after[0].batch.as_lines().is_some());
    assert_eq!(drain(&queue).await, list(200..600));
    rest().await;
    assert_eq!(segments(&sim).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_waiting_senders_share_their_syncs() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "c", file(1 << 30)).await, intake(&store, "s"));
    let mut senders = tokio::task::JoinSet::new();
    for _ in 0..100 {
        let (queue, source) = (queue.clone(), source.clone());
        senders.spawn(async move {
            for number in 0..20 {
                send(&source, &[&queue], number..number + 1).await;
            }
        });
    }
    senders.join_all().await;
    assert!(sim.steps() < 200, "{} writes and syncs for 2,000 batches", sim.steps());
    assert_eq!(drain(&queue).await.len(), 2_000);
}

#[tokio::test(start_paused = true)]
async fn a_full_channel_pushes_back_and_an_empty_one_takes_any_batch() {
    let store = boot(&SimDisk::new(1)).await;
    let (queue, source) = (channel(&store, "c", file(1_000)).await, intake(&store, "s"));
    send(&source, &[&queue], 0..100).await;
    assert!(queue.reserve_unless_full(numbered(0..1)).await.is_none());
    assert!(is_stuck(queue.reserve(numbered(0..1))).await);
    source.committed(source.append(vec![queue.overdraw(numbered(100..101))], Vec::new())).await;

    let route = [&queue];
    let (_, drained) = tokio::join!(send(&source, &route, 101..102), drain(&queue));
    assert_eq!([drained, drain(&queue).await].concat(), list(0..102));
    let room = queue.reserve(numbered(0..1)).await;
    assert!(is_stuck(queue.drained()).await);
    drop(room);
    queue.drained().await;
}

#[tokio::test(start_paused = true)]
async fn the_position_of_a_filtered_batch_rides_on_the_next_record_or_a_checkpoint() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "c", file(1 << 20)).await, intake(&store, "s"));
    source.append(Vec::new(), moved_to(7));
    let room = queue.reserve(numbered(0..1)).await;
    source.committed(source.append(vec![room], Vec::new())).await;

    let source = intake(&boot(&sim).await, "s");
    assert_eq!(offset_of(&source), 7);
    source.append(Vec::new(), moved_to(9));
    rest().await;
    sim.lose_power();
    assert_eq!(offset_of(&intake(&boot(&sim).await, "s")), 9);
}

#[tokio::test(start_paused = true)]
async fn a_superseded_reader_changes_nothing() {
    let store = boot(&SimDisk::new(1)).await;
    let (queue, source) = (channel(&store, "c", file(1 << 20)).await, intake(&store, "s"));
    send(&source, &[&queue], 0..5).await;
    let old = queue.reader();
    let mark = old.next().await.unwrap()[0].mark;
    let (waiting, new) = tokio::join!(old.next(), async { queue.reader() });
    assert!(matches!(waiting, Err(Error::Superseded)));
    old.confirm(mark, DELIVERED);
    assert!(matches!(old.commit(Some((mark, DELIVERED)), None).await, Err(Error::Superseded)));
    assert_eq!(numbers_in(&new.next().await.unwrap()), list(0..5));
}

#[tokio::test(start_paused = true)]
async fn a_new_directory_takes_new_segments_and_the_old_one_drains_and_goes() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let within = |path: &str| ChannelOptions { directory: Some(path.into()), ..file(1 << 20) };
    let (queue, source) = (channel(&store, "c", within("/old")).await, intake(&store, "s"));
    send(&source, &[&queue], 0..5).await;
    queue.configure(label("renamed"), within("/new")).await.unwrap();
    send(&source, &[&queue], 5..10).await;
    assert_eq!((files_under(&sim, "/old").len(), files_under(&sim, "/new").len()), (1, 1));
    sim.lose_power();

    let queue = find_channel(&boot(&sim).await, "renamed").unwrap();
    assert_eq!(drain(&queue).await, list(0..10));
    rest().await;
    assert_eq!(sim.observer().list(Path::new("/old")).unwrap().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn removal_leaves_no_file_and_a_late_batch_undoes_it() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (gone, kept) =
        (channel(&store, "gone", file(9_000)).await, channel(&store, "kept", file(9_000)).await);
    let source = intake(&store, "s");
    send(&source, &[&gone, &kept], 0..5).await;
    assert!(matches!(store.remove_channel(&gone).await, Err(Error::NotEmpty(_))));
    drain(&gone).await;
    store.remove_channel(&gone).await.unwrap();
    store.remove_intake(&source).await.unwrap();

    let store = boot(&sim).await;
    assert_eq!((store.channels().len(), store.intakes().len()), (1, 0));
    let kept = find_channel(&store, "kept").unwrap();
    assert_eq!(drain(&kept).await, list(0..5));
    store.remove_channel(&kept).await.unwrap();
    rest().await;
    assert_eq!(files_under(&sim, "/data"), ["/data/lock", "/data/store"].map(Path::new));

    send(&intake(&store, "late"), &[&kept], 5..6).await;
    assert_eq!(drain(&find_channel(&boot(&sim).await, "kept").unwrap()).await, [5]);
}

#[tokio::test(start_paused = true)]
async fn the_lock_lasts_until_the_store_is_closed() {
    let disk = SimDisk::new(1).boot();
    let open = || Store::open(disk.clone(), Path::new("/data"));
    let first = open().await.unwrap();
    assert!(matches!(open().await, Err(Error::Locked(_))));
    first.close().await.unwrap();
    assert_eq!(open().await.unwrap().id(), first.id());
}

#[tokio::test(start_paused = true)]
async fn unused_channels_and_an_idle_store_cost_no_io() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let steps = sim.steps();
    let (queue, source) = (channel(&store, "c", file(1 << 20)).await, intake(&store, "s"));
    rest().await;
    assert_eq!(sim.steps(), steps);

    send(&source, &[&queue], 0..5).await;
    rest().await;
    let steps = sim.steps();
    rest().await;
    assert_eq!(sim.steps(), steps);
}

#[tokio::test(start_paused = true)]
async fn a_record_carries_only_the_positions_that_changed() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "c", file(1 << 20)).await, intake(&store, "s"));
    let change = &moved_to(1)[0];
    let many = (0..100_000).map(|key| PositionChange { key: key.to_string(), ..change.clone() });
    source.checkpoint(many.collect()).await.unwrap();
    send(&source, &[&queue], 0..1).await;
    assert!(queue.stats().queued_bytes < 200);
    assert_eq!(intake(&boot(&sim).await, "s").positions().len(), 100_001);
}

#[tokio::test(start_paused = true)]
async fn a_batch_commits_in_more_channels_than_can_sync_at_once() {
    let store = boot(&SimDisk::new(1)).await;
    let mut channels = Vec::new();
    for index in 0..50 {
        channels.push(channel(&store, &index.to_string(), file(1 << 20)).await);
    }
    send(&intake(&store, "s"), &channels.iter().collect::<Vec<_>>(), 0..3).await;
    for channel in &channels {
        assert_eq!(drain(channel).await, list(0..3));
    }
}
