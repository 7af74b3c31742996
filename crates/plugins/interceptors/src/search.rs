//! Regular expressions over many texts: scratch space is borrowed once for a batch, and the
//! slow engines that track groups run only when they must.

use std::ops::Range;

use flowctl_plugin::SettingError;
use flowctl_plugin::settings::Pattern;
use memchr::memmem::Finder;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::pool::{Pool, PoolGuard};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, PatternID};
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::first_path::FirstPath;

/// Stands in for each byte that is not UTF-8, which `.` and `[^"]` would otherwise not match.
const SUBSTITUTE: u8 = 0x1a;

type MakeCache = Box<dyn Fn() -> Cache + Send + Sync>;

pub struct Search {
    regex: Regex,
    caches: Pool<Cache, MakeCache>,
    /// Where each group lies, if that follows from where the match lies.
    layout: Option<Layout>,
    first_path: Option<FirstPath>,
    /// Finds the text that every match begins with.
    prefix: Option<Finder<'static>>,
    /// Text that every match has, and whether the whole text then begins with it.
    pub required: Option<(Vec<u8>, bool)>,
    anchored: bool,
    substitutes: bool,
}

struct Layout {
    /// The length of every match, if they all have the same.
    length: Option<usize>,
    /// The two ends of each group, from group 0 on.
    edges: Vec<Edge>,
}

#[derive(Clone, Copy)]
enum Edge {
    AfterStart(usize),
    BeforeEnd(usize),
}

impl Search {
    /// `key` is the setting that holds the pattern.
    pub fn new(key: &str, pattern: &Pattern) -> Result<Self, SettingError> {
        let hir = syntax::parse_with(pattern.as_str(), &syntax::Config::new().utf8(false))
            .map_err(|error| SettingError::new(key, error))?;
        let regex = Regex::builder()
            .configure(Regex::config().utf8_empty(false))
            .build_from_hir(&hir)
            .map_err(|error| SettingError::new(key, error))?;
        let original = regex.clone();
        Ok(Self {
            regex,
            caches: Pool::new(Box::new(move || original.create_cache())),
            layout: Layout::of(&hir),
            first_path: FirstPath::of(&hir),
            prefix: prefix(&hir).map(|text| Finder::new(text).into_owned()),
            required: required_text(&hir),
            anchored: hir.properties().look_set_prefix().contains(Look::Start),
            substitutes: hir.properties().is_utf8() && accepts_substitute(&hir),
        })
    }

    /// The name of each group, from group 0 on.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.regex.group_info().pattern_names(PatternID::ZERO)
    }

    pub fn searcher(&self) -> Searcher<'_> {
        Searcher {
            search: self,
            cache: self.caches.get(),
            slots: vec![None; self.regex.group_info().slot_len()],
            starts_at_zero: true,
        }
    }
}

pub struct Searcher<'a> {
    search: &'a Search,
    cache: PoolGuard<'a, Cache, MakeCache>,
    slots: Vec<Option<NonMaxUsize>>,
    /// Whether the last match began where its search did.
    starts_at_zero: bool,
}

