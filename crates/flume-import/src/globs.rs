//! Regular expressions over file names, as glob patterns.

use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind, Look, Repetition};

const MAX_GLOBS: usize = 32;
const MAX_NAME_BYTES: u32 = 255;

/// Patterns that together match every name that the regular expression matches whole.
pub struct Globs {
    pub patterns: Vec<String>,
    /// False if they match further names too: a glob cannot say "one or more digits".
    pub is_exact: bool,
}

impl Globs {
    pub fn of(regex: &str) -> Self {
        let mut globs = regex_syntax::parse(regex).map_or(Self::anything(), |hir| Self::from(&hir));
        globs.patterns.retain(|pattern| !pattern.is_empty());
        globs
    }

    fn exactly(pattern: &str) -> Self {
        Self { patterns: vec![pattern.to_owned()], is_exact: true }
    }

    fn anything() -> Self {
        Self { is_exact: false, ..Self::exactly("*") }
    }

    fn from(hir: &Hir) -> Self {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(Look::Start | Look::End) => Self::exactly(""),
            HirKind::Look(_) => Self { is_exact: false, ..Self::exactly("") },
            HirKind::Literal(text) => Self::exactly(&escape(&String::from_utf8_lossy(&text.0))),
            HirKind::Class(Class::Unicode(class)) => Self::one_of(class.clone()),
            HirKind::Class(Class::Bytes(_)) => Self::anything(),
            HirKind::Capture(group) => Self::from(&group.sub),
            HirKind::Repetition(repetition) => Self::repeated(repetition),
            HirKind::Concat(parts) => {
                parts.iter().fold(Self::exactly(""), |all, part| all.then(&Self::from(part)))
            }
            HirKind::Alternation(parts) => {
                parts.iter().map(Self::from).reduce(Self::or).unwrap_or_else(Self::anything)
            }
        }
    }

    fn one_of(mut class: ClassUnicode) -> Self {
        let is_negated = class.ranges().last().is_some_and(|range| range.end() == char::MAX);
        if is_negated {
            class.negate();
        }
        let ranges = class.iter().filter(|range| !is_negated || range.end() != '\n');
        let (mut listed, mut dash) = (String::new(), "");
        for (start, end) in ranges.map(|range| (range.start(), range.end())) {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "._ +@".contains(it);
            match (start, end) {
                ('-', '-') => dash = "-",
                ('-', '.') => (listed, dash) = (listed + ".", "-"),
                _ if !is_plain(start) || !is_plain(end) => return Self::anything(),
                _ if start == end => listed.push(start),
                _ => listed.extend([start, '-', end]),
            }
        }
        Self::exactly(&match (is_negated, listed + dash) {
            (true, listed) if listed.is_empty() => "?".to_owned(),
            (true, listed) => format!("[!{listed}]"),
            (false, listed) => format!("[{listed}]"),
        })
    }

    fn repeated(Repetition { min, max, sub, .. }: &Repetition) -> Self {
        let once = Self::from(sub);
        if *min > MAX_NAME_BYTES {
            return Self::anything();
        }
        let least = (0..*min).fold(Self::exactly(""), |all, _| all.then(&once));
        match max.map(|max| max - min) {
            None if once.is_exact && once.patterns == ["?"] => least.then(&Self::exactly("*")),
            Some(more @ ..=4) => {
                let more = (0..more)
                    .fold(Self::exactly(""), |all, _| Self::exactly("").or(all.then(&once)));
                least.then(&more)
            }
            _ => least.then(&Self::anything()),
        }
    }

    fn then(self, next: &Self) -> Self {
        let join = |left: &String, right: &String| match left.ends_with('*') {
            // `**` would mean any folders.
            true => format!("{left}{}", right.trim_start_matches('*')),
            false => format!("{left}{right}"),
        };
        let pairs = self.patterns.iter().flat_map(|a| next.patterns.iter().map(|b| join(a, b)));
        Self::bounded(pairs.collect(), self.is_exact && next.is_exact)
    }

    fn or(self, other: Self) -> Self {
        Self::bounded([self.patterns, other.patterns].concat(), self.is_exact && other.is_exact)
    }

    fn bounded(mut patterns: Vec<String>, is_exact: bool) -> Self {
        patterns.dedup();
        let is_small = patterns.len() <= MAX_GLOBS && patterns.iter().all(|it| it.len() <= 1024);
        if is_small { Self { patterns, is_exact } } else { Self::anything() }
    }
}

/// A pattern that matches only `text`.
pub fn escape(text: &str) -> String {
    let escape = |it: char| if r"*?[]{}\".contains(it) { format!("[{it}]") } else { it.into() };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_patterns() {
        for (regex, patterns, is_exact) in [
            (r"^.*\.log$", "*.log", true),
            (r".+.log", "?*?log", true),
            (r"(web|db)\.log(\.1)?", "web.log web.log.1 db.log db.log.1", true),
            (r"a[0-9]{2}[^.]\*.*.*", "a[0-9][0-9][!.][*]*", true),
            (r"a\.[0-9]+", "a.[0-9]*", false),
            ("^$", "", true),
        ] {
            let globs = Globs::of(regex);
            assert_eq!((&*globs.patterns.join(" "), globs.is_exact), (patterns, is_exact));
        }
    }

    #[test]
    fn globs_miss_no_name_and_exact_ones_add_none() {
        let atoms = ["a", "b", r"\.", r"\*", ".", "[ab]", "[^a]", "[.-]", "(a|b1)", "[0-9]"];
        let quantifiers = ["", "", "", "*", "+", "?", "{2}", "{1,3}"];
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let term = |_| [rng.choice(atoms), rng.choice(quantifiers)];
            let regex: String = (0..1 + seed % 3).flat_map(term).flatten().collect();
            let whole = regex::Regex::new(&format!("^(?:{regex})$")).unwrap();
            let Globs { patterns, is_exact } = Globs::of(&regex);
            let set = patterns.iter().map(|it| globset::Glob::new(it).unwrap());
            let set = globset::GlobSet::new(set).unwrap();
            for _ in 0..100 {
                let name: String = (0..rng.u8(1..5))
                    .filter_map(|_| rng.choice(['a', 'b', '1', '*', '-']))
                    .collect();
                let (wanted, found) = (whole.is_match(&name), set.is_match(&name));
                assert!(found == wanted || found && !is_exact, "{regex} {patterns:?} {name}");
            }
        }
    }
}
