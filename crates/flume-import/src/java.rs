//! Java's regular expressions, replacements and date patterns, in the dialects that flowctl reads.

use regex_syntax::ast::ErrorKind;

const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

/// Translates a regular expression. With `names`, the first groups get those, and others none.
/// Fails with what the expression has that cannot be translated.
pub fn regex(pattern: &str, names: &[String]) -> Result<String, String> {
    let mut out = String::new();
    let mut unused_names = names.iter();
    let (mut open_classes, mut after_quantifier) = (0_usize, false);
    let mut rest = pattern;
    while let Some(character) = next(&mut rest) {
        let is_bare = open_classes == 0;
        match character {
            '\\' => out += &escape(&mut rest).ok_or("an escape that has no equal here")?,
            '+' if after_quantifier => return Err("a possessive quantifier".into()),
            '(' if is_bare && rest.starts_with("?U") => return Err("the flag `(?U)`".into()),
            '(' if is_bare && !names.is_empty() && skip_group_name(&mut rest) => {
                out += &unused_names.next().map_or("(?:".into(), |name| format!("(?<{name}>"));
            }
            '[' => {
                open_classes += 1;
                let opening = ["^]", "]"].into_iter().find(|it| rest.starts_with(it)).unwrap_or("");
                out += &format!("[{opening}");
                rest = &rest[opening.len()..];
            }
            _ => {
                open_classes = open_classes.saturating_sub(usize::from(character == ']'));
                out.push(character);
            }
        }
        after_quantifier = is_bare && "*+?}".contains(character);
    }
    if unused_names.next().is_some() {
        return Err("fewer groups than there are serializers".into());
    }
    match regex_syntax::parse(&out) {
        Ok(_) => Ok(out),
        Err(regex_syntax::Error::Parse(error)) => Err(match error.kind() {
            ErrorKind::UnsupportedLookAround => "a look-ahead or look-behind".into(),
            ErrorKind::UnsupportedBackreference => "a back-reference".into(),
            ErrorKind::GroupNameInvalid => "a header whose name cannot be a group's".into(),
            other => format!("a mistake, or syntax of Java's own ({other})"),
        }),
        Err(_) => Err("a class that has no equal here".into()),
    }
}

fn next(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

/// After a `(`, says whether it opens a capturing group, and steps over that group's name.
fn skip_group_name(rest: &mut &str) -> bool {
    let named = rest.strip_prefix("?<").filter(|it| it.starts_with(char::is_alphabetic));
    match named.and_then(|it| it.split_once('>')) {
        Some((_, after)) => {
            *rest = after;
            true
        }
        None => !rest.starts_with('?'),
    }
}

/// Translates what follows a backslash. Java's classes are ASCII where ours are Unicode.
fn escape(rest: &mut &str) -> Option<String> {
    let letter = next(rest)?;
    let not = if letter.is_ascii_uppercase() { "^" } else { "" };
    Some(match letter {
        'd' | 'D' => format!("[{not}0-9]"),
        'w' | 'W' => format!("[{not}0-9A-Za-z_]"),
        's' | 'S' => format!("[[:{not}space:]]"),
        'p' | 'P' if rest.starts_with('{') => {
            let (name, after) = rest[1..].split_once('}')?;
            *rest = after;
            match POSIX_CLASSES.contains(&name) {
                true => format!("[[:{not}{}:]]", name.to_ascii_lowercase()),
                false => format!("\\{letter}{{{name}}}"),
            }
        }
        'Q' => {
            let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
            *rest = after;
            regex_syntax::escape(quoted)
        }
        'e' => r"\x1b".to_owned(),
        'v' => return None,
        _ if letter.is_ascii_alphanumeric() => format!("\\{letter}"),
        _ => regex_syntax::escape(&letter.to_string()),
    })
}

/// Translates the replacement for a regular expression that has `groups` groups.
pub fn replacement(mut rest: &str, groups: usize) -> Option<String> {
    let mut out = String::new();
    while let Some(character) = next(&mut rest) {
        match character {
            '\\' => out += &next(&mut rest)?.to_string().replace('$', "$$"),
            '$' if rest.starts_with('{') => out.push('$'),
            '$' => {
                // Java reads digits for as long as they name a group.
                let digit = |text: &str| Some(text.chars().next()?.to_digit(10)? as usize);
                let mut group = digit(rest).filter(|group| *group <= groups)?;
                rest = &rest[1..];
                while let Some(more) = digit(rest).filter(|it| group * 10 + it <= groups) {
                    (group, rest) = (group * 10 + more, &rest[1..]);
                }
                out += &format!("${{{group}}}");
            }
            _ => out.push(character),
        }
    }
    Some(out)
}

/// Translates a Joda date pattern to strftime.
pub fn date_pattern(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(character) = next(&mut rest) {
        if character == '\'' {
            let (quoted, after) = rest.split_once('\'')?;
            out += &if quoted.is_empty() { "'".to_owned() } else { quoted.replace('%', "%%") };
            rest = after;
        } else if character.is_ascii_alphabetic() {
            let after = rest.trim_start_matches(character);
            out += match (character, rest.len() - after.len() + 1) {
                ('y' | 'Y', 2) => "%y",
                ('y' | 'Y', _) => "%Y",
                ('M', 1 | 2) => "%m",
                ('M', 3) => "%b",
                ('M', _) => "%B",
                ('d', _) => "%d",
                ('D', _) => "%j",
                ('E', 1..=3) => "%a",
                ('E', _) => "%A",
                ('H', _) => "%H",
                ('h', _) => "%I",
                ('a', _) => "%p",
                ('m', _) => "%M",
                ('s', _) => "%S",
                ('S', _) => "%f",
                ('Z', 1) => "%z",
                ('Z', 2) => "%:z",
                _ => return None,
            };
            rest = after;
        } else {
            out += &character.to_string().replace('%', "%%");
        }
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regular_expressions_keep_their_meaning() {
        for (java, ours) in [
            (r"\d+\S[\w.-]", r"[0-9]+[[:^space:]][[0-9A-Za-z_].-]"),
            (r"\<a\>\Q1+1\E\.\\d", r"<a>1\+1\.\\d"),
            (r"\p{Alpha}\p{Lu}+[*+]+[]+]\++", r"[[:alpha:]]\p{Lu}+[*+]+[]+]\++"),
        ] {
            assert_eq!(regex(java, &[]).as_deref(), Ok(ours));
        }
        for java in [r"a(?=b)", r"(a)\1", r"a*+", r"(?>a)", r"\R", "(", "\\"] {
            assert!(regex(java, &[]).is_err(), "{java}");
        }
    }

    #[test]
    fn groups_are_named_in_order() {
        let names = ["one".to_owned(), "two".to_owned()];
        let named = regex(r"\([(](?:a)(b(?<x>c))(d)", &names);
        assert_eq!(named.as_deref(), Ok(r"\([(](?:a)(?<one>b(?<two>c))(?:d)"));
        assert!(regex("(a)", &names).is_err());
    }

    #[test]
    fn replacements_and_dates() {
        assert_eq!(replacement(r"$12 ${x} \$\\", 1).as_deref(), Some(r"${1}2 ${x} $$\"));
        assert_eq!(replacement("$12", 12).as_deref(), Some("${12}"));
        assert_eq!([replacement("$2", 1), replacement("5$", 1)], [None, None]);
        let date = date_pattern("dd/MMM/yyyy'T'HH:mm:ss.SSS Z");
        assert_eq!(date.as_deref(), Some("%d/%b/%YT%H:%M:%S.%f %z"));
        assert_eq!(date_pattern("xxxx-ww"), None);
    }
}
