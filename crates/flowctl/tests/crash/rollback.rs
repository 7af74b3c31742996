//! A restart acts on the commit record that it finds, so no later power loss may take it back.
//! The seeded stories seldom get here, since the next commit hides the difference.

use std::path::Path;

use flowctl_channel::{ChannelOptions, Label, Store};
use flowctl_disk::Disk;
use flowctl_disk::sim::SimDisk;

use crate::story::simulate;
use crate::{DATA_DIR, Verdict, ensure};

pub const CASES: u64 = 64;

/// Kills a commit part-way, restarts, loses power, and restarts again.
pub fn check(case: u64, sim: &SimDisk) -> Verdict {
    simulate(async {
        let store = Store::open(sim.boot(), Path::new(DATA_DIR)).await?;
        let label = Label { pipeline: "p".into(), name: "c".into() };
        let options =
            ChannelOptions { durable: true, max_bytes: 1, directory: None, consumer: None };
        let reader = store.create_channel(label, options).await?.reader();
        reader.commit(None, Some("old".into())).await?;
        sim.kill_after(case / 2 % 8);
        // A small record is overwritten in place, and a large one gets a new file.
        let len = if case.is_multiple_of(2) { 10 } else { 5_000 };
        let _ = reader.commit(None, Some(vec![1; len].into())).await;
        Verdict::Ok(())
    })?;
    let seen = simulate(state_len(sim.boot()))?;
    sim.lose_power();
    let kept = simulate(state_len(sim.boot()))?;
    ensure!(kept == seen, "a state of {seen:?} bytes went back to one of {kept:?}");
    Ok(())
}

async fn state_len(disk: Disk) -> Verdict<Option<usize>> {
    let store = Store::open(disk, Path::new(DATA_DIR)).await?;
    let reader = store.channels().first().ok_or("the channel is gone")?.reader();
    Ok(reader.state().await?.map(|state| state.len()))
}
