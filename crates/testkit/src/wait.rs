//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long a wait lasts unless it is given a deadline.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `probe` until it gives a value, ever less often. `None` once `deadline` has passed.
pub fn poll<T>(deadline: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match probe() {
            None if waited < deadline => {}
            outcome => return outcome,
        }
        std::thread::sleep(
            (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

/// Waits for `probe` to give a value. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, deadline: Duration, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(deadline, probe) else {
        panic!("gave up after {deadline:?} waiting for {what}");
    };
    value
}

/// Waits up to [`PATIENCE`] for `condition`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, PATIENCE, || condition().then_some(()));
}
