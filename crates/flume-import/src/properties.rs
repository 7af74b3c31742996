//! The syntax of `java.util.Properties`.

use std::str::Chars;

use crate::Error;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// Where it starts, from 1.
    pub line: usize,
    /// The value had a backslash that escapes nothing, as in `\d`, and Java drops those.
    pub lost_backslash: bool,
}

/// The properties in the file's order, with keys and values trimmed as Flume trims them.
pub fn parse(text: &str) -> Result<Vec<Property>, Error> {
    let text = text.replace("\r\n", "\n");
    // Files that were joined with `cat` have a byte order mark at the start of each.
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}'));
    let mut lines = lines.map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut properties = Vec::new();
    while let Some((mut piece, line)) = lines.next() {
        if piece.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while (piece.len() - piece.trim_end_matches('\\').len()) % 2 == 1 {
            whole.push_str(&piece[..piece.len() - 1]);
            piece = lines.next().map_or("", |(next, _)| next);
        }
        whole.push_str(piece);
        if !whole.is_empty() {
            properties.push(property(&whole, line).ok_or(Error::BadEscape(line))?);
        }
    }
    Ok(properties)
}

fn property(text: &str, line: usize) -> Option<Property> {
    let mut escaped = false;
    let end = text.find(|character| {
        let ends = !escaped && (matches!(character, '=' | ':') || BLANKS.contains(&character));
        escaped = !escaped && character == '\\';
        ends
    });
    let (key, rest) = text.split_at(end.unwrap_or(text.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let (key, _) = unescape(key)?;
    let (value, lost_backslash) = unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest))?;
    Some(Property { key, value, line, lost_backslash })
}

fn unescape(text: &str) -> Option<(String, bool)> {
    let mut plain = String::with_capacity(text.len());
    let mut lost_backslash = false;
    let mut rest = text.chars();
    while let Some(character) = rest.next() {
        plain.push(match character {
            '\\' => match rest.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => code_point(&mut rest)?,
                other => {
                    lost_backslash |= !r"\=: #!".contains(other);
                    other
                }
            },
            _ => character,
        });
    }
    Some((plain.trim_matches(|character| character <= ' ').to_owned(), lost_backslash))
}

/// Reads what follows `\u`, and a second escape if the two are a surrogate pair.
fn code_point(rest: &mut Chars) -> Option<char> {
    let unit = |rest: &mut Chars| {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | rest.next()?.to_digit(16)? as u16))
    };
    let first = unit(rest)?;
    char::from_u32(first.into()).or_else(|| {
        *rest = rest.as_str().strip_prefix("\\u")?.chars();
        char::decode_utf16([first, unit(rest)?]).next()?.ok()
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn pairs(text: &str) -> Vec<(String, String)> {
        parse(text).unwrap().into_iter().map(|it| (it.key, it.value)).collect()
    }

    #[test]
    fn lines_are_read_as_java_reads_them() {
        for (text, key, value) in [
            ("a=b", "a", "b"),
            ("  a : b \t", "a", "b"),
            ("a b c", "a", "b c"),
            ("a = = b", "a", "= b"),
            ("a", "a", ""),
            (r"a\ b\=c = d", "a b=c", "d"),
            ("a = b,\\\r\n    c", "a", "b,c"),
            ("a = b\\\n  # c", "a", "b# c"),
            ("# a comment does not continue \\\na = b # c", "a", "b # c"),
            ("! a\ra = b\\\\\r", "a", "b\\"),
            ("a = b\\", "a", "b"),
            (r"a = \d\\d\t\u4e2d文\uD83D\uDE00", "a", "d\\d\t中文😀"),
        ] {
            assert_eq!(pairs(text), [(key.into(), value.into())], "{text:?}");
        }
    }

    #[test]
    fn a_broken_escape_names_its_line() {
        for value in [r"C:\users", r"\u12", r"\uD83D", r"\uD83D\u0041", r"\uDE00\uD83D"] {
            assert_eq!(parse(&format!("a = \\\n b\r\nc = {value}")), Err(Error::BadEscape(3)));
        }
    }

    fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
        choices[rng.usize(..choices.len())]
    }

    /// One of the many ways to write `text`.
    fn spell(rng: &mut Rng, text: &str) -> String {
        let mut spelt = String::new();
        for character in text.chars() {
            if character.is_control() || rng.u8(..5) == 0 {
                let units = character.encode_utf16(&mut [0; 2]).to_vec();
                spelt.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                spelt.extend(r"\=: #!".contains(character).then_some('\\'));
                spelt.push(character);
            }
            spelt += pick(rng, &["", "", "", "", "\\\n", "\\\r\n \t"]);
        }
        spelt
    }

    #[test]
    fn every_spelling_gives_the_same_properties() {
        let alphabet = ["a", "u", "\\", "=", ":", " ", "#", "!", "\n", "\t", "é", "中", "😀"];
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let word = |rng: &mut Rng| {
                let middle: String = (0..rng.u8(..8)).map(|_| pick(rng, &alphabet)).collect();
                format!("<{middle}>")
            };
            let wanted: Vec<_> = (0..3).map(|_| (word(rng), word(rng))).collect();
            let mut text = String::new();
            for (key, value) in &wanted {
                text += pick(rng, &["", " \t", "\n", "# note \\\n", "! a=b\r", "\u{feff}"]);
                text += &spell(rng, key);
                text += pick(rng, &["=", ":", " = ", "\t: "]);
                text += &spell(rng, value);
                text += pick(rng, &["\n", "\r\n", "\r", " \t\n"]);
            }
            assert_eq!(pairs(&text), wanted, "seed {seed}: {text:?}");
        }
    }

    #[test]
    fn noise_is_read_or_refused_at_one_of_its_lines() {
        let alphabet = ["\\", "\\u", "d83d", "0", "=", " ", "\n", "#", "中"];
        for seed in 0..5000 {
            let rng = &mut Rng::with_seed(seed);
            let text: String = (0..rng.u8(..20)).map(|_| pick(rng, &alphabet)).collect();
            let last = match parse(&text) {
                Ok(properties) => properties.last().map_or(1, |it| it.line),
                Err(Error::BadEscape(line)) => line,
                Err(other) => panic!("seed {seed}: {other}"),
            };
            assert!((1..=text.split('\n').count()).contains(&last), "seed {seed}");
        }
    }
}
