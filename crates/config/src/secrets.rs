//! Keeps the values of references, URLs' user parts and literal passwords out of what is shown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flowctl_plugin::Redactor;

use crate::reference;

const HIDDEN: &str = "***";
/// Stands for one hidden byte. No file that is read holds it.
const BLANK: char = '\0';
/// A shorter value could be part of an ordinary word, so it is replaced only as a whole word.
const UNMISTAKABLE_BYTES: usize = 8;
/// A shorter value could be an ordinary word or number, so it is replaced only in quotes.
const WORD_BYTES: usize = 4;

/// The values that must not be shown, each with what to show instead.
#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn add(&mut self, value: &str, shown: &str) {
        // Messages may hold a value escaped, or tidied as a path or an address.
        let escaped = format!("{value:?}");
        let tidied = value.trim().trim_start_matches("./").trim_end_matches('/');
        let numeric = value.replace("localhost:", "127.0.0.1:");
        for form in [value, &escaped[1..escaped.len() - 1], tidied, &numeric] {
            if !form.is_empty() {
                self.0.entry(form.to_owned()).or_insert_with(|| shown.to_owned());
            }
        }
    }

    pub fn redact(&self, message: &str) -> String {
        let mut found: Vec<_> = (self.0.iter())
            .flat_map(|(value, shown)| {
                let spans = message.match_indices(value).map(|(at, _)| at..at + value.len());
                spans.filter(|span| stands_out(message, span)).map(move |span| (span, shown))
            })
            .collect();
        found.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
        let (mut redacted, mut done) = (String::new(), 0);
        for (span, shown) in found {
            if span.end > done {
                redacted.push_str(&message[done..span.start.max(done)]);
                redacted.push_str(shown);
                done = span.end;
            }
        }
        redacted.push_str(&message[done..]);
        hide_user_parts(&redacted)
    }

    pub fn into_redactor(self) -> Redactor {
        Arc::new(move |message| self.redact(message))
    }
}

fn stands_out(message: &str, span: &Range<usize>) -> bool {
    let mut edges =
        [message[..span.start].chars().next_back(), message[span.end..].chars().next()].into_iter();
    match span.len() {
        UNMISTAKABLE_BYTES.. => true,
        WORD_BYTES.. => !edges.any(|edge| edge.is_some_and(char::is_alphanumeric)),
        _ => edges.all(|edge| matches!(edge, Some('`' | '"' | '\''))),
    }
}

/// Hides the pieces of `value` that a message about it quotes.
pub fn hide_fragments(message: &str, value: &str) -> String {
    ["`", "\"", "'"].into_iter().fold(message.to_owned(), |message, quote| {
        let pieces = message.split(quote).enumerate().map(|(index, piece)| {
            let is_fragment = index % 2 == 1 && !piece.is_empty() && value.contains(piece);
            if is_fragment { HIDDEN } else { piece }
        });
        pieces.collect::<Vec<_>>().join(quote)
    })
}

/// The key may be misspelt, since that is when its line is quoted.
fn is_password_key(key: &str) -> bool {
    const WORDS: [&str; 7] =
        ["pass", "pwd", "passphrase", "secret", "token", "authorization", "apikey"];
    let key = key.to_ascii_lowercase().replace(['_', '-'], " ").replace("api key", "apikey");
    key.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| {
        WORDS.contains(&word)
            || word.contains("password")
            || (word.len().abs_diff(8) <= 2 && strsim::osa_distance(word, "password") <= 2)
    })
}

fn is_only_references(text: &str) -> bool {
    let mut rest = text;
    while let Some(length) = reference::length(rest) {
        rest = rest[length..].trim_start_matches(':');
    }
    rest.is_empty()
}

/// A setting's value as it may be shown.
pub fn hide_setting(key: &str, value: &str) -> String {
    match key {
        // A pattern that speaks of passwords is there to remove them from events.
        "regex" | "replacement" => value.to_owned(),
        _ if is_password_key(key) && !is_only_references(value) => HIDDEN.to_owned(),
        _ => collapse_blanks(&blank_out(value)),
    }
}

fn hide_user_parts(text: &str) -> String {
    collapse_blanks(&blank(text, user_parts(text)))
}

/// Blanks the secrets in a file's text, keeping every offset.
pub fn blank_out(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines.map(|line| blank(line, user_parts(line).chain(assigned_passwords(line)))).collect()
}