impl Searcher<'_> {
    /// What to search in place of `text`, if it is not UTF-8. Offsets in the two are the same.
    #[inline]
    pub fn stand_in(&self, text: &[u8]) -> Option<Vec<u8>> {
        if !self.search.substitutes || text.is_ascii() || str::from_utf8(text).is_ok() {
            return None;
        }
        let mut copy = Vec::with_capacity(text.len());
        for chunk in text.utf8_chunks() {
            copy.extend_from_slice(chunk.valid().as_bytes());
            copy.resize(copy.len() + chunk.invalid().len(), SUBSTITUTE);
        }
        Some(copy)
    }

    #[inline]
    pub fn is_match(&mut self, text: &[u8]) -> bool {
        let stand_in = self.stand_in(text);
        let input = Input::new(stand_in.as_deref().unwrap_or(text)).earliest(true);
        self.search.regex.search_half_with(&mut self.cache, &input).is_some()
    }

    /// Finds the first match, whose groups [`group`](Self::group) then gives.
    #[inline]
    pub fn find(&mut self, text: &[u8]) -> bool {
        let stand_in = self.stand_in(text);
        self.find_from(stand_in.as_deref().unwrap_or(text), 0)
    }

    /// Like `find`, from `start` on, for a caller that applies [`stand_in`](Self::stand_in).
    #[inline]
    pub fn find_from(&mut self, text: &[u8], start: usize) -> bool {
        let input = Input::new(text).range(start..);
        let Search { regex, layout, first_path, prefix, anchored, .. } = self.search;
        let cache = &mut *self.cache;
        if let Some(Layout { length, edges }) = layout {
            let whole = match length {
                Some(length) => {
                    match_end(regex, cache, prefix.as_ref(), input).map(|end| end - length..end)
                }
                None => regex.search_with(cache, &input).map(|found| found.range()),
            };
            let Some(whole) = whole else { return false };
            for (slot, edge) in self.slots.iter_mut().zip(edges) {
                *slot = NonMaxUsize::new(match edge {
                    Edge::AfterStart(distance) => whole.start + distance,
                    Edge::BeforeEnd(distance) => whole.end - distance,
                });
            }
            return true;
        }
        if start == 0 && first_path.as_ref().is_some_and(|it| it.follow(text, &mut self.slots)) {
            return true;
        }
        // A pattern for a whole line often lacks its `^`. An anchored search takes one pass, not three.
        if self.starts_at_zero && !anchored {
            let input = input.clone().anchored(Anchored::Yes);
            if regex.search_slots_with(cache, &input, &mut self.slots).is_some() {
                return true;
            }
        }
        let found = regex.search_slots_with(cache, &input, &mut self.slots).is_some();
        self.starts_at_zero = found && self.slots[0] == NonMaxUsize::new(start);
        found
    }

    /// Where a group of the last match lies, if it took part.
    #[inline]
    pub fn group(&self, index: usize) -> Option<Range<usize>> {
        Some(self.slots[2 * index]?.get()..self.slots[2 * index + 1]?.get())
    }
}

/// Where the first match ends. It is usually at the first `prefix`, and trying there is much
/// quicker than the library's own way of looking for a short text.
#[inline]
fn match_end(
    regex: &Regex,
    cache: &mut Cache,
    prefix: Option<&Finder>,
    mut input: Input,
) -> Option<usize> {
    if let Some(prefix) = prefix {
        input.set_start(input.start() + prefix.find(input.haystack().get(input.start()..)?)?);
        if let Some(end) = regex.search_half_with(cache, &input.clone().anchored(Anchored::Yes)) {
            return Some(end.offset());
        }
    }
    regex.search_half_with(cache, &input).map(|end| end.offset())
}

fn prefix(hir: &Hir) -> Option<&[u8]> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(&literal.0),
        HirKind::Concat(parts) => prefix(parts.first()?),
        _ => None,
    }
}

impl Layout {
    /// `None` if some group is optional, repeated, or has text of varying length on both sides.
    fn of(hir: &Hir) -> Option<Self> {
        let mut edges = vec![Edge::AfterStart(0), Edge::BeforeEnd(0)];
        place_groups(hir, Some(0), Some(0), &mut edges)?;
        Some(Self { length: fixed_length([hir]), edges })
    }
}

/// Appends the edges of the groups in `hir`, which has `before` and `after` bytes of the match
/// around it, if those counts are fixed.
fn place_groups(
    hir: &Hir,
    before: Option<usize>,
    after: Option<usize>,
    edges: &mut Vec<Edge>,
) -> Option<()> {
    let sum = |a: Option<usize>, b: Option<usize>| a?.checked_add(b?);
    let edge = |before: Option<usize>, after: Option<usize>| {
        before.map(Edge::AfterStart).or(after.map(Edge::BeforeEnd))
    };
    match hir.kind() {
        _ if hir.properties().explicit_captures_len() == 0 => Some(()),
        HirKind::Capture(group) if group.index as usize * 2 == edges.len() => {
            let length = fixed_length([hir]);
            edges.push(edge(before, sum(length, after))?);
            edges.push(edge(sum(before, length), after)?);
            place_groups(&group.sub, before, after, edges)
        }
        HirKind::Concat(parts) => parts.iter().enumerate().try_for_each(|(index, part)| {
            if part.properties().explicit_captures_len() == 0 {
                return Some(());
            }
            let before = sum(before, fixed_length(&parts[..index]));
            place_groups(part, before, sum(fixed_length(&parts[index + 1..]), after), edges)
        }),
        _ => None,
    }
}

