//! The `tests` key: example events, and what should become of them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

/// One example event, and what should become of it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestCase {
    /// What the test shows.
    pub name: String,
    /// The source that the event comes from. It may be left out if there is only one.
    pub source: Option<String>,
    /// The event as the source would make it.
    pub event: ExampleEvent,
    /// What becomes of it: a word, the event that comes out, or a list of them if it is split.
    pub expect: Expectation,
}

/// An event as its source would make it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExampleEvent {
    /// The body, without a line ending.
    pub body: String,
    /// The headers that the source would set.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Expectation {
    Fate(Fate),
    Split(Vec<ExpectedEvent>),
    Event(ExpectedEvent),
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Fate {
    Dropped,
    DeadLetter,
}

/// An event that comes out. What is left out here is not compared.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1))]
pub struct ExpectedEvent {
    /// All the channels that it goes to, in any order. For `load_balance`, all that it may go to.
    pub channels: Option<Vec<String>>,
    /// Headers that it has, with their values. It may have others.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Headers that it does not have.
    #[serde(default)]
    pub without_headers: Vec<String>,
    /// Its whole body.
    pub body: Option<String>,
    /// It becomes a dead letter, and the reason contains this text.
    pub dead_letter: Option<String>,
}
