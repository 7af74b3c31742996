use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use flowctl_event::{Batch, Column, Span};
use flowctl_plugin::{BuildContext, Intercepted, Interceptor, Plugin, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::condition::{Condition, Predicate, without};
use crate::field::{Header, KeepExisting};

/// Sets headers on an event, or drops it, by the first rule that matches. An event that matches
/// no rule passes unchanged.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Match {
    /// The rules, in the order in which they are tried.
    rules: Vec<Rule>,
    /// Leaves a header alone if the event already has it.
    #[serde(default)]
    keep_existing: KeepExisting,
}

/// A rule with neither `set` nor `drop` passes its events on unchanged.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// The condition. A rule without one matches every event.
    when: Option<Condition>,
    /// The headers to set.
    #[serde(default)]
    set: BTreeMap<Header, String>,
    /// Drops the event, which is counted as filtered.
    #[serde(default)]
    drop: bool,
}

impl Plugin for Match {
    const TYPE: &'static str = "match";
    type Built = Arc<dyn Interceptor>;

    fn build(self, _: &mut BuildContext) -> Result<Self::Built, SettingError> {
        let count = self.rules.len();
        if count == 0 {
            return Err(SettingError::new("rules", "there is no rule")
                .help("write one like `{when: {contains: ERROR}, set: {level: error}}`"));
        }
        let mut conditions = Vec::new();
        let mut drops = vec![false; count + 1];
        let mut values = BTreeMap::<Header, (Vec<u8>, Vec<Span>)>::new();
        for (index, Rule { when, set, drop }) in self.rules.into_iter().enumerate() {
            let key = format!("rules.{index}");
            if drop && !set.is_empty() {
                return Err(SettingError::new(&key, "a rule cannot both `set` and `drop`"));
            }
            conditions.push(match when {
                Some(condition) => condition.compile(&format!("{key}.when"), None)?,
                None if index + 1 == count => Predicate::All(Vec::new()),
                None => {
                    let message = "this rule matches every event, so those after it never would";
                    return Err(SettingError::new(&key, message)
                        .help("give it a `when`, or move it to the end"));
                }
            });
            drops[index] = drop;
            for (header, value) in set {
                let unset = || (Vec::new(), vec![Column::ABSENT; count + 1]);
                let (data, spans) = values.entry(header).or_insert_with(unset);
                spans[index] = Span::append(data, value.as_bytes());
            }
        }
        let values = values.into_iter().map(|(header, (data, spans))| Values {
            header,
            data: data.into(),
            by_rule: spans,
        });
        let keep_existing = self.keep_existing;
        Ok(Arc::new(Rules { conditions, drops, values: values.collect(), keep_existing }))
    }
}

/// Lists by rule have one more entry, for the events that match none.
struct Rules {
    conditions: Vec<Predicate>,
    drops: Vec<bool>,
    values: Vec<Values>,
    keep_existing: KeepExisting,
}

/// What the rules set one header to. Every batch's column points into `data`.
struct Values {
    header: Header,
    data: Bytes,
    by_rule: Vec<Span>,
}

impl Interceptor for Rules {
    fn intercept(&self, input: &Batch) -> Intercepted {
        let mut winners = vec![self.conditions.len(); input.len()];
        let mut open: Vec<u32> = (0..input.len() as u32).collect();
        for (rule, condition) in self.conditions.iter().enumerate() {
            let matched = condition.select(input, &open);
            matched.iter().for_each(|&row| winners[row as usize] = rule);
            open = without(&open, &matched);
            if open.is_empty() {
                break;
            }
        }

        let kept = input.filter(|row| !self.drops[winners[row]]);
        winners.retain(|&rule| !self.drops[rule]);
        let columns = self.values.iter().filter_map(|values| values.column(&winners));
        self.keep_existing.set_all(&kept, columns).into()
    }
}

impl Values {
    fn column(&self, winners: &[usize]) -> Option<(&Header, Column)> {
        let spans: Vec<Span> = winners.iter().map(|&rule| self.by_rule[rule]).collect();
        let first = *spans.first()?;
        let column = if spans.iter().any(|&span| span != first) {
            Column::PerRow { data: self.data.clone(), spans: Arc::new(spans) }
        } else if first == Column::ABSENT {
            return None;
        } else {
            Column::Constant(self.data.slice(first.range()))
        };
        Some((&self.header, column))
    }
}
