//! Compares what a test expects with what happened, as the lines of a diff.

use std::collections::BTreeSet;

use flowctl_config::{Expectation, ExpectedEvent, Fate};

use super::outcome::Arrival;

pub enum Line {
    Same(String),
    Expected(String),
    Actual(String),
}

impl Line {
    pub fn is_same(&self) -> bool {
        matches!(self, Self::Same(_))
    }
}

/// `show` makes text fit for the terminal.
pub fn diff(
    expectation: &Expectation,
    actual: &[Arrival],
    show: &dyn Fn(&str) -> String,
) -> Vec<Line> {
    let expected = match expectation {
        Expectation::Fate(Fate::Dropped) => Vec::new(),
        Expectation::Fate(Fate::DeadLetter) => {
            vec![ExpectedEvent { dead_letter: Some(String::new()), ..ExpectedEvent::default() }]
        }
        Expectation::Event(event) => vec![event.clone()],
        Expectation::Split(events) => events.clone(),
    };
    let mut diff = Diff { lines: Vec::new(), show };
    if expected.len() != actual.len() {
        diff.change(amount(expected.len()), amount(actual.len()));
    }
    for (index, arrival) in actual.iter().enumerate() {
        if actual.len() > 1 {
            diff.lines.push(Line::Same(format!("event {}:", index + 1)));
        }
        diff.event(expected.get(index), arrival);
    }
    diff.lines
}

fn amount(events: usize) -> String {
    match events {
        0 => "dropped".to_owned(),
        1 => "1 event".to_owned(),
        _ => format!("{events} events"),
    }
}

struct Diff<'a> {
    lines: Vec<Line>,
    show: &'a dyn Fn(&str) -> String,
}

impl Diff<'_> {
    fn change(&mut self, expected: String, actual: String) {
        self.lines.push(Line::Expected((self.show)(&expected)));
        self.lines.push(Line::Actual((self.show)(&actual)));
    }

    /// `unmet` is what was expected, if the actual line is not that.
    fn line(&mut self, unmet: Option<String>, actual: String) {
        match unmet {
            Some(expected) => self.change(expected, actual),
            None => self.lines.push(Line::Same((self.show)(&actual))),
        }
    }

    fn event(&mut self, expected: Option<&ExpectedEvent>, arrival: &Arrival) {
        let actual = match &arrival.destination {
            Ok(channels) => channel_list(channels),
            Err(reason) => format!("dead letter: {reason}"),
        };
        self.line(expected.and_then(|expected| unmet_destination(expected, arrival)), actual);

        let anything = ExpectedEvent::default();
        let ExpectedEvent { headers, without_headers, body, .. } = expected.unwrap_or(&anything);
        let names = arrival.headers.keys().chain(headers.keys()).chain(without_headers);
        for name in names.collect::<BTreeSet<_>>() {
            let label = format!("header {name}");
            let actual = arrival.headers.get(name).map(Vec::as_slice);
            let wanted = headers.get(name).map(|value| Some(value.as_bytes()));
            let unwanted = without_headers.contains(name).then_some(None);
            let unmet = wanted.into_iter().chain(unwanted).find(|wanted| *wanted != actual);
            self.line(unmet.map(|wanted| field(&label, wanted)), field(&label, actual));
        }
        let unmet = body.as_ref().map(String::as_bytes).filter(|body| *body != arrival.body);
        self.line(unmet.map(|body| field("body", Some(body))), field("body", Some(&arrival.body)));
    }
}

fn unmet_destination(expected: &ExpectedEvent, arrival: &Arrival) -> Option<String> {
    let channels = expected.channels.clone().map(|mut channels| {
        channels.sort();
        channels
    });
    match (&expected.dead_letter, channels, &arrival.destination) {
        (_, Some(wanted), actual) if actual.as_ref() != Ok(&wanted) => Some(channel_list(&wanted)),
        (Some(part), _, Err(reason)) if reason.contains(part) => None,
        (Some(part), ..) if part.is_empty() => Some("a dead letter".to_owned()),
        (Some(part), ..) => Some(format!("a dead letter whose reason contains \"{part}\"")),
        (None, _, Err(_)) => Some("an event in a channel".to_owned()),
        (None, _, Ok(_)) => None,
    }
}

fn channel_list(channels: &[String]) -> String {
    format!("channels: [{}]", channels.join(", "))
}

fn field(label: &str, value: Option<&[u8]>) -> String {
    match value {
        Some(value) => format!("{label}: \"{}\"", String::from_utf8_lossy(value)),
        None => format!("{label} is not set"),
    }
}
