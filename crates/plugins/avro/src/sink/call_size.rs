//! Finds how many events a peer takes in one call.
//!
//! Flume refuses a call that exceeds its channel's `transactionCapacity`, and does not say what
//! that is. So calls grow tenfold from its default while they are taken, and shrink when refused.

use std::time::{Duration, Instant};

const FLUME_DEFAULT: usize = 100;
const STEP: usize = 10;

/// How long calls stay smaller after a refusal. It doubles each time, since Flume logs each one.
const FIRST_HOLD: Duration = Duration::from_secs(60);
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);

pub struct CallSize {
    limit: usize,
    ceiling: usize,
    /// When a call was last refused, and how long that holds.
    hold: Option<(Instant, Duration)>,
}

impl CallSize {
    /// Calls start at the operator's `ceiling`, if there is one, and never exceed it.
    pub fn new(ceiling: Option<usize>) -> Self {
        let (limit, ceiling) = ceiling.map_or((FLUME_DEFAULT, usize::MAX), |it| (it, it));
        Self { limit, ceiling, hold: None }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn taken(&mut self, events: usize, now: Instant) {
        if events == self.limit && self.hold.is_none_or(|(since, hold)| now >= since + hold) {
            self.limit = self.ceiling.min(self.limit * STEP);
        }
    }

    /// Returns whether a smaller call is possible.
    pub fn refused(&mut self, events: usize, now: Instant) -> bool {
        let Some(power) = events.saturating_sub(1).checked_ilog(STEP) else { return false };
        self.limit = STEP.pow(power);
        let hold = self.hold.map_or(FIRST_HOLD, |(_, hold)| LONGEST_HOLD.min(hold * 2));
        self.hold = Some((now, hold));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the calls to a peer that takes `capacity`, one call each 25 s.
    fn calls(ceiling: Option<usize>, capacity: usize) -> Vec<usize> {
        let (mut size, start) = (CallSize::new(ceiling), Instant::now());
        let call = |number: u32| {
            let (events, now) = (size.limit().min(5000), start + Duration::from_secs(25) * number);
            if events <= capacity {
                size.taken(events, now);
            } else {
                assert!(size.refused(events, now));
            }
            events
        };
        (0..7).map(call).collect()
    }

    #[test]
    fn calls_settle_at_what_the_peer_takes_and_seldom_try_more() {
        assert_eq!(calls(None, 100), [100, 1000, 100, 100, 100, 1000, 100]);
        assert_eq!(calls(None, 1000), [100, 1000, 5000, 1000, 1000, 1000, 5000]);
        assert_eq!(calls(None, 9999), [100, 1000, 5000, 5000, 5000, 5000, 5000]);
        assert_eq!(calls(None, 5), [100, 10, 1, 1, 1, 1, 1]);
        assert_eq!(calls(Some(250), 9999), [250; 7]);
        assert!(!CallSize::new(None).refused(1, Instant::now()));
    }
}