/// Shortens each blanked stretch to one mark, which does not tell its length.
pub fn collapse_blanks(text: &str) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    characters.dedup_by(|next, previous| *next == BLANK && *previous == BLANK);
    String::from_iter(characters).replace(BLANK, HIDDEN)
}

fn blank(text: &str, spans: impl Iterator<Item = Range<usize>>) -> String {
    let mut bytes = text.as_bytes().to_vec();
    spans.for_each(|span| bytes[span].fill(BLANK as u8));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The `user:password` of each URL. A password that was not percent-encoded may hold anything,
/// so the part runs to the last `@` before the next URL.
fn user_parts(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(scheme_end, separator)| {
        let start = scheme_end + separator.len();
        let rest = text[start..].split("://").next()?;
        let authority = rest.split(['/', ' ', '\n']).next()?;
        let has_password = authority.split_once(':').is_some_and(|(_, port)| {
            !port.trim_end_matches(['\'', '"', '`', ',', '}']).bytes().all(|b| b.is_ascii_digit())
        });
        let end = rest.rfind('@').filter(|_| has_password || authority.contains('@'))?;
        (!is_only_references(&rest[..end])).then_some(start..start + end)
    })
}

/// The values in a line that follow `password:`, `token =` and the like.
fn assigned_passwords(line: &str) -> Vec<Range<usize>> {
    let (mut spans, mut done) = (Vec::new(), 0);
    let first_brace = line.find('{').unwrap_or(line.len());
    for (separator, _) in line.match_indices([':', '=']) {
        let before = line[done.min(separator)..separator].trim_end_matches([' ', '"', '\'']);
        let is_key_letter = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
        let (lead, key) = before.split_at(before.trim_end_matches(is_key_letter).len());
        // In `${PASSWORD:-default}` the word is a variable's name.
        if !is_password_key(key) || lead.ends_with("${") {
            continue;
        }
        let value = line[separator + 1..].trim_start();
        let start = line.len() - value.len();
        let value = &value[..value_length(value.trim_end(), first_brace < separator)];
        if !is_only_references(value.trim_matches(['"', '\''])) {
            spans.push(start..start + value.len());
        }
        done = start + value.len();
    }
    spans
}

/// Where the value that `rest` starts with ends, erring on the long side.
fn value_length(rest: &str, is_in_braces: bool) -> usize {
    if !is_in_braces {
        return rest.len();
    }
    let quote = rest.chars().next().filter(|first| matches!(first, '"' | '\''));
    let end = rest.match_indices([',', '}']).map(|(offset, _)| offset).find(|&offset| {
        let (value, after) = (rest[..offset].trim_end(), &rest[offset + 1..]);
        let is_closed = quote.is_none_or(|quote| value.len() > 1 && value.ends_with(quote));
        is_closed && (after.is_empty() || after.starts_with([' ', '}', ']', ',']))
    });
    end.unwrap_or(rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_lines_lose_their_secrets() {
        for (line, shown) in [
            ("url: mysql://root:p@/s #s@db:3306/x", "url: mysql://***@db:3306/x"),
            ("url: 'mysql://root:a/b@db'", "url: 'mysql://***@db'"),
            ("  pasword: hunter2 ' é", "  pasword: ***"),
            ("{sasl.password: 'a, b}', user: me}", "{sasl.password: ***, user: me}"),
            ("\"X-Api-Key\" = \"k\"", "\"X-Api-Key\" = ***"),
            ("url: http://h/?token=abc", "url: http://h/?token=***"),
        ] {
            assert_eq!(collapse_blanks(&blank_out(line)), shown);
        }
        for line in ["password: '${PASSWORD:-x}'", "url: http://${U}:${P}@h", "a: http://h:80/@me"]
        {
            assert_eq!(blank_out(line), line);
        }
    }

    #[test]
    fn short_values_are_replaced_without_garbling() {
        let mut secrets = Secrets::default();
        for (value, shown) in [("1", "${N}"), ("prod", "${ENV}"), ("s3\"cret-key", "${KEY}")] {
            secrets.add(value, shown);
        }
        assert_eq!(
            secrets.redact(r#"1 producer of 127.0.0.1 wrote `1` to /prod/xs3"cret-keyx"#),
            "1 producer of 127.0.0.1 wrote `${N}` to /${ENV}/x${KEY}x"
        );
        assert_eq!(secrets.redact(&format!("{:?}", "s3\"cret-key")), "\"${KEY}\"");
        assert_eq!(
            secrets.redact("no answer from http://me:pw@h/"),
            "no answer from http://***@h/"
        );
    }
}
