//! A source's interceptors and selector, as a function from a batch to where its events go.

use std::sync::atomic::{AtomicUsize, Ordering};

use flowctl_config::{InterceptorSpec, SelectorRule, SourceSpec};
use flowctl_event::Batch;
use flowctl_plugin::{CancelFlag, Rejection};

/// How much of a header's value a dead letter's reason quotes.
const QUOTED_BYTES: usize = 100;

/// A step between a source and its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Interceptor(usize),
    Selector,
}

/// Events that a stage turned down, as they were on reaching it.
#[derive(Debug)]
pub struct Refused {
    pub stage: Stage,
    pub batch: Batch,
    pub rejections: Vec<Rejection>,
}

/// What became of one batch.
#[derive(Debug, Default)]
pub struct Routed {
    /// Indexes into [`Router::channels`], each with its events. No batch is empty.
    pub branches: Vec<(usize, Batch)>,
    pub refused: Vec<Refused>,
    pub filtered: Vec<(Stage, u64)>,
    pub added: u64,
    /// Events given to at least one branch.
    pub routed: u64,
    /// Events that the selector maps to no channel, on purpose.
    pub dropped: u64,
}

pub struct Router {
    interceptors: Vec<InterceptorSpec>,
    selector: Selector,
    channels: Vec<String>,
}

enum Selector {
    Replicating,
    Multiplexing(Multiplexer),
    /// Holds the number of events routed so far.
    LoadBalance(AtomicUsize),
}

impl Router {
    pub fn new(source: &SourceSpec) -> Self {
        Self::over(&source.interceptors, &source.selector.rule)
    }

    pub fn over(interceptors: &[InterceptorSpec], rule: &SelectorRule) -> Self {
        let (selector, channels) = match rule {
            SelectorRule::Replicating { channels } => (Selector::Replicating, channels.clone()),
            SelectorRule::LoadBalance { channels } => {
                (Selector::LoadBalance(AtomicUsize::new(0)), channels.clone())
            }
            SelectorRule::Multiplexing { header, mapping, default } => {
                let mut channels: Vec<_> =
                    mapping.values().chain(default).flatten().cloned().collect();
                channels.sort();
                channels.dedup();
                let indexes = |names: &Vec<String>| -> Vec<usize> {
                    names.iter().filter_map(|name| channels.binary_search(name).ok()).collect()
                };
                let multiplexer = Multiplexer {
                    header: header.clone(),
                    mapping: mapping.iter().map(|(key, to)| (key.clone(), indexes(to))).collect(),
                    default: default.as_ref().map(indexes),
                };
                (Selector::Multiplexing(multiplexer), channels)
            }
        };
        Self { interceptors: interceptors.to_vec(), selector, channels }
    }

    /// Every channel that the selector can choose.
    pub fn channels(&self) -> &[String] {
        &self.channels
    }

    /// A stage's name in the ledger and in dead letters: `interceptors[1].match`, or `selector`.
    pub fn name_of(&self, stage: Stage) -> String {
        match stage {
            Stage::Interceptor(index) => {
                format!("interceptors[{index}].{}", self.interceptors[index].kind)
            }
            Stage::Selector => "selector".to_owned(),
        }
    }

    /// The stage that has taken the place of the one that `name` was given for: itself, or else the
    /// first interceptor of its type, or else whatever now has its index.
    pub fn stage_like(&self, name: &str) -> Stage {
        let parts = name.strip_prefix("interceptors[").and_then(|rest| rest.split_once("]."));
        let Some((index, kind)) = parts else { return Stage::Selector };
        let index = index.parse().unwrap_or(0);
        let is_alike =
            |index: &usize| self.interceptors.get(*index).is_some_and(|it| it.kind == kind);
        let alike = std::iter::once(index).chain(0..self.interceptors.len()).find(is_alike);
        Stage::Interceptor(alike.unwrap_or(index))
    }

    pub fn may_block(&self) -> bool {
        self.interceptors.iter().any(|step| step.interceptor.may_block())
    }

    pub fn route(&self, batch: Batch) -> Routed {
        self.route_from(Stage::Interceptor(0), batch, &CancelFlag::default())
    }

