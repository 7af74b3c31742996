//! TOML into the tree.

use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Complaint, Content, MAX_DEPTH, Node};

pub fn parse(text: &str, complaints: &mut Vec<Complaint>) -> Option<Node> {
    let (table, mut errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        return convert(text, &root, 0).map_err(|complaint| complaints.push(complaint)).ok();
    }
    // What the parser says of the rest of a broken line follows from the first mistake in it.
    errors.sort_by_key(|error| error.span().map_or(usize::MAX, |span| span.start));
    errors.dedup_by(|later, earlier| match (earlier.span(), later.span()) {
        (Some(earlier), Some(later)) => {
            text.get(earlier.start..later.start).is_some_and(|between| !between.contains('\n'))
        }
        _ => true,
    });
    complaints.extend(
        errors.iter().map(|error| {
            Complaint::new(error.span(), format!("invalid TOML: {}", error.message()))
        }),
    );
    None
}

fn convert(text: &str, value: &Spanned<DeValue>, depth: usize) -> Result<Node, Complaint> {
    let span = value.span();
    if depth > MAX_DEPTH {
        return Err(Complaint::too_deep(Some(span)));
    }
    let as_written = |typed| Content::Scalar { text: text[span.clone()].to_owned(), typed };
    let content = match value.get_ref() {
        DeValue::String(text) => Content::Scalar { text: text.to_string(), typed: None },
        DeValue::Integer(number) => {
            let number = i128::from_str_radix(number.as_str(), number.radix()).ok();
            as_written(number.and_then(Number::from_i128).map(Value::Number))
        }
        DeValue::Float(number) => {
            as_written(number.as_str().parse().ok().and_then(Number::from_f64).map(Value::Number))
        }
        DeValue::Boolean(flag) => as_written(Some(Value::Bool(*flag))),
        DeValue::Datetime(_) => as_written(None),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| convert(text, item, depth + 1));
            Content::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| {
                let node = Node { key_span: Some(key.span()), ..convert(text, value, depth + 1)? };
                Ok((key.get_ref().to_string(), node))
            });
            Content::Map(entries.collect::<Result<_, _>>()?)
        }
    };
    Ok(Node { content, span: Some(span), key_span: None })
}
