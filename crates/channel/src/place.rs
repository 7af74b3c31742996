//! Coordinates in a channel.

use std::collections::VecDeque;

use flowctl_plugin::Mark;
use serde::{Deserialize, Serialize};

/// Stretches stop merging at this length, so that each holds under 2^32 events.
const LONGEST_STRETCH: u64 = 1 << 30;

/// A boundary between two batches: what the channel had taken before it, in one run of the store.
///
/// It gives a record's offset in its segment and the number of events between two places, so
/// neither finding nor counting needs an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub run: u32,
    pub bytes: u64,
    /// Wraps around: only differences within a [`Stretch`] have a meaning.
    pub events: u32,
}

impl Place {
    pub const MAX: Self = Self { run: u32::MAX, bytes: u64::MAX, events: u32::MAX };

    pub fn start_of(run: u32) -> Self {
        Self { run, bytes: 0, events: 0 }
    }

    /// The stretch of a record that begins here.
    pub fn record(self, bytes: u64, events: u32) -> Stretch {
        let (bytes, events) = (self.bytes.saturating_add(bytes), self.events.wrapping_add(events));
        self.to(Self { run: self.run, bytes, events })
    }

    pub fn to(self, end: Self) -> Stretch {
        Stretch { start: self, end }
    }
}

impl From<Place> for Mark {
    fn from(Place { run, bytes, events }: Place) -> Self {
        Self(u128::from(run) << 96 | u128::from(bytes) << 32 | u128::from(events))
    }
}

impl From<Mark> for Place {
    fn from(Mark(mark): Mark) -> Self {
        Self { run: (mark >> 96) as u32, bytes: (mark >> 32) as u64, events: mark as u32 }
    }
}

/// Adjacent batches of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: Place,
    pub end: Place,
}

impl Stretch {
    pub fn events(self) -> u64 {
        self.end.events.wrapping_sub(self.start.events).into()
    }

    pub fn bytes(self) -> u64 {
        self.end.bytes - self.start.bytes
    }

    /// The part between `from` and `to`, if there is any.
    pub fn within(self, from: Place, to: Place) -> Option<Self> {
        let (start, end) = (self.start.max(from), self.end.min(to));
        (start < end).then_some(Self { start, end })
    }
}

/// An ordered set of stretches, and their totals.
#[derive(Debug, Default)]
pub struct Stretches {
    list: VecDeque<Stretch>,
    events: u64,
    bytes: u64,
}

impl Stretches {
    pub fn events(&self) -> u64 {
        self.events
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds a stretch that lies after all the others.
    pub fn push(&mut self, stretch: Stretch) {
        self.events += stretch.events();
        self.bytes += stretch.bytes();
        match self.list.back_mut() {
            Some(last) if last.end == stretch.start && last.bytes() < LONGEST_STRETCH => {
                last.end = stretch.end;
            }
            _ => self.list.push_back(stretch),
        }
    }

    pub fn within(&self, from: Place, to: Place) -> impl Iterator<Item = Stretch> {
        let first = self.list.partition_point(|stretch| stretch.end <= from);
        self.list.range(first..).map_while(move |stretch| stretch.within(from, to))
    }

    pub fn first(&self) -> Option<Stretch> {
        self.list.front().copied()
    }

    /// Removes all between `from` and `to`, and returns how many events that was.
    pub fn cut(&mut self, from: Place, to: Place) -> u64 {
        let before = self.events;
        let mut index = self.list.partition_point(|stretch| stretch.end <= from);
        while let Some(&whole) = self.list.get(index)
            && let Some(part) = whole.within(from, to)
        {
            self.events -= part.events();
            self.bytes -= part.bytes();
            self.list.remove(index);
            for rest in [whole.start.to(part.start), part.end.to(whole.end)] {
                if rest.start < rest.end {
                    self.list.insert(index, rest);
                    index += 1;
                }
            }
        }
        before - self.events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_counts_events_across_a_gap_and_a_wrapped_counter() {
        let first = Place { run: 1, bytes: 0, events: u32::MAX - 1 }.record(100, 5);
        let second = first.end.record(50, 2);
        let third = Place::start_of(2).record(10, 1);
        let mut set = Stretches::default();
        [first, second, third].into_iter().for_each(|stretch| set.push(stretch));
        assert_eq!((set.events(), set.bytes()), (8, 160));

        assert_eq!(set.cut(second.start, third.end), 3);
        assert_eq!(set.within(Place::default(), Place::MAX).collect::<Vec<_>>(), [first]);
        assert_eq!(Place::from(Mark::from(first.end)), first.end);
    }
}