    /// Routes events that have already passed the stages before `first`.
    pub fn route_from(&self, first: Stage, mut batch: Batch, cancel: &CancelFlag) -> Routed {
        let mut routed = Routed::default();
        for (index, step) in self.interceptors.iter().enumerate() {
            let stage = Stage::Interceptor(index);
            if stage < first || batch.is_empty() {
                continue;
            }
            let result = step.interceptor.intercept_until(&batch, cancel);
            let accounted = (result.batch.len() + result.rejected.len()) as u64;
            let filtered = (batch.len() as u64 + result.added).saturating_sub(accounted);
            routed.added += result.added;
            routed.filtered.extend((filtered > 0).then_some((stage, filtered)));
            routed.refuse(stage, std::mem::replace(&mut batch, result.batch), result.rejected);
        }
        if !batch.is_empty() {
            self.select(batch, &mut routed);
        }
        routed
    }

    fn select(&self, batch: Batch, routed: &mut Routed) {
        let count = self.channels.len();
        match &self.selector {
            Selector::Replicating if count == 0 => routed.dropped = batch.len() as u64,
            Selector::Replicating => {
                routed.routed = batch.len() as u64;
                routed.branches = std::iter::repeat_n(batch, count).enumerate().collect();
            }
            Selector::Multiplexing(multiplexer) => multiplexer.select(batch, count, routed),
            // Each channel gets as many events as taking turns would give it, but in one piece.
            Selector::LoadBalance(turns) => {
                let first = turns.fetch_add(batch.len(), Ordering::Relaxed);
                let mut rows = 0..batch.len() as u32;
                for turn in 0..count.min(batch.len()) {
                    let share = (batch.len() - turn).div_ceil(count);
                    let rows: Vec<u32> = rows.by_ref().take(share).collect();
                    routed.branches.push((first.wrapping_add(turn) % count, batch.select(&rows)));
                }
                routed.routed = batch.len() as u64;
            }
        }
    }
}

impl Routed {
    fn refuse(&mut self, stage: Stage, batch: Batch, rejections: Vec<Rejection>) {
        if !rejections.is_empty() {
            self.refused.push(Refused { stage, batch, rejections });
        }
    }
}

struct Multiplexer {
    header: String,
    /// Sorted by value.
    mapping: Vec<(String, Vec<usize>)>,
    default: Option<Vec<usize>>,
}

impl Multiplexer {
    fn select(&self, batch: Batch, channels: usize, routed: &mut Routed) {
        let column = batch.header(&self.header);
        let usual_share = (2 * batch.len() / channels.max(1)).min(batch.len());
        let mut rows_of: Vec<_> = (0..channels).map(|_| Vec::with_capacity(usual_share)).collect();
        let mut rejections = Vec::new();
        for row in 0..batch.len() {
            let value = column.and_then(|column| column.get(row));
            match self.targets(value) {
                None => rejections.push(Rejection::new(row, self.reason(value))),
                Some([]) => routed.dropped += 1,
                Some(targets) => targets.iter().for_each(|&to| rows_of[to].push(row as u32)),
            }
        }
        routed.routed = (batch.len() - rejections.len()) as u64 - routed.dropped;
        let branches = rows_of.iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        routed.branches = branches.map(|(channel, rows)| (channel, batch.select(rows))).collect();
        routed.refuse(Stage::Selector, batch, rejections);
    }

    #[inline]
    fn targets(&self, value: Option<&[u8]>) -> Option<&[usize]> {
        // Keys are short, so an inlined comparison beats a call to `memcmp`.
        let found = value.and_then(|value| {
            self.mapping.binary_search_by(|(key, _)| key.as_bytes().iter().cmp(value)).ok()
        });
        found.map(|index| self.mapping[index].1.as_slice()).or(self.default.as_deref())
    }

    fn reason(&self, value: Option<&[u8]>) -> String {
        let header = &self.header;
        match value.map(|value| String::from_utf8_lossy(&value[..value.len().min(QUOTED_BYTES)])) {
            Some(value) => format!("header `{header}` is {value:?}, which no mapping names"),
            None => format!("header `{header}` is missing, and the selector has no `default`"),
        }
    }
}
