//! What the sink makes of each answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flowctl_plugin::event::Batch;
use flowctl_plugin::{Backoff, Rejection, Reporter, Result, Rows, Sink, async_trait};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::body::Packing;
use super::client::{Client, Target};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A longer wait is left to the runtime's backoff, which an edit or a failover can cut short.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// After this many refusals with no success between them, the fault is more likely the server's
/// or the settings' than the events'. The sink then counts as failing, and slows down.
const SUSPICIOUS_REFUSALS: u64 = 100;
const SUSPICIOUS_PAUSE: Duration = Duration::from_secs(1);

/// A sink's settings, and what it must remember through a failure.
pub struct Destination {
    target: Target,
    packing: Packing,
    /// When the server asked to be tried again, and with what status.
    not_before: Mutex<Option<(Instant, StatusCode)>>,
    refusals_in_a_row: Mutex<u64>,
}

impl Destination {
    pub fn new(target: Target, packing: Packing) -> Self {
        Self { target, packing, not_before: Mutex::default(), refusals_in_a_row: Mutex::default() }
    }
}

pub struct Poster {
    destination: Arc<Destination>,
    client: Client,
    reporter: Reporter,
}

enum Verdict {
    Accepted,
    /// The server objects to something in the body.
    Refused(String),
}

#[async_trait]
impl Sink for Poster {
    /// Leaves it to `write` to find the culprits when a request is refused.
    async fn write_some(&mut self, waiting: &[Rows<'_>]) -> Result<Option<usize>> {
        let packing = &self.destination.packing;
        let batch = packing.front_of(waiting);
        let Some(lines) = packing.encode(&batch).next() else { return Ok(None) };
        let Some(events) = packing.requests(&lines).into_iter().next() else { return Ok(None) };
        let body = packing.body(&lines, events.clone())?;
        let verdict = self.post(body, events.len()).await?;
        Ok(matches!(verdict, Verdict::Accepted).then_some(events.len()))
    }

    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let destination = self.destination.clone();
        let packing = &destination.packing;
        let (mut rejections, mut is_begun, mut backoff) = (Vec::new(), false, Backoff::default());
        for lines in packing.encode(batch) {
            let mut requests = packing.requests(&lines);
            requests.reverse();
            while let Some(events) = requests.pop() {
                match self.post(packing.body(&lines, events.clone())?, events.len()).await {
                    Ok(Verdict::Accepted) => is_begun = true,
                    Ok(Verdict::Refused(reason)) if events.len() == 1 => {
                        self.slow_down_if_all_are_refused(&reason).await;
                        rejections.push(Rejection::new(lines.first_row + events.start, reason));
                        is_begun = true;
                    }
                    Ok(Verdict::Refused(_)) => {
                        let middle = events.start.midpoint(events.end);
                        requests.extend([middle..events.end, events.start..middle]);
                    }
                    // The runtime would send the whole batch again, and under a rate limit might
                    // never get to its end.
                    Err(error) if is_begun => {
                        self.reporter.failing(error);
                        backoff.wait().await;
                        requests.push(events);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(rejections)
    }

    /// Many servers answer `HEAD` with 404 or 405 where they take `POST`, so those pass.
    async fn check(&mut self) -> Result<()> {
        let answer = self.client.send(&self.destination.target, Method::HEAD, Bytes::new()).await;
        match answer.map_err(|unanswered| unanswered.error)?.status {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(explain(status).into())
            }
            _ => Ok(()),
        }
    }
}

impl Poster {
    pub fn new(destination: Arc<Destination>, reporter: Reporter) -> Self {
        Self { destination, client: Client::default(), reporter }
    }

    async fn post(&mut self, body: Bytes, events: usize) -> Result<Verdict> {
        let Destination { target, not_before, refusals_in_a_row, .. } = &*self.destination;
        let wait = *not_before.lock();
        if let Some((until, status)) = wait {
            if until > Instant::now() + LONGEST_SLEEP {
                return Err(
                    format!("{}, and its Retry-After has not passed", explain(status)).into()
                );
            }
            sleep_until(until).await;
        }
        let answer = self.client.send(target, Method::POST, body).await.map_err(|unanswered| {
            let in_doubt = if unanswered.may_have_arrived { events as u64 } else { 0 };
            self.reporter.count(Reporter::POSSIBLY_REPEATED, in_doubt);
            unanswered.error
        })?;
        let delay = answer.retry_after.filter(|_| !answer.status.is_success());
        *not_before.lock() =
            delay.map(|delay| (Instant::now() + delay.min(LONGEST_RETRY_AFTER), answer.status));
        match answer.status.as_u16() {
            200..300 => {
                *refusals_in_a_row.lock() = 0;
                Ok(Verdict::Accepted)
            }
            // A server that names a time to try again does not refuse for good.
            400 | 413 | 422 if delay.is_none() => Ok(Verdict::Refused(answer.reason(target))),
            _ => Err(explain(answer.status).into()),
        }
    }

    async fn slow_down_if_all_are_refused(&self, reason: &str) {
        let refusals = {
            let mut refusals = self.destination.refusals_in_a_row.lock();
            *refusals += 1;
            *refusals
        };
        if refusals > SUSPICIOUS_REFUSALS {
            self.reporter.failing(format_args!(
                "the last {refusals} events were all refused, so only one a second becomes a dead \
                 letter; check `format` and `headers`: {reason}"
            ));
            sleep(SUSPICIOUS_PAUSE).await;
        }
    }
}

fn explain(status: StatusCode) -> String {
    let advice = match status.as_u16() {
        401 | 403 => "; check the credentials",
        404 | 405 => "; check `url`",
        415 => "; check `format`, `compression` and `headers`",
        _ if status.is_redirection() => {
            "; redirects are not followed, so put the new address in `url`"
        }
        _ => "",
    };
    format!("the server answered {status}{advice}")
}
