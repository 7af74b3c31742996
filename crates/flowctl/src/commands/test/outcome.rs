//! Runs an example event through the router that `run` uses.

use std::collections::BTreeMap;

use flowctl_config::{ExampleEvent, Routing, SelectorRule};
use flowctl_event::{Batch, BatchBuilder};
use flowctl_runtime::route::{Refused, Router, Stage};

/// An event at the end of its way.
pub struct Arrival {
    /// Its channels, sorted, or why it is a dead letter.
    pub destination: Result<Vec<String>, String>,
    pub headers: BTreeMap<String, Vec<u8>>,
    pub body: Vec<u8>,
}

impl Arrival {
    fn new(batch: &Batch, row: usize, destination: Result<Vec<String>, String>) -> Self {
        let headers = batch.headers_of(row).map(|(name, value)| (name.into(), value.into()));
        Self { destination, headers: headers.collect(), body: batch.body(row).into() }
    }
}

/// The events that reach the selector and are not dropped there, in order, and then the dead
/// letters of the interceptors.
pub fn of(event: &ExampleEvent, Routing { interceptors, selector }: &Routing) -> Vec<Arrival> {
    let mut input = BatchBuilder::default();
    input.push(event.body.as_bytes());
    for (name, value) in &event.headers {
        input.header(name, value.as_bytes());
    }
    // The parts of a split event are selected one by one, to learn each one's channels.
    let keep_all = SelectorRule::Replicating { channels: vec![String::new()] };
    let intercepted = Router::over(interceptors, &keep_all).route(input.finish());
    let router = Router::over(interceptors, &selector.rule);
    let takes_turns = matches!(selector.rule, SelectorRule::LoadBalance { .. });

    let mut arrivals = Vec::new();
    for (_, batch) in &intercepted.branches {
        for row in 0..batch.len() {
            let selected = router.route_from(
                Stage::Selector,
                batch.select(&[row as u32]),
                &Default::default(),
            );
            arrivals.extend(dead_letters(&router, &selected.refused));
            let mut channels: Vec<_> = match takes_turns {
                true => router.channels().to_vec(),
                false => {
                    selected.branches.iter().map(|(to, _)| router.channels()[*to].clone()).collect()
                }
            };
            channels.sort();
            if !channels.is_empty() {
                arrivals.push(Arrival::new(batch, row, Ok(channels)));
            }
        }
    }
    arrivals.extend(dead_letters(&router, &intercepted.refused));
    arrivals
}

fn dead_letters(router: &Router, refused: &[Refused]) -> impl Iterator<Item = Arrival> {
    refused.iter().flat_map(move |Refused { stage, batch, rejections }| {
        rejections.iter().map(move |rejection| {
            let reason = format!("{}: {}", router.name_of(*stage), rejection.reason);
            Arrival::new(batch, rejection.row as usize, Err(reason))
        })
    })
}
