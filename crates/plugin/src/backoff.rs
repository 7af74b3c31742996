use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// The pause before trying again: it doubles with each failure, and starts over after a good spell.
#[derive(Default)]
pub struct Backoff {
    /// The last pause, and when it ended.
    last: Option<(Duration, Instant)>,
}

impl Backoff {
    /// Records a failure, and returns when to try again.
    pub fn fail(&mut self) -> Instant {
        let now = Instant::now();
        let delay = match self.last {
            Some((delay, ended)) if now < ended + LONGEST_DELAY * 5 => {
                (delay * 2).min(LONGEST_DELAY)
            }
            _ => FIRST_DELAY,
        };
        self.last = Some((delay, now + delay));
        now + delay
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep_until(self.fail()).await;
    }
}
