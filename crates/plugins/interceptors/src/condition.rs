//! The conditions of `match`. Each is applied to all the rows still in question, one test at a
//! time, so that the inner loops stay tight.

use std::ops::Range;

use flowctl_event::{Batch, Span};
use flowctl_plugin::SettingError;
use flowctl_plugin::settings::Pattern;
use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::field::{Header, Texts};
use crate::search::Search;

/// Tests on the body or a header. If there are several, all must hold.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// Tests this header in place of the body, in nested conditions too. An event that lacks it
    /// fails every test but `exists: false`.
    header: Option<Header>,
    /// The whole text is this.
    equals: Option<String>,
    /// The text begins with this.
    starts_with: Option<String>,
    /// The text ends with this.
    ends_with: Option<String>,
    /// The text has this somewhere in it.
    contains: Option<String>,
    /// The text has a match of this regular expression.
    regex: Option<Pattern>,
    /// Whether the event has the header or, with no `header`, a body that is not empty.
    exists: Option<bool>,
    /// Every one of these conditions holds.
    all: Option<Vec<Condition>>,
    /// At least one of these conditions holds.
    any: Option<Vec<Condition>>,
    /// This condition does not hold.
    not: Option<Box<Condition>>,
}

pub enum Predicate {
    Test(Option<Header>, Test),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
}

