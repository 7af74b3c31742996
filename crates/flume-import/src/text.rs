//! Values, and Flume's `${...}` within them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::names;
use crate::settings::Settings;

const MAX_NESTING: usize = 8;
/// Bounds what the references of one file can add up to, counting a little for each.
const MAX_SUBSTITUTED_BYTES: usize = 16 << 20;
const SECRET_WORDS: &str = "passw(?:or)?d|passphrase|secret|token|api[-_.]?key|authorization";

/// Finds a secret within a URL or a command line, as the one group that takes part in the match.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let word = format!("(?i:{SECRET_WORDS})");
    let value = r#"(?:'([^']+)'|"([^"]+)"|([^\s'"]*[^\s'";|&]))"#;
    let places = [
        r"://([^/\s]+)@".to_owned(),
        format!(r#"[?&][\w-]*{word}=([^\s'"&]+)"#),
        format!(r"{word}(?:=|:\s*(?:Bearer |Basic )?){value}"),
        format!(r"\s--?{word}\s+{value}"),
        format!(r"\s(?:-u|--user)\s+[^\s:]+:{value}"),
        format!(r"\bmysql\w*\s(?:[^|;]*\s)?-p{value}"),
    ];
    regex(&places.join("|"))
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Literal(String),
    Variable { name: String, default: Option<String> },
}

/// A value, parts of which may be known only when the pipeline runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text(Vec<Piece>);

impl From<&str> for Text {
    fn from(literal: &str) -> Self {
        Self::default().and(literal)
    }
}

impl From<Piece> for Text {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl Text {
    pub fn variable(name: String) -> Self {
        Self(vec![Piece::Variable { name, default: None }])
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The whole value, if it has no variable.
    pub fn literal(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Literal(text)] => Some(text),
            _ => None,
        }
    }

    pub fn and(mut self, literal: &str) -> Self {
        match self.0.last_mut() {
            _ if literal.is_empty() => {}
            Some(Piece::Literal(last)) => last.push_str(literal),
            _ => self.0.push(Piece::Literal(literal.to_owned())),
        }
        self
    }

    pub fn join(self, other: Self) -> Self {
        other.0.into_iter().fold(self, |mut text, piece| match piece {
            Piece::Literal(literal) => text.and(&literal),
            variable => {
                text.0.push(variable);
                text
            }
        })
    }

    /// Rewrites the literal parts, and the defaults of the others.
    pub fn escaped(self, escape: impl Fn(&str) -> String) -> Self {
        let rewrite = |piece| match piece {
            Piece::Literal(text) => Piece::Literal(escape(&text)),
            Piece::Variable { name, default } => {
                Piece::Variable { name, default: default.as_deref().map(&escape) }
            }
        };
        Self(self.0.into_iter().map(rewrite).collect())
    }

    /// Splits at a path's last `/`, if no variable follows it.
    pub fn split_file_name(mut self) -> Option<(Self, String)> {
        let Some(Piece::Literal(last)) = self.0.pop() else { return None };
        match last.rfind('/') {
            Some(slash) => Some((self.and(&last[..=slash]), last[slash + 1..].to_owned())),
            None => self.0.is_empty().then_some((self, last)),
        }
    }

    /// Puts something else in place of each password in a URL or a command line.
    pub fn without_secrets(self, mut stand_in: impl FnMut() -> Self) -> Self {
        self.0.into_iter().fold(Self::default(), |mut text, piece| {
            let Piece::Literal(literal) = &piece else { return text.join(piece.into()) };
            let mut done = 0;
            let found = SECRET.captures_iter(literal);
            for secret in found.filter_map(|groups| groups.iter().skip(1).flatten().next()) {
                text = text.and(&literal[done..secret.start()]).join(stand_in());
                done = secret.end();
            }
            text.and(&literal[done..])
        })
    }

    /// As a pipeline file spells it.
    pub fn spelt(&self) -> String {
        let spell = |piece: &Piece| match piece {
            Piece::Literal(text) => text.replace("${", "$${"),
            Piece::Variable { name, default: None } => format!("${{{name}}}"),
            Piece::Variable { name, default: Some(default) } => format!("${{{name}:-{default}}}"),
        };
        self.0.iter().map(spell).collect()
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

pub fn names_a_secret(key: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| regex(&format!("(?i){SECRET_WORDS}")));
    NAME.is_match(key)
}

/// What `${name}` is when no key has that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bare {
    Variable,
    /// In a command or a replacement, where it is the shell's or names a group.
    Literal,
}

/// What references can refer to.
pub struct Scope {
    values: HashMap<String, String>,
    used: RefCell<HashSet<String>>,
    substituted_bytes: Cell<usize>,
}

impl Scope {
    pub fn new(settings: &Settings) -> Self {
        let values = settings.iter().map(|(key, it)| (key.clone(), it.value.clone())).collect();
        Self { values, used: RefCell::default(), substituted_bytes: Cell::new(0) }
    }

    pub fn was_used(&self, key: &str) -> bool {
        self.used.borrow().contains(key)
    }

