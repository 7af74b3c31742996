//! Numbered events, and the sources that make them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use flowctl_event::{Batch, BatchBuilder};
use flowctl_plugin::{
    BuildContext, Input, Outlet, Plugin, Position, PositionChange, Result, SettingError, Source,
    SourceContext, async_trait,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Like a log file: it is read again from the saved position.
    Log,
    /// Like a network sender that waits for answers and never resends.
    Wire,
}

/// Everything about an event follows from its origin and number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event(pub Origin, pub u64);

impl Event {
    pub fn body(self) -> String {
        format!("{:?} {} {}|", self.0, self.1, "~".repeat(Rng::with_seed(self.1).usize(..150)))
    }

    pub fn from_body(body: &str) -> Option<Self> {
        let number = body.split(' ').nth(1)?.parse().ok()?;
        [Origin::Log, Origin::Wire]
            .map(|it| Self(it, number))
            .into_iter()
            .find(|it| it.body() == body)
    }

    /// The header that the selector reads. It comes in runs, so that batches differ in their channels.
    pub fn lane(self) -> usize {
        Rng::with_seed(self.1 / 4).usize(..crate::pipeline::LANES)
    }

    /// The header in the sinks' paths. Without it, a sink makes a dead letter.
    pub fn name(self) -> Option<&'static str> {
        let names = ["one", "two", "three"];
        (self.1 % 17 != 5).then(|| names[(self.1 / 3 + self.1 / 40) as usize % names.len()])
    }
}

/// The world outside the runner, which outlives its crashes.
#[derive(Default)]
pub struct Senders {
    /// How many events the log holds.
    pub logged: u64,
    /// How many the wire may send, and has sent.
    pub wire_limit: u64,
    pub wire_sent: u64,
    pub confirmed: BTreeSet<u64>,
    /// How many sources of this life have handed over all that there is.
    pub exhausted: BTreeSet<Origin>,
    pub seed: u64,
}

thread_local! {
    /// Settings are plain data, so this is how a source finds its test.
    pub static SENDERS: Arc<Mutex<Senders>> = Arc::default();
}

/// Makes numbered events.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Numbered {
    origin: Origin,
}

impl Plugin for Numbered {
    const TYPE: &'static str = "numbered";
    type Built = Input;

    fn build(self, _: &mut BuildContext) -> Result<Input, SettingError> {
        Ok(Input::reader(self))
    }
}

#[async_trait]
impl Source for Numbered {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        let senders = SENDERS.with(Arc::clone);
        let mut rng = Rng::with_seed(senders.lock().seed + self.origin as u64);
        senders.lock().exhausted.remove(&self.origin);
        let mut offset = context.positions.get("log").map_or(0, |position| position.offset);
        if context.is_new {
            outlet.checkpoint(Vec::new()).await?;
        }
        loop {
            let (start, limit) = match (self.origin, senders.lock()) {
                (Origin::Log, senders) => (offset, senders.logged),
                (Origin::Wire, senders) => (senders.wire_sent, senders.wire_limit),
            };
            if start == limit {
                senders.lock().exhausted.insert(self.origin);
                outlet.stopping().await;
                return Ok(());
            }
            offset = limit.min(start + rng.u64(1..10));
            let batch = batch_of((start..offset).map(|number| Event(self.origin, number)));
            let answer = match self.origin {
                Origin::Log => {
                    let position = Position { name: "log".into(), offset, detail: Vec::new() };
                    outlet.send(batch, vec![PositionChange::set("log", position)]).await?;
                    None
                }
                Origin::Wire => {
                    senders.lock().wire_sent = offset;
                    Some(outlet.send(batch, Vec::new()).await?)
                }
            };
            let pause = Duration::from_millis([0, 0, 1, 5, 30, 250][rng.usize(..6)]);
            let wait = async {
                if let Some(ticket) = answer {
                    outlet.safe(ticket).await;
                    senders.lock().confirmed.extend(start..offset);
                }
                tokio::time::sleep(pause).await;
            };
            tokio::select! {
                biased;
                () = outlet.stopping() => return Ok(()),
                () = wait => {}
            }
        }
    }

    fn can_read_again(&self) -> bool {
        self.origin == Origin::Log
    }
}

fn batch_of(events: impl Iterator<Item = Event>) -> Batch {
    let mut batch = BatchBuilder::default();
    for event in events {
        batch.push(event.body().as_bytes()).header("lane", event.lane().to_string().as_bytes());
        if let Some(name) = event.name() {
            batch.header("name", name.as_bytes());
        }
    }
    batch.finish()
}
