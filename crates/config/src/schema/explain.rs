//! Turns a validator's errors into plain words. They quote the file, never a substituted value.

use std::collections::HashSet;

use flowctl_plugin::KeyPath;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Broken;
use serde_json::Value;

use super::Shape;
use crate::document::Node;
use crate::names;
use crate::report::{Finding, child};

/// One way in which settings break their schema. Its key starts at the settings.
pub struct Violation {
    pub finding: Finding,
    pub is_unknown_key: bool,
    /// The key that an unknown one is probably a misspelling of.
    pub meant: Option<KeyPath>,
}

impl Violation {
    pub fn at(key: &[String], message: String) -> Self {
        Finding::at_value(key, message).into()
    }
}

impl From<Finding> for Violation {
    fn from(finding: Finding) -> Self {
        Self { finding, is_unknown_key: false, meant: None }
    }
}

pub fn all<'e>(
    errors: impl Iterator<Item = ValidationError<'e>>,
    shape: Shape,
    node: &Node,
    beside: &[&str],
) -> Vec<Violation> {
    let mut explainer = Explainer { shape, node, beside, violations: Vec::new() };
    errors.for_each(|error| explainer.explain(&error));
    let mut violations = explainer.violations;
    // A misspelt key is also a missing one, and a value of the wrong type breaks every other rule.
    let mut told: HashSet<_> = violations.iter().filter_map(|it| it.meant.clone()).collect();
    violations.retain(|violation| told.insert(violation.finding.key.clone()));
    violations
}

struct Explainer<'a> {
    shape: Shape<'a>,
    node: &'a Node,
    beside: &'a [&'a str],
    violations: Vec<Violation>,
}

fn key_of(error: &ValidationError) -> KeyPath {
    let parts = error.instance_path().as_str().split('/').skip(1);
    parts.map(|part| part.replace("~1", "/").replace("~0", "~")).collect()
}

impl Explainer<'_> {
    fn explain(&mut self, error: &ValidationError) {
        let key = key_of(error);
        let shape = self.shape.at(&key);
        let wrong = |message: String| Finding::at_value(&key, message);
        let finding = match error.kind() {
            Broken::AdditionalProperties { unexpected }
            | Broken::UnevaluatedProperties { unexpected } => {
                return unexpected.iter().for_each(|name| self.unknown_key(&key, &shape, name));
            }
            // The validator's report of an unknown key where no key at all is allowed.
            Broken::FalseSchema if shape.allows("object") => {
                let names = error.instance().as_object().into_iter().flat_map(|map| map.keys());
                return names.for_each(|name| self.unknown_key(&key, &shape, name));
            }
            Broken::AnyOf { context } | Broken::OneOfNotValid { context } => {
                let is_other_kind = |inner: &ValidationError| {
                    inner.instance_path() == error.instance_path()
                        && matches!(
                            inner.kind(),
                            Broken::Type { .. } | Broken::Constant { .. } | Broken::Enum { .. }
                        )
                };
                let fitting = context.iter().filter(|branch| !branch.iter().any(is_other_kind));
                match fitting.min_by_key(|branch| branch.len()) {
                    Some(branch) => return branch.iter().for_each(|inner| self.explain(inner)),
                    None => self.wrong_kind(&key, &shape, error.instance()),
                }
            }
            Broken::Type { .. } | Broken::Constant { .. } | Broken::Enum { .. } => {
                self.wrong_kind(&key, &shape, error.instance())
            }
            Broken::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                let about = shape.child(name).description().map(|text| text.replace('\n', " "));
                let help = about.map(|about| format!("add `{name}`: {about}"));
                Finding {
                    help,
                    ..Finding::at_key(&child(&key, name), format!("`{name}` is missing"))
                }
            }
            Broken::MinItems { limit: 1 }
            | Broken::MinLength { limit: 1 }
            | Broken::MinProperties { limit: 1 } => wrong("this must not be empty".into()),
            Broken::Minimum { limit } => wrong(format!("the number must be at least {limit}")),
            Broken::Maximum { limit } => wrong(format!("the number must be at most {limit}")),
            _ => wrong(error.masked_with("the value").to_string()),
        };
        self.violations.push(finding.into());
    }

    fn unknown_key(&mut self, parent: &[String], shape: &Shape, name: &str) {
        let beside = if parent.is_empty() { self.beside } else { &[] };
        let known: Vec<_> = shape.keys().chain(beside.iter().copied()).collect();
        let help = match name.split_once(':') {
            Some((key, _)) if known.contains(&key) => format!("put a space after `{key}:`"),
            _ => names::suggest(name, "keys here", known.iter().copied()),
        };
        let stem = name.split(':').next().unwrap_or(name);
        let key = child(parent, name);
        let is_written = |meant: &KeyPath| self.node.find(meant).is_some();
        let meant = names::closest(stem, known).map(|meant| child(parent, meant));
        self.violations.push(Violation {
            finding: Finding::at_key(&key, format!("unknown key `{stem}`")).help(help),
            is_unknown_key: true,
            meant: meant.filter(|meant| !is_written(meant)),
        });
    }

    fn wrong_kind(&self, key: &[String], shape: &Shape, found: &Value) -> Finding {
        let written = self.node.written(key);
        let words = shape.words();
        if found.is_string() && !words.is_empty() {
            return Finding::at_value(key, format!("unknown value `{written}`"))
                .help(names::suggest(&written, "values", words));
        }
        let mut wanted: Vec<_> = shape.types().map(noun).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let found_noun = match found {
            Value::Null => "nothing",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "text",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        let is_scalar = !written.is_empty();
        let help = if is_scalar && shape.allows("array") {
            Some("put the items in brackets, such as `[first, second]`".to_owned())
        } else if found.is_null() && shape.allows("array") {
            Some("list the items, write `[]` for none, or remove the key".to_owned())
        } else if found.is_string() && shape.allows("integer") {
            Some("write the number with digits alone, and no leading zero".to_owned())
        } else if found.is_string() && shape.allows("boolean") {
            Some("write `true` or `false`".to_owned())
        } else if !words.is_empty() {
            Some(names::choices("values", words))
        } else if shape.allows("string") {
            Some("put text in quotes if it is empty, is `null` or starts with a bracket".to_owned())
        } else {
            shape.description().map(|text| text.replace('\n', " "))
        };
        let message = format!("expected {}, found {found_noun}", wanted.join(" or "));
        Finding { help, ..Finding::at_value(key, message) }
    }
}

fn noun(json_type: &str) -> &'static str {
    match json_type {
        "boolean" => "a boolean",
        "integer" => "a whole number",
        "number" => "a number",
        "array" => "a list",
        "object" => "a map",
        _ => "text",
    }
}
