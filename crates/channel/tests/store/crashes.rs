//! Seeded workloads with kills, power losses, failing writes and edits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use flowctl_channel::{Channel, ChannelOptions, Intake, Result, Store};
use flowctl_disk::sim::{Faults, SimDisk};
use flowctl_event::Batch;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::*;

const CHANNELS: [&str; 3] = ["a", "b", "c"];
const SOURCES: [&str; 2] = ["x", "y"];
const EVENTS: u64 = 150;

/// A source, a number, and a bit for each channel that it was routed to on this reading.
type Event = (usize, u64, u8);

#[derive(Default)]
struct World {
    /// What each sink has written. Its commit record says how much of that counts.
    outputs: [Vec<Event>; 3],
    confirmed: BTreeSet<Event>,
}

fn is_filtered(number: u64) -> bool {
    number % 20 >= 15
}

/// Reads on from the saved position, and routes differently each time.
async fn source(
    index: usize,
    intake: Intake,
    channels: Vec<Channel>,
    world: Arc<Mutex<World>>,
    mut rng: Rng,
) {
    let (mut next, mut confirmations) = (offset_of(&intake), JoinSet::new());
    while next < EVENTS {
        let end = EVENTS.min(next + rng.u64(1..6));
        let numbers = (next..end).filter(|&number| !is_filtered(number));
        let routes = rng.u8(1..8);
        let events: Vec<Event> = numbers.map(|number| (index, number, routes)).collect();
        // Some batches are large enough to be written while a sync runs.
        let width = if rng.u8(..100) == 0 { 50_000 } else { rng.usize(..300) };
        let bodies = events.iter().map(|(s, n, r)| format!("{s} {n} {r} {}", ".".repeat(width)));
        let batch = Batch::from_bodies(bodies);
        let mut rooms = Vec::new();
        for (_, channel) in channels.iter().enumerate().filter(|(bit, _)| routes >> bit & 1 == 1) {
            rooms.push(channel.reserve(batch.clone()).await);
        }
        let (ticket, intake, world) =
            (intake.append(rooms, moved_to(end)), intake.clone(), world.clone());
        confirmations.spawn(async move {
            intake.safe(ticket).await;
            world.lock().confirmed.extend(events);
        });
        next = end;
        let longest_pause = if rng.u8(..10) == 0 { 900 } else { 4 };
        sleep(Duration::from_millis(rng.u64(..longest_pause))).await;
    }
    confirmations.join_all().await;
}

async fn sink(index: usize, channel: &Channel, world: &Mutex<World>) -> Result<()> {
    let reader = channel.reader();
    let state = reader.state().await?;
    let kept = state.map_or(0, |state| str::from_utf8(&state).unwrap().parse().unwrap());
    {
        let output = &mut world.lock().outputs[index];
        assert!(kept <= output.len(), "a commit came back after its output was cut off");
        output.truncate(kept);
    }
    loop {
        let parcels = reader.next().await?;
        let len = {
            let output = &mut world.lock().outputs[index];
            for body in parcels.iter().flat_map(|parcel| parcel.batch.bodies()) {
                let mut fields = str::from_utf8(body).unwrap().split(' ');
                let mut field = || fields.next().unwrap().parse::<u64>().unwrap();
                output.push((field() as usize, field(), field() as u8));
            }
            output.len()
        };
        let mark = parcels.last().unwrap().mark;
        reader.commit(Some((mark, DELIVERED)), Some(len.to_string().into())).await?;
        assert_balanced(channel);
    }
}

fn options(rng: &mut Rng, with_memory: bool) -> ChannelOptions {
    ChannelOptions {
        durable: !with_memory || rng.bool(),
        directory: [None, None, Some("/one".into()), Some("/two".into())][rng.usize(..4)].clone(),
        ..file(rng.u64(2_000..60_000))
    }
}

