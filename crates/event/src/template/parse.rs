//! From a template's text to its parts, and back.

use super::clock::Field;
use super::{Part, TemplateError, host};

const ESCAPES: &str = "write `%{name}` for a header, `%Y`, `%m`, `%d`, `%H`, `%M` or `%S` for the \
                       time, or `%%` for a percent sign";

pub(super) fn parts(mut rest: &[u8]) -> Result<Vec<Part>, TemplateError> {
    let mut parts = Vec::new();
    while let Some(at) = memchr::memchr(b'%', rest) {
        push_literal(&mut parts, &rest[..at]);
        rest = &rest[at + 1..];
        match rest.first() {
            Some(b'{') => parts.push(header(&enclosed(&mut rest, b'}')?)?),
            Some(b'[') => push_literal(&mut parts, &host::fact(&enclosed(&mut rest, b']')?)?),
            Some(&letter) if letter.is_ascii_alphanumeric() || letter == b'_' => {
                let message = format!("`%{}` is not an escape", letter as char);
                let field = Field::new(letter).ok_or(TemplateError { message, help: ESCAPES })?;
                parts.push(Part::Time(field));
                rest = &rest[1..];
            }
            _ => {
                push_literal(&mut parts, b"%");
                rest = rest.strip_prefix(b"%").unwrap_or(rest);
            }
        }
    }
    push_literal(&mut parts, rest);
    Ok(parts)
}

pub(super) fn source(parts: &[Part]) -> Vec<u8> {
    let text_of = |part: &Part| match part {
        Part::Literal(text) => {
            text.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..])
        }
        Part::Header { name, fallback: None } => format!("%{{{name}}}").into(),
        Part::Header { name, fallback: Some(text) } => format!("%{{{name}:-{text}}}").into(),
        Part::Time(field) => vec![b'%', field.letter()],
    };
    parts.iter().flat_map(text_of).collect()
}

pub(super) fn push_literal(parts: &mut Vec<Part>, text: &[u8]) {
    match parts.last_mut() {
        Some(Part::Literal(last)) => last.extend(text),
        _ if text.is_empty() => {}
        _ => parts.push(Part::Literal(text.to_vec())),
    }
}

/// Takes what lies between the bracket that `rest` begins with and `close`.
fn enclosed(rest: &mut &[u8], close: u8) -> Result<String, TemplateError> {
    let end = memchr::memchr(close, rest).ok_or_else(|| TemplateError {
        message: format!("`%{}` has no closing `{}`", rest[0] as char, close as char),
        help: ESCAPES,
    })?;
    let inside = String::from_utf8_lossy(&rest[1..end]).into_owned();
    *rest = &rest[end + 1..];
    Ok(inside)
}

fn header(inside: &str) -> Result<Part, TemplateError> {
    let (name, fallback) = match inside.split_once(":-") {
        Some((name, fallback)) => (name, Some(fallback)),
        None => (inside, None),
    };
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-@".contains(c)) {
        return Err(TemplateError {
            message: format!("`%{{{inside}}}` does not name a header"),
            help: "a name is letters, digits, `_`, `.`, `-` and `@`; write `%{name:-other}` to \
                   use `other` when the header is missing",
        });
    }
    if fallback.is_some_and(|text| text.contains('%')) {
        return Err(TemplateError {
            message: format!("the fallback of `%{{{name}}}` holds a `%`"),
            help: "a fallback is plain text; to fall back on another value, set the header in an \
                   interceptor",
        });
    }
    Ok(Part::Header { name: name.into(), fallback: fallback.map(String::from) })
}