pub enum Test {
    Equals(Vec<u8>),
    StartsWith(Vec<u8>),
    EndsWith(Vec<u8>),
    Contains(Box<Finder<'static>>),
    Regex(Box<Search>),
    Exists,
}

impl Condition {
    /// `key` is this condition's place in the settings.
    pub fn compile(self, key: &str, outer: Option<&Header>) -> Result<Predicate, SettingError> {
        let header = self.header.as_ref().or(outer);
        let search = self.regex.map(|regex| Search::new(&format!("{key}.regex"), &regex));
        let search = search.transpose()?;
        // Looking for a regex's plain text first rules out most events for a tenth of the cost.
        let required = search.as_ref().and_then(|search| search.required.clone());
        let contains = |text: &[u8]| Test::Contains(Finder::new(text).into_owned().into());
        // The cheapest come first.
        let tests = [
            self.equals.map(|text| Test::Equals(text.into())),
            self.starts_with.map(|text| Test::StartsWith(text.into())),
            self.ends_with.map(|text| Test::EndsWith(text.into())),
            self.contains.map(|text| contains(text.as_bytes())),
            required
                .map(|(text, leads)| if leads { Test::StartsWith(text) } else { contains(&text) }),
            search.map(|search| Test::Regex(search.into())),
        ];
        let on_text = |test| Predicate::Test(header.cloned(), test);
        let mut parts: Vec<_> = tests.into_iter().flatten().map(on_text).collect();
        match self.exists {
            Some(true) => parts.push(on_text(Test::Exists)),
            Some(false) => parts.push(Predicate::Not(on_text(Test::Exists).into())),
            None => {}
        }
        if let Some(all) = self.all {
            parts.extend(compile_list(all, &format!("{key}.all"), header)?);
        }
        if let Some(any) = self.any {
            parts.push(Predicate::Any(compile_list(any, &format!("{key}.any"), header)?));
        }
        if let Some(not) = self.not {
            parts.push(Predicate::Not(not.compile(&format!("{key}.not"), header)?.into()));
        }
        if parts.is_empty() {
            return Err(SettingError::new(key, "the condition tests nothing").help(
                "add `equals`, `starts_with`, `ends_with`, `contains`, `regex`, `exists`, \
                 `all`, `any` or `not`",
            ));
        }
        Ok(Predicate::All(parts))
    }
}

fn compile_list(
    list: Vec<Condition>,
    key: &str,
    header: Option<&Header>,
) -> Result<Vec<Predicate>, SettingError> {
    if list.is_empty() {
        return Err(SettingError::new(key, "the list has no condition"));
    }
    let list = list.into_iter().enumerate();
    list.map(|(index, condition)| condition.compile(&format!("{key}.{index}"), header)).collect()
}

impl Predicate {
    /// Those of `rows` for which this holds. Both lists ascend.
    pub fn select(&self, batch: &Batch, rows: &[u32]) -> Vec<u32> {
        match self {
            Self::Test(header, test) => test.select(batch, header.as_ref(), rows),
            Self::All(parts) => match parts.split_first() {
                Some((first, rest)) => rest
                    .iter()
                    .fold(first.select(batch, rows), |rows, part| part.select(batch, &rows)),
                None => rows.to_vec(),
            },
            Self::Any(parts) => {
                let failing =
                    |rows: Vec<u32>, part: &Self| without(&rows, &part.select(batch, &rows));
                without(rows, &parts.iter().fold(rows.to_vec(), failing))
            }
            Self::Not(part) => without(rows, &part.select(batch, rows)),
        }
    }
}

/// `rows` less `taken`, which is a subsequence of it.
pub fn without(rows: &[u32], taken: &[u32]) -> Vec<u32> {
    let mut rest = rows.to_vec();
    if !taken.is_empty() {
        let mut taken = taken.iter().peekable();
        rest.retain(|row| taken.next_if_eq(&row).is_none());
    }
    rest
}

impl Test {
    fn select(&self, batch: &Batch, header: Option<&Header>, rows: &[u32]) -> Vec<u32> {
        let texts = Texts::of(batch, header);
        match self {
            Self::Equals(whole) => keep(texts, rows, |text| same(text, whole)),
            Self::StartsWith(start) => keep(texts, rows, |text| {
                text.get(..start.len()).is_some_and(|part| same(part, start))
            }),
            Self::EndsWith(end) => {
                keep(texts, rows, |text| same(&text[text.len().saturating_sub(end.len())..], end))
            }
            Self::Contains(finder) => match texts {
                Texts::PerRow(data, spans) => containing(finder, data, spans, rows),
                Texts::Same(_) => keep(texts, rows, |text| finder.find(text).is_some()),
            },
            Self::Regex(search) => {
                let mut searcher = search.searcher();
                keep(texts, rows, |text| searcher.is_match(text))
            }
            Self::Exists => keep(texts, rows, |text| header.is_some() || !text.is_empty()),
        }
    }
}

/// One search runs on through the rows that follow, which costs far less than one for each.
fn containing(finder: &Finder, data: &[u8], spans: &[Span], rows: &[u32]) -> Vec<u32> {
    const LOOK_AHEAD: usize = 8 * 1024;
    let length = finder.needle().len();
    // No occurrence lies wholly within this part of `data`.
    let mut clear = 0..0;
    let contains = |&row: &u32| {
        let Range { start, end } = spans[row as usize].range();
        if end > data.len() || (length > 0 && clear.start <= start && end <= clear.end) {
            return false;
        }
        let limit = data.len().min(end + LOOK_AHEAD);
        let found_end = finder.find(&data[start..limit]).map(|at| start + at + length);
        clear = start..found_end.map_or(limit, |end| end.saturating_sub(1));
        found_end.is_some_and(|found_end| found_end <= end)
    };
    rows.iter().copied().filter(contains).collect()
}

/// Most texts differ at one end, which spares the call to `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.first() == b.first() && a.last() == b.last() && a == b
}

#[inline]
fn keep(texts: Texts, rows: &[u32], mut holds: impl FnMut(&[u8]) -> bool) -> Vec<u32> {
    match texts {
        Texts::Same(text) if text.is_some_and(&mut holds) => rows.to_vec(),
        Texts::Same(_) => Vec::new(),
        Texts::PerRow(..) => {
            let holds = |&row: &u32| texts.get(row as usize).is_some_and(&mut holds);
            rows.iter().copied().filter(holds).collect()
        }
    }
}
