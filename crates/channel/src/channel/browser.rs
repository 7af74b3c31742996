//! Looking at a channel without changing it.

use flowctl_plugin::Parcel;
use serde::{Deserialize, Serialize};

use super::fetch::{Fetched, Location, describe_damage};
use super::{Channel, Queue};
use crate::Result;
use crate::place::Place;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    pub events: u64,
    pub bytes: u64,
    /// Each damaged stretch: its file, offset and length, in words.
    pub damage: Vec<String>,
}

pub struct Browser {
    channel: Channel,
    place: Place,
    end: Place,
    /// Which records may be taken from memory.
    memory_start: fn(&Queue) -> Place,
    damage: Vec<String>,
}

impl Channel {
    /// Reads what is queued now, without consuming it or disturbing the reader.
    pub fn browse(&self) -> Browser {
        Browser {
            channel: self.clone(),
            place: Place::default(),
            end: self.0.queue.lock().visible(),
            memory_start: |queue| queue.recent.start(),
            damage: Vec::new(),
        }
    }

    /// Reads every queued record from disk and checks it, changing nothing. `progress` is told
    /// the number of events checked so far.
    pub async fn verify(
        &self,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Verification> {
        let mut browser = Browser { memory_start: |queue| queue.synced, ..self.browse() };
        let mut found = Verification::default();
        loop {
            let parcels = browser.next().await?;
            if parcels.is_empty() {
                return Ok(Verification { damage: browser.damage, ..found });
            }
            for Parcel { batch, .. } in parcels {
                found.events += batch.len() as u64;
                found.bytes += batch.body_bytes() as u64;
            }
            progress(found.events);
        }
    }
}

impl Browser {
    /// Returns nothing once it reaches what was the end when it was made.
    pub async fn next(&mut self) -> Result<Vec<Parcel>> {
        let parcels = loop {
            let location = {
                let queue = self.channel.0.queue.lock();
                queue.locate(self.place, self.end, (self.memory_start)(&queue))
            };
            let (segment, stretch) = match location {
                Location::Memory(parcels) => break parcels,
                Location::Disk(segment, stretch) => (segment, stretch),
            };
            let source = segment.clone();
            match self.channel.blocking(move |core| core.fetch(source.as_ref(), stretch)).await? {
                Fetched::Parcels(parcels) => break parcels,
                // Otherwise the records were delivered and deleted during the read.
                Fetched::Damage(damage) if self.channel.0.queue.lock().cursor <= damage.start => {
                    self.damage.push(describe_damage(segment.as_ref(), damage));
                    self.place = damage.end;
                }
                Fetched::Damage(_) => {}
            }
        };
        self.place = parcels.last().map_or(self.end, |last| last.mark.into());
        Ok(parcels)
    }

    /// The damaged stretches that were passed over so far, in words.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }
}
