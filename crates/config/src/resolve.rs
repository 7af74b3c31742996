//! Turns a part of the tree into settings: references get their values, and each scalar gets the
//! type that the schema wants.

use flowctl_plugin::KeyPath;
use serde_json::{Value, json};

use crate::document::{self, Content, Node};
use crate::reference::{self, Failure, Scope};
use crate::schema::Shape;
use crate::secrets;

/// Settings in which `${` means something of its own.
const VERBATIM_KEYS: [&str; 3] = ["regex", "replacement", "command"];

/// What a resolved part is, and what stood in the way. Keys start at the part.
#[derive(Default)]
pub struct Resolved {
    pub value: Value,
    /// As written, less any literal secret.
    pub shown: Value,
    /// The values in these places are stand-ins.
    pub failures: Vec<(KeyPath, Failure)>,
    /// The values that came, in whole or in part, from outside the file.
    pub secret_values: Vec<(KeyPath, String)>,
    /// The texts with a password written out in them, and how each is shown.
    pub literal_secrets: Vec<(String, String)>,
}

pub fn resolve(node: &Node, shape: &Shape, scope: &mut Scope) -> Resolved {
    let mut resolver = Resolver { scope, key: KeyPath::new(), resolved: Resolved::default() };
    let (value, shown) = resolver.node(node, shape, Mode::Substitute);
    Resolved { value, shown, ..resolver.resolved }
}

#[derive(Clone, Copy)]
enum Mode<'a> {
    Substitute,
    Verbatim,
    /// Inside the list or map that this reference gave.
    Within(&'a str),
}

struct Resolver<'a, 'b> {
    scope: &'a mut Scope<'b>,
    key: KeyPath,
    resolved: Resolved,
}

impl Resolver<'_, '_> {
    /// Returns the value, and how it is shown.
    fn node(&mut self, node: &Node, shape: &Shape, mode: Mode) -> (Value, Value) {
        match &node.content {
            Content::Nothing if shape.allows("object") => (json!({}), json!({})),
            Content::Nothing => (Value::Null, Value::Null),
            Content::Scalar { typed: Some(typed), .. }
                if takes(shape, typed) || !shape.allows("string") =>
            {
                (typed.clone(), typed.clone())
            }
            // Where text is wanted, a bare number or boolean is taken as written.
            Content::Scalar { text, .. } => self.text(text, shape, mode),
            Content::List(items) => {
                let shape = shape.item();
                let items = items.iter().enumerate();
                let (values, shown) =
                    items.map(|(index, item)| self.below(index, item, &shape, mode)).unzip();
                (Value::Array(values), Value::Array(shown))
            }
            Content::Map(entries) => {
                let entries = entries.iter().map(|(key, entry)| {
                    // A header that happens to be named `command` is an ordinary value.
                    let is_verbatim = matches!(mode, Mode::Substitute)
                        && VERBATIM_KEYS.contains(&key.as_str())
                        && shape.keys().any(|named| named == key);
                    let mode = if is_verbatim { Mode::Verbatim } else { mode };
                    let (value, shown) = self.below(key, entry, &shape.child(key), mode);
                    ((key.clone(), value), (key.clone(), shown))
                });
                let (values, shown) = entries.unzip();
                (Value::Object(values), Value::Object(shown))
            }
        }
    }

    fn below(
        &mut self,
        key: impl ToString,
        node: &Node,
        shape: &Shape,
        mode: Mode,
    ) -> (Value, Value) {
        self.key.push(key.to_string());
        let both = self.node(node, shape, mode);
        self.key.pop();
        both
    }

    fn text(&mut self, text: &str, shape: &Shape, mode: Mode) -> (Value, Value) {
        if let Some(meant) = word_or_number(text, shape) {
            return (meant.clone(), meant);
        }
        let name = self.key.last().map_or("", String::as_str);
        let shown = secrets::hide_setting(name, text);
        if let Mode::Within(reference) = mode {
            self.scope.secrets.add(text, reference);
        } else if shown != text {
            self.resolved.literal_secrets.push((text.to_owned(), shown.clone()));
        }
        let value = match mode {
            Mode::Substitute if text.contains("${") => self.substitute(text, shape),
            _ => text.into(),
        };
        (value, shown.into())
    }

    fn substitute(&mut self, written: &str, shape: &Shape) -> Value {
        let (text, is_secret) = match self.scope.substitute(written) {
            Ok(substituted) => substituted,
            Err(failure) => {
                self.resolved.failures.push((self.key.clone(), failure));
                return shape.stand_in();
            }
        };
        if is_secret {
            self.resolved.secret_values.push((self.key.clone(), text.clone()));
        }
        if let Some(meant) = word_or_number(&text, shape) {
            return meant;
        }
        if takes_any_text(shape) || !reference::is_whole(written) {
            return text.into();
        }
        let parsed = document::parse_value(&text).filter(|node| match &node.content {
            Content::List(_) => shape.allows("array"),
            Content::Map(_) => shape.allows("object"),
            _ => false,
        });
        let mode = if is_secret { Mode::Within(written) } else { Mode::Verbatim };
        match parsed {
            Some(node) => self.node(&node, shape, mode).0,
            None if shape.allows("array") && !shape.allows("string") => json!([text]),
            None => text.into(),
        }
    }
}

fn takes_any_text(shape: &Shape) -> bool {
    shape.allows("string") && shape.words().is_empty()
}

/// Where the schema wants one of some words, a boolean or a number, text that spells one is that.
fn word_or_number(text: &str, shape: &Shape) -> Option<Value> {
    let spells = |word: &&str| word.eq_ignore_ascii_case(text.trim());
    if let Some(word) = shape.words().into_iter().find(spells) {
        return Some(word.into());
    }
    let typed = match text {
        _ if takes_any_text(shape) => return None,
        _ if ["true", "yes", "on"].iter().any(spells) => json!(true),
        _ if ["false", "no", "off"].iter().any(spells) => json!(false),
        _ => Value::Number(text.trim().parse().ok()?),
    };
    takes(shape, &typed).then_some(typed)
}

/// Whether the schema wants a number or a boolean like this one.
fn takes(shape: &Shape, typed: &Value) -> bool {
    let json_type = match typed {
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        _ => "integer",
    };
    shape.allows(json_type)
}