    /// Fails with what is wrong with the value.
    pub fn expand(&self, value: &str, bare: Bare) -> Result<Text, &'static str> {
        let text = self.expand_within(value, bare, 0)?;
        let (_, before_last) = text.0.split_last().unzip();
        let hides_next = |it: &Piece| matches!(it, Piece::Literal(text) if text.ends_with('$'));
        let is_garbled =
            |it: &Piece| matches!(it, Piece::Literal(text) if text.contains('\u{fffd}'));
        if before_last.unwrap_or_default().iter().any(hides_next) {
            Err("has a `$` just before a reference")
        } else if text.0.iter().any(is_garbled) {
            Err("is not UTF-8; save the file as UTF-8, and import it again")
        } else {
            Ok(text)
        }
    }

    fn expand_within(
        &self,
        mut rest: &str,
        bare: Bare,
        depth: usize,
    ) -> Result<Text, &'static str> {
        self.substituted_bytes.set(self.substituted_bytes.get() + rest.len() + 16);
        if depth > MAX_NESTING {
            return Err("has references that are circular or nested too deep");
        } else if depth > 0 && self.substituted_bytes.get() > MAX_SUBSTITUTED_BYTES {
            return Err("has references that add too much text");
        }
        let mut text = Text::default();
        while let Some((before, inner, after)) = split_at_reference(rest) {
            let written = &rest[before.len()..rest.len() - after.len()];
            text = match before.strip_suffix('$') {
                Some(before) => text.and(before).and(written),
                None => {
                    let value = self.look_up(inner, bare, depth + 1)?;
                    text.and(before).join(value.unwrap_or_else(|| written.into()))
                }
            };
            rest = after;
        }
        Ok(text.and(rest))
    }

    /// `None` if it stays as it is written.
    fn look_up(&self, inner: &str, bare: Bare, depth: usize) -> Result<Option<Text>, &'static str> {
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
        let name = self.expand_within(name, bare, depth)?;
        let name = name.literal().ok_or("has a reference whose name holds a variable")?;
        let filtered = name.strip_suffix(']').and_then(|name| name.split_once('['));
        let source = match (name.split_once(':'), filtered, self.values.get(name)) {
            (Some(("env" | "sys", name)), ..) => name,
            (Some(("date" | "java", _)), ..) => {
                return Err(
                    "uses `${date:}` or `${java:}`; write the value out, or use a template",
                );
            }
            (_, Some((_, key)), _) if key.starts_with(['\'', '"']) => key.trim_matches(['\'', '"']),
            (.., Some(value)) => {
                self.used.borrow_mut().insert(name.to_owned());
                if !names_a_secret(name) {
                    return self.expand_within(value, bare, depth).map(Some);
                }
                name
            }
            _ if bare == Bare::Variable && names::is_variable(name) => name,
            _ => return Ok(None),
        };
        let name = if names::is_variable(source) { source.into() } else { names::variable(source) };
        let default = default.filter(|it| !names_a_secret(&name) && !SECRET.is_match(it));
        let default = default.map(|it| self.expand_within(it, bare, depth)).transpose()?;
        Ok(Some(Text(vec![Piece::Variable { name, default: default.map(|it| it.spelt()) }])))
    }
}

/// The text before the first `${...}`, within it and after it. Braces nest.
fn split_at_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    let mut open = 1;
    let close = rest.find(|character| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0
    })?;
    Some((before, &rest[..close], &rest[close + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::parse;

    #[test]
    fn references_become_values_or_our_own_references() {
        let file = "base = /srv/${env:SITE}\nwhich = HOME\nloop = ${loop}\ndb.password = hunter2";
        let scope = Scope::new(&Settings::new(parse(file).unwrap()).0);
        let spelt = |value, bare| scope.expand(value, bare).map(|text| text.spelt());
        for (value, wanted) in [
            ("${base}/in", "/srv/${SITE}/in"),
            ("${PORT}", "${PORT}"),
            ("${env:${which}}", "${HOME}"),
            ("${env:A:-${sys:log.dir:-x}}", "${A:-${LOG_DIR:-x}}"),
            ("${vault['db-key']}", "${DB_KEY}"),
            ("${db.password}", "${DB_PASSWORD}"),
            ("${env:TOKEN:-hunter2}", "${TOKEN}"),
            ("${env:URL:-http://me:hunter2@host}", "${URL}"),
            ("$${base} ${file:/etc/x} ${", "$${base} $${file:/etc/x} $${"),
        ] {
            assert_eq!(spelt(value, Bare::Variable).as_deref(), Ok(wanted));
        }
        assert_eq!(spelt("${group}", Bare::Literal).as_deref(), Ok("$${group}"));
        for value in ["${loop}", "${date:yyyy}", "${env:${A}}", "caf\u{fffd}"] {
            assert!(spelt(value, Bare::Variable).is_err(), "{value}");
        }
    }

    #[test]
    fn passwords_are_found_in_urls_and_commands() {
        for (text, wanted) in [
            ("https://me:p@ss@host/a?api_key=k&b=1", "https://${S}@host/a?api_key=${S}&b=1"),
            ("dump --password x&x --secret='y y'", "dump --password ${S} --secret='${S}'"),
            (
                "curl -u me:x -H 'Authorization: Bearer y'",
                "curl -u me:${S} -H 'Authorization: Bearer ${S}'",
            ),
            ("mysql -uroot -px db", "mysql -uroot -p${S} db"),
            ("grep token /var/log/a", "grep token /var/log/a"),
        ] {
            let hidden = Text::from(text).without_secrets(|| Text::variable("S".into()));
            assert_eq!(hidden.spelt(), wanted);
        }
    }
}
