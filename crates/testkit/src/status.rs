//! `flowctl status --json`, and the ledger in it.

use std::ops::Deref;

use serde_json::Value;

const WAYS_OUT_OF_A_SOURCE: [&str; 4] = ["routed", "filtered", "dead_lettered", "dropped"];
const WAYS_OUT_OF_A_CHANNEL: [&str; 7] =
    ["queued", "delivered", "dead_lettered", "moved", "discarded", "damaged", "unsynced"];

/// The whole status. Components are named `pipeline/component`, and one that is missing is null.
#[derive(Clone, Debug)]
pub struct Status(pub Value);

impl Deref for Status {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Status {
    pub fn pipeline(&self, name: &str) -> &Value {
        &self["pipelines"][name]
    }

    pub fn source(&self, name: &str) -> &Value {
        self.component("sources", name)
    }

    pub fn channel(&self, name: &str) -> &Value {
        self.component("channels", name)
    }

    pub fn sink(&self, name: &str) -> &Value {
        self.component("sinks", name)
    }

    fn component(&self, kind: &str, name: &str) -> &Value {
        let (pipeline, component) = name.split_once('/').expect("write `pipeline/component`");
        &self.pipeline(pipeline)[kind][component]
    }

    /// Whether every channel that has a consumer is empty.
    pub fn is_drained(&self) -> bool {
        let mut channels =
            entries(&self["pipelines"]).flat_map(|(_, pipeline)| entries(&pipeline["channels"]));
        channels.all(|(_, channel)| channel["queued"] == 0)
    }

    /// Checks that the books balance. No batch may be on its way from a source into a channel.
    #[track_caller]
    pub fn check_ledger(&self) {
        let faults = self.ledger_faults().join("\n");
        assert!(faults.is_empty(), "the books do not balance:\n{faults}\n{:#}", self.0);
    }

    /// Each identity that does not hold, in words.
    pub fn ledger_faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let mut balance = |name: String, books: &Value, ways_in: &[&str], ways_out: &[&str]| {
            let sum = |keys: &[&str]| keys.iter().map(|key| total(&books[key])).sum::<u64>();
            let (came, went) = (sum(ways_in), sum(ways_out));
            if came != went {
                faults.push(format!("{name}: {ways_in:?} make {came}, {ways_out:?} make {went}"));
            }
        };
        let mut channels: Vec<_> =
            entries(&self["stranded"]).map(|(name, books)| (name.clone(), books)).collect();
        for (pipeline, parts) in entries(&self["pipelines"]) {
            for (name, books) in entries(&parts["sources"]) {
                let name = format!("source {pipeline}/{name}");
                balance(name, books, &["received", "added"], &WAYS_OUT_OF_A_SOURCE);
            }
            let named = |(name, books)| (format!("{pipeline}/{name}"), books);
            channels.extend(entries(&parts["channels"]).map(named));
            channels.push((format!("{pipeline}'s dead letters"), &parts["dead_letters"]));
        }
        for (name, books) in &channels {
            let name = format!("channel {name}");
            balance(name, books, &["recovered", "entered"], &WAYS_OUT_OF_A_CHANNEL);
        }
        faults.extend(self.branch_faults());
        faults
    }

    /// Compares what sources gave with what channels took. An edit can take a source and its
    /// counters away, so pipelines that were edited are passed over.
    fn branch_faults(&self) -> impl Iterator<Item = String> {
        let unedited = entries(&self["pipelines"]).filter(|(_, parts)| {
            let applied = parts["last_reload"]["at_millis"].as_i64();
            applied.is_none() || applied <= self["started_millis"].as_i64()
        });
        unedited.flat_map(|(pipeline, parts)| {
            entries(&parts["channels"]).filter_map(move |(name, channel)| {
                let branches = entries(&parts["sources"]).map(|(_, it)| &it["branches"][name]);
                let given: u64 = branches.map(|branch| total(&branch["entered"])).sum();
                let taken = total(&channel["entered"]) - total(&channel["moved_in"]);
                (given != taken)
                    .then(|| format!("channel {pipeline}/{name}: given {given}, took {taken}"))
            })
        })
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// A counter, or the sum of a map of counters.
fn total(counter: &Value) -> u64 {
    counter.as_u64().unwrap_or_else(|| entries(counter).map(|(_, part)| total(part)).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_broken_identity_is_named() {
        let books = |filtered: u64, given: u64, delivered: u64| {
            let status = serde_json::json!({"pipelines": {"p": {
                "sources": {"s": {"received": 9, "added": 1, "routed": 7,
                    "filtered": {"a": 1, "b": filtered}, "branches": {"c": {"entered": given}}}},
                "channels": {"c": {"recovered": 2, "entered": 7, "queued": 4, "delivered": delivered}},
            }}});
            Status(status).ledger_faults().join("\n")
        };
        assert_eq!(books(2, 7, 5), "");
        assert!(books(1, 7, 5).starts_with("source p/s"));
        assert!(books(2, 7, 6).contains("make 9"));
        assert_eq!(books(2, 8, 5), "channel p/c: given 8, took 7");
    }
}
