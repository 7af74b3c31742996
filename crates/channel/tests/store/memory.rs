//! Memory channels, and changes of type.

use flowctl_disk::sim::SimDisk;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_position_moves_only_once_the_memory_channel_has_delivered() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (fast, kept) =
        (channel(&store, "m", memory(1 << 20)).await, channel(&store, "f", file(1 << 20)).await);
    let source = intake(&store, "s");
    let first = send(&source, &[&fast, &kept], 0..5).await;
    assert!(is_stuck(source.safe(first)).await);
    drain(&fast).await;
    source.safe(first).await;
    send(&source, &[&fast], 5..8).await;
    send(&source, &[&kept], 8..9).await;
    rest().await;
    assert_eq!(offset_of(&source), 9);
    assert_eq!(offset_of(&intake(&boot(&sim).await, "s")), 5);
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_memory_events_with_their_positions_and_they_come_first() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "m", memory(1 << 20)).await, intake(&store, "s"));
    send(&source, &[&queue], 0..3).await;
    drain(&queue).await;
    send(&source, &[&queue], 3..9).await;
    store.close().await.unwrap();
    sim.lose_power();

    let store = boot(&sim).await;
    let (queue, source) = (find_channel(&store, "m").unwrap(), intake(&store, "s"));
    assert_eq!(offset_of(&source), 9);
    send(&source, &[&queue], 9..12).await;
    assert_eq!(drain(&queue).await, list(3..12));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_type_keeps_the_order_and_makes_queued_events_durable() {
    let sim = SimDisk::new(1);
    let store = boot(&sim).await;
    let (queue, source) = (channel(&store, "c", file(1 << 20)).await, intake(&store, "s"));
    send(&source, &[&queue], 0..3).await;
    queue.configure(label("c"), memory(1 << 20)).await.unwrap();
    let ticket = send(&source, &[&queue], 3..6).await;
    queue.configure(label("c"), file(1 << 20)).await.unwrap();
    source.safe(ticket).await;
    send(&source, &[&queue], 6..9).await;
    sim.lose_power();

    let store = boot(&sim).await;
    assert_eq!(offset_of(&intake(&store, "s")), 9);
    assert_eq!(drain(&find_channel(&store, "c").unwrap()).await, list(0..9));
}

#[tokio::test(start_paused = true)]
async fn released_batches_free_room_and_their_loss_asks_for_a_rewind() {
    let store = boot(&SimDisk::new(1)).await;
    let (queue, source) = (channel(&store, "m", memory(600)).await, intake(&store, "s"));
    send(&source, &[&queue], 0..2).await;
    drain(&queue).await;
    send(&source, &[&queue], 2..5).await;
    let reader = queue.reader();
    let mark = reader.next().await.unwrap()[0].mark;
    assert!(is_stuck(queue.reserve(numbered(0..1))).await);
    reader.release(mark);
    send(&source, &[&queue], 5..6).await;
    assert_eq!(queue.stats().queued, 4);
    assert!(is_stuck(source.needs_rewind()).await);

    assert_eq!(drain(&queue).await, [5]);
    assert_eq!(queue.stats().unsynced, 3);
    source.needs_rewind().await;
    source.rewind();
    assert_eq!(offset_of(&source), 2);
    let ticket = send(&source, &[&queue], 2..6).await;
    drain(&queue).await;
    source.safe(ticket).await;
    assert_eq!(offset_of(&source), 6);
}

#[tokio::test(start_paused = true)]
async fn a_sparse_selection_is_charged_for_its_own_rows() {
    let store = boot(&SimDisk::new(1)).await;
    let queue = channel(&store, "m", memory(1 << 20)).await;
    let room = queue.reserve(numbered(0..10_000).select(&[7])).await;
    intake(&store, "s").append(vec![room], Vec::new());
    assert!(queue.stats().queued_bytes < 1_000);
    assert_eq!(drain(&queue).await, [7]);
}