/// Runs a process until it dies, or has delivered everything.
async fn live(
    sim: &SimDisk,
    world: &Arc<Mutex<World>>,
    rng: &mut Rng,
    with_memory: bool,
    fatal_step: Option<u64>,
) -> Result<Store> {
    let disk = sim.boot();
    fatal_step.inspect(|&step| sim.kill_after(step));
    let store = Store::open(disk, Path::new("/data")).await?;
    let mut channels = Vec::new();
    for name in CHANNELS {
        channels.push(match find_channel(&store, name) {
            Some(found) => found,
            None => store.create_channel(label(name), options(rng, with_memory)).await?,
        });
    }
    let (mut sources, mut others) = (JoinSet::new(), JoinSet::new());
    for (index, name) in SOURCES.into_iter().enumerate() {
        sources.spawn(source(
            index,
            intake(&store, name),
            channels.clone(),
            world.clone(),
            rng.fork(),
        ));
    }
    for (index, channel) in channels.iter().cloned().enumerate() {
        let (world, mut rng, edited) = (world.clone(), rng.fork(), channel.clone());
        let mut edits = rng.fork();
        others.spawn(async move {
            loop {
                sleep(Duration::from_millis(rng.u64(..400))).await;
                // A sink is replaced now and then, whatever it is doing.
                let lifetime = Duration::from_millis(rng.u64(..2_000));
                let _ = tokio::time::timeout(lifetime, sink(index, &channel, &world)).await;
            }
        });
        others.spawn(async move {
            loop {
                sleep(Duration::from_millis(edits.u64(..3_000))).await;
                let _ = edited.configure(edited.label(), options(&mut edits, with_memory)).await;
            }
        });
    }
    let stop_at = (fatal_step.is_some() && rng.u8(..5) == 0).then(|| rng.u32(..100));
    for tick in 0.. {
        assert!(tick < 100_000, "no progress");
        while let Some(ended) = sources.try_join_next().or_else(|| others.try_join_next()) {
            ended.unwrap();
        }
        let is_done = sources.is_empty() && channels.iter().all(|one| one.stats().queued == 0);
        if is_done || !sim.is_alive() || stop_at == Some(tick) {
            break;
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(store)
}

fn simulate(seed: u64) {
    let (sim, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
    let (world, with_memory) = (Arc::<Mutex<World>>::default(), seed.is_multiple_of(3));
    for lives_left in (0..rng.u32(2..9)).rev() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            if lives_left > 0 {
                let chance = [0.0, 0.0, 0.02, 0.1][rng.usize(..4)];
                sim.set_faults(Faults { write: chance / 2.0, sync: chance, capacity: None });
                let most_steps = [20, 150, 500][rng.usize(..3)];
                let fatal_step = Some(rng.u64(..most_steps));
                if let Ok(store) = live(&sim, &world, &mut rng, with_memory, fatal_step).await {
                    let _ = store.close().await;
                }
                if rng.bool() { sim.lose_power() } else { sim.kill() }
            } else {
                sim.set_faults(Faults::default());
                let store = live(&sim, &world, &mut rng, with_memory, None).await.unwrap();
                rest().await;
                assert_eq!(segments(&sim), Vec::<std::path::PathBuf>::new());
                assert!(store.channels().iter().all(|channel| channel.stats().damaged == 0));
                assert_eq!(files_under(&sim, "/data/damaged").len(), 0);
                store.close().await.unwrap();
            }
        });
    }
    check(&world.lock(), with_memory);
}

fn check(world: &World, may_repeat: bool) {
    let mut reached = BTreeMap::<Event, u8>::new();
    for (index, output) in world.outputs.iter().enumerate() {
        output.iter().for_each(|event| *reached.entry(*event).or_default() |= 1 << index);
        for source in 0..SOURCES.len() {
            let numbers = output.iter().filter(|event| event.0 == source).map(|event| event.1);
            assert!(may_repeat || numbers.is_sorted_by(|one, next| one < next), "out of order");
        }
    }
    let is_whole = |event: &Event| reached.get(event) == Some(&event.2);
    assert!(world.confirmed.iter().all(is_whole), "a confirmed event is missing");
    let whole: BTreeSet<_> = reached.keys().filter(|e| is_whole(e)).map(|e| (e.0, e.1)).collect();
    let expected = SOURCES.len() * (0..EVENTS).filter(|&number| !is_filtered(number)).count();
    assert_eq!(whole.len(), expected, "an event did not reach all of its channels");
    assert!(may_repeat || reached.len() == expected, "an event was read twice");
}

#[test]
fn each_event_reaches_all_its_channels_once_whatever_fails() {
    let seeds = if std::env::var_os("FLOWCTL_TEST_FULL").is_some() { 3_000 } else { 300 };
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| simulate(seed)).is_ok(), "seed {seed} failed");
    }
}