fn fixed_length<'a>(parts: impl IntoIterator<Item = &'a Hir>) -> Option<usize> {
    parts.into_iter().map(Hir::properties).try_fold(0usize, |total, part| {
        total.checked_add(part.minimum_len().filter(|&least| part.maximum_len() == Some(least))?)
    })
}

fn required_text(hir: &Hir) -> Option<(Vec<u8>, bool)> {
    let parts = match hir.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(hir),
    };
    let literal = |part: &Hir| match part.kind() {
        HirKind::Literal(literal) => Some(literal.0.to_vec()),
        _ => None,
    };
    match parts {
        [first, second, ..] if first.kind() == &HirKind::Look(Look::Start) => {
            Some((literal(second)?, true))
        }
        _ => Some((parts.iter().filter_map(literal).max_by_key(Vec::len)?, false)),
    }
}

fn accepts_substitute(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&SUBSTITUTE.into()))
        }
        kind => kind.subs().iter().any(accepts_substitute),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_pattern(random: &mut fastrand::Rng, depth: u32) -> String {
        const ATOMS: [&str; 14] = [
            "a", "b", "é", "[ab]", ".", "a*", "b+", "a?", "[^b]*", "a+?", "[ab]{2}", "^", "$",
            r"\b",
        ];
        let part = |random: &mut fastrand::Rng| match random.u32(..if depth == 0 { 1 } else { 9 }) {
            0..5 => ATOMS[random.usize(..ATOMS.len())].to_owned(),
            5..7 => format!("({})", random_pattern(random, depth - 1)),
            7 => format!(
                "({}){}",
                random_pattern(random, 0),
                ["?", "{0}", "{1}", "{2}"][random.usize(..4)]
            ),
            _ => format!("(?:{}|{})", random_pattern(random, depth - 1), random_pattern(random, 0)),
        };
        (0..random.usize(1..4)).map(|_| part(random)).collect()
    }

    #[test]
    fn every_shortcut_agrees_with_the_general_engine() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut laid_out, mut followed) = (0, 0);
        for _ in 0..3000 {
            let pattern: Pattern = random_pattern(&mut random, 2).parse().unwrap();
            let search = Search::new("regex", &pattern).unwrap();
            laid_out += usize::from(search.layout.as_ref().is_some_and(|it| it.edges.len() > 2));
            followed += usize::from(search.layout.is_none() && search.first_path.is_some());
            let mut searcher = search.searcher();
            for _ in 0..20 {
                let text: String = (0..random.usize(..8))
                    .map(|_| ['a', 'b', 'é', ' '][random.usize(..4)])
                    .collect();
                let expected = pattern.captures(text.as_bytes()).map(|groups| {
                    groups.iter().map(|group| group.map(|it| it.range())).collect::<Vec<_>>()
                });
                assert_eq!(searcher.is_match(text.as_bytes()), expected.is_some());
                if let (Some(_), Some((part, leads))) = (&expected, &search.required) {
                    let at = memchr::memmem::find(text.as_bytes(), part);
                    assert!(at.is_some_and(|at| at == 0 || !leads), "{pattern:?} on {text:?}");
                }
                let found = searcher.find(text.as_bytes()).then(|| {
                    (0..pattern.captures_len()).map(|index| searcher.group(index)).collect()
                });
                assert_eq!(found, expected, "{pattern:?} on {text:?}");
            }
        }
        assert!(laid_out > 100 && followed > 30, "shortcuts: {laid_out} and {followed}");
    }
}
