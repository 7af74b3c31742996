use std::ops::Range;
use std::time::Duration;

use flowctl_event::template::Template;
use flowctl_event::{Batch, Column, Origin, Span};
use flowctl_plugin::settings::TimeZone;
use flowctl_plugin::{
    BuildContext, Input, Outlet, Plugin, Position, PositionChange, Result, SettingError, Source,
    SourceContext, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

const POSITION: &str = "counter";
const POSITION_VERSION: u8 = 1;
const BATCH_BYTES: usize = 256 << 10;
const LEAST_RATE: f64 = 1e-6;
/// A fast generator makes a batch this often, and not one for each event.
const TICK: Duration = Duration::from_millis(10);
/// How much lost time is made up for, after a full channel or a pause.
const CATCH_UP: Duration = Duration::from_secs(1);

/// Makes events by itself, for trying a pipeline out or as a heartbeat. Its counter is a saved
/// position, so an edit or a restart neither repeats nor skips a number.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A template for each event's body. `%{counter}` counts from 0, `%{uuid}` is a random UUID,
    /// and time escapes such as `%H:%M:%S` give the present time.
    #[serde(default = "default_body")]
    body: String,
    /// Stop when the counter reaches this. Left out, the generator has no end, and `run --once`
    /// passes over it.
    count: Option<u64>,
    /// Events a second, such as `1000` or `0.1`. Left out, it is unlimited if there is a `count`,
    /// and 1 if there is none.
    rate: Option<f64>,
    /// The time zone of the time escapes in `body`.
    #[serde(default)]
    time_zone: TimeZone,
}

fn default_body() -> String {
    "%{counter}".into()
}

impl Plugin for Settings {
    const TYPE: &'static str = "generator";
    type Built = Input;

    fn build(self, _: &mut BuildContext) -> Result<Input, SettingError> {
        let body: Template =
            self.body.parse().map_err(|error| SettingError::in_template("body", error))?;
        if let Some(name) = body.header_names().find(|&name| !matches!(name, "counter" | "uuid")) {
            return Err(SettingError::new("body", format!("a generator has no `%{{{name}}}`"))
                .help("it has `%{counter}`, `%{uuid}` and the time escapes"));
        }
        if self.rate.is_some_and(|rate| !(LEAST_RATE..).contains(&rate)) {
            return Err(SettingError::new("rate", format!("`rate` must be at least {LEAST_RATE}")));
        }
        // No escape grows by more than this, and each event has a span and an offset too.
        let most_bytes = self.body.len() + 64 * (1 + self.body.matches('%').count());
        Ok(Input::reader(Generator {
            body: body.in_zone(self.time_zone.rules()),
            count: self.count,
            rate: self.rate.or(self.count.is_none().then_some(1.0)),
            batch_len: (BATCH_BYTES / most_bytes).max(1) as u64,
        }))
    }
}

struct Generator {
    body: Template,
    count: Option<u64>,
    rate: Option<f64>,
    batch_len: u64,
}

#[async_trait]
impl Source for Generator {
    async fn run(&self, context: SourceContext, outlet: &dyn Outlet) -> Result<()> {
        if context.once && self.count.is_none() {
            return Ok(());
        }
        let mut counter = Counter::load(&context, outlet).await?;
        let (end, mut due) = (self.count.unwrap_or(u64::MAX), Instant::now());
        while counter.next < end {
            let mut len = self.batch_len.min(end - counter.next);
            if let Some(rate) = self.rate {
                let now = Instant::now();
                if due > now {
                    tokio::select! {
                        () = sleep_until(due.max(now + TICK)) => {}
                        () = outlet.stopping() => break,
                    }
                }
                due += due.elapsed().saturating_sub(CATCH_UP);
                len = len.min(((due.elapsed().as_secs_f64() * rate) as u64).saturating_add(1));
                due += Duration::from_secs_f64(len as f64 / rate);
            }
            let numbers = counter.next..counter.next + len;
            let origin = Origin::new(counter.origin, numbers.clone().collect());
            counter.next = numbers.end;
            outlet.send(self.events(numbers)?.with_origin(origin), counter.changes()).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn can_read_again(&self) -> bool {
        true
    }
}

impl Generator {
    fn events(&self, numbers: Range<u64>) -> Result<Batch> {
        let mut values = Batch::from_bodies(numbers.clone().map(|_| ""));
        for name in self.body.header_names() {
            let value = |number: u64| match name {
                "counter" => Some(number.to_string()),
                _ => Some(Uuid::new_v4().to_string()),
            };
            values.set_header(name, numbers.clone().map(value).collect::<Column>());
        }
        let (mut renderer, mut data, mut spans) = (self.body.renderer(&values), vec![], vec![]);
        for row in 0..values.len() {
            let start = data.len();
            renderer.render(row, &mut data)?;
            spans.push(Span::new(start, data.len()));
            data.push(b'\n');
        }
        data.shrink_to_fit();
        Ok(Batch::new(data.into(), spans).with_received_millis(values.received_millis()))
    }
}

struct Counter {
    next: u64,
    /// Tells this generator's numbers from every other's.
    origin: u128,
}

impl Counter {
    async fn load(context: &SourceContext, outlet: &dyn Outlet) -> Result<Self> {
        let Some(Position { offset, detail, .. }) = context.positions.get(POSITION) else {
            let counter = Self { next: 0, origin: Uuid::new_v4().as_u128() };
            outlet.checkpoint(counter.changes()).await?;
            return Ok(counter);
        };
        let origin = detail.strip_prefix(&[POSITION_VERSION]).and_then(|it| it.try_into().ok());
        let origin = origin.ok_or("the counter was saved by a newer version of flowctl")?;
        Ok(Self { next: *offset, origin: u128::from_le_bytes(origin) })
    }

    fn changes(&self) -> Vec<PositionChange> {
        let detail = [&[POSITION_VERSION], &self.origin.to_le_bytes()[..]].concat();
        let position = Position { name: POSITION.into(), offset: self.next, detail };
        vec![PositionChange::set(POSITION, position)]
    }
}
