//! YAML and TOML, parsed into one tree that remembers where each part was written.

mod toml;
mod yaml;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::Value;

use crate::report::{Lines, pasted_text_hint};
use crate::{Diagnostic, PipelineFile, secrets};

const MAX_DEPTH: usize = 64;
/// After this many, a parser's complaints are echoes of earlier ones.
const MAX_SYNTAX_ERRORS: usize = 100;

type Span = Option<Range<usize>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Yaml,
    Toml,
}

impl Syntax {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub content: Content,
    span: Span,
    /// The key that this node is the value of.
    key_span: Span,
}

#[derive(Clone, Debug, Default)]
pub enum Content {
    #[default]
    Nothing,
    /// `typed` is the number or boolean that `text` spells, if it is one.
    Scalar {
        text: String,
        typed: Option<Value>,
    },
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

/// Which half of `key: value` a mistake is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Key,
    Value,
}

impl From<Content> for Node {
    fn from(content: Content) -> Self {
        Self { content, span: None, key_span: None }
    }
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.content {
            Content::Map(entries) => entries.get(key),
            Content::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn find(&self, key: &[String]) -> Option<&Node> {
        key.iter().try_fold(self, |node, part| node.get(part))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let entries = if let Content::Map(entries) = &self.content { Some(entries) } else { None };
        entries.into_iter().flat_map(|entries| entries.keys().map(String::as_str))
    }

    /// The entries of a map whose keys pass `keep`.
    pub fn select(&self, keep: impl Fn(&str) -> bool) -> Node {
        let Content::Map(entries) = &self.content else { return self.clone() };
        let kept = entries.iter().filter(|(key, _)| keep(key));
        Content::Map(kept.map(|(key, node)| (key.clone(), node.clone())).collect()).into()
    }

    /// The nodes from this one down to `key`, as far as they exist.
    fn descent<'a>(&'a self, key: &'a [String]) -> impl Iterator<Item = &'a Node> {
        let mut parts = key.iter();
        std::iter::successors(Some(self), move |node| node.get(parts.next()?))
    }

    /// Where `key` was written, or else its nearest ancestor.
    pub fn span_of(&self, key: &[String], aim: Aim) -> Span {
        let spans = self.descent(key).enumerate().filter_map(|(depth, node)| {
            let is_scalar = matches!(node.content, Content::Scalar { .. });
            let value = node.span.clone().filter(|_| is_scalar && aim == Aim::Value);
            let own = value.filter(|_| depth == key.len());
            own.or(node.key_span.clone()).or(node.span.clone())
        });
        spans.last()
    }

    /// The scalar at `key`, or the reference above it that gave a list or a map, less any secret.
    pub fn written(&self, key: &[String]) -> String {
        match self.descent(key).last().map(|node| &node.content) {
            Some(Content::Scalar { text, .. }) => {
                secrets::hide_setting(key.last().map_or("", String::as_str), text)
            }
            _ => String::new(),
        }
    }
}

/// What a parser has to say.
struct Complaint {
    span: Span,
    message: String,
    help: Option<&'static str>,
    related: Span,
}

impl Complaint {
    fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None, related: None }
    }

    fn too_deep(span: Span) -> Self {
        Self::new(span, format!("values are nested more than {MAX_DEPTH} deep"))
    }
}

pub struct Document {
    pub root: Node,
    /// Mistakes that leave the tree usable.
    pub mistakes: Vec<Diagnostic>,
}

pub fn parse(file: &PipelineFile) -> Result<Document, Vec<Diagnostic>> {
    let mut complaints = Vec::new();
    let root = match Syntax::of(&file.path) {
        Some(Syntax::Toml) => toml::parse(&file.text, &mut complaints),
        _ => yaml::parse(&file.text, &mut complaints),
    };
    let lines = Lines::new(file);
    let placed = complaints.into_iter().take(MAX_SYNTAX_ERRORS).map(|complaint| {
        let place = lines.place(complaint.span);
        let broken_line = place.position.filter(|_| root.is_none());
        let hint = broken_line.and_then(|(line, _)| pasted_text_hint(lines.up_to(line)));
        let helps: Vec<_> = hint.as_deref().into_iter().chain(complaint.help).collect();
        Diagnostic {
            help: (!helps.is_empty()).then(|| helps.join(", or ")),
            related: complaint.related.map(|span| lines.place(Some(span)).into()),
            ..Diagnostic::new(place, complaint.message)
        }
    });
    let mistakes = placed.collect();
    match root {
        Some(root) => Ok(Document { root, mistakes }),
        None => Err(mistakes),
    }
}

/// Reads the value of a reference as YAML, for a setting that is a list or a map.
pub fn parse_value(text: &str) -> Option<Node> {
    let mut complaints = Vec::new();
    yaml::parse(text, &mut complaints).filter(|_| complaints.is_empty())
}
