use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flowctl_channel::{Channel, ChannelOptions, ChannelStats, Exit, Intake, Label, Store};
use flowctl_disk::sim::SimDisk;
use flowctl_event::Batch;
use flowctl_plugin::{Parcel, Position, PositionChange};

pub const DELIVERED: Exit = Exit::Delivered { dead_lettered: 0 };

pub fn label(name: &str) -> Label {
    Label { pipeline: "p".into(), name: name.into() }
}

pub fn file(max_bytes: u64) -> ChannelOptions {
    ChannelOptions { durable: true, max_bytes, directory: None, consumer: None }
}

pub fn memory(max_bytes: u64) -> ChannelOptions {
    ChannelOptions { durable: false, ..file(max_bytes) }
}

/// Kills whatever ran on the disk, and opens its store.
pub async fn boot(sim: &SimDisk) -> Store {
    Store::open(sim.boot(), Path::new("/data")).await.unwrap()
}

pub fn find_channel(store: &Store, name: &str) -> Option<Channel> {
    store.channels().into_iter().find(|channel| channel.label() == label(name))
}

pub async fn channel(store: &Store, name: &str, options: ChannelOptions) -> Channel {
    match find_channel(store, name) {
        Some(found) => found,
        None => store.create_channel(label(name), options).await.unwrap(),
    }
}

pub fn intake(store: &Store, name: &str) -> Intake {
    let found = store.intakes().into_iter().find(|intake| intake.label() == label(name));
    found.unwrap_or_else(|| store.create_intake(label(name), "test"))
}

pub fn numbered(numbers: Range<u64>) -> Batch {
    Batch::from_bodies(numbers.map(|number| format!("event {number:06}")))
}

pub fn numbers_in(parcels: &[Parcel]) -> Vec<u64> {
    let bodies = parcels.iter().flat_map(|parcel| parcel.batch.bodies());
    bodies.map(|body| str::from_utf8(&body[6..12]).unwrap().parse().unwrap()).collect()
}

pub fn moved_to(offset: u64) -> Vec<PositionChange> {
    vec![PositionChange::set("in", Position { name: "in".into(), offset, detail: Vec::new() })]
}

pub fn offset_of(intake: &Intake) -> u64 {
    intake.positions().get("in").map_or(0, |position| position.offset)
}

/// Appends one batch to each channel, and moves the position past it.
pub async fn append(intake: &Intake, channels: &[&Channel], numbers: Range<u64>) -> u64 {
    let mut rooms = Vec::new();
    for channel in channels {
        rooms.push(channel.reserve(numbered(numbers.clone())).await);
    }
    intake.append(rooms, moved_to(numbers.end))
}

pub async fn send(intake: &Intake, channels: &[&Channel], numbers: Range<u64>) -> u64 {
    intake.committed(append(intake, channels, numbers).await).await
}

/// Confirms all that is queued, and checks the ledger.
pub async fn drain(channel: &Channel) -> Vec<u64> {
    let (reader, mut numbers) = (channel.reader(), Vec::new());
    loop {
        let parcels = reader.queued().await.unwrap();
        let Some(last) = parcels.last() else { break };
        numbers.extend(numbers_in(&parcels));
        reader.confirm(last.mark, DELIVERED);
    }
    assert_balanced(channel);
    numbers
}

pub fn assert_balanced(channel: &Channel) {
    let stats @ ChannelStats { queued, delivered, moved, discarded, damaged, .. } = channel.stats();
    let out = delivered + stats.dead_lettered + moved + discarded + damaged + stats.unsynced;
    assert_eq!(stats.recovered + stats.entered, queued + out, "{stats:?}");
}

pub fn list(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// Lets the janitor do all that it has to.
pub async fn rest() {
    tokio::time::sleep(Duration::from_secs(10)).await;
}

pub async fn is_stuck<T>(work: impl Future<Output = T>) -> bool {
    tokio::time::timeout(Duration::from_secs(30), work).await.is_err()
}

pub fn files_under(sim: &SimDisk, path: impl Into<PathBuf>) -> Vec<PathBuf> {
    let (disk, path) = (sim.observer(), path.into());
    match disk.metadata(&path) {
        Ok(found) if found.is_dir => {
            let names = disk.list(&path).unwrap();
            names.into_iter().flat_map(|name| files_under(sim, path.join(name))).collect()
        }
        Ok(_) => vec![path],
        Err(_) => Vec::new(),
    }
}

pub fn segments(sim: &SimDisk) -> Vec<PathBuf> {
    let mut files = files_under(sim, "/");
    files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    files
}
