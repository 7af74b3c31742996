//! Mistakes, and how they are shown.

use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::Pipeline;
use crate::document::{self, Aim};
use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// One mistake, with its place. It never holds the value of a reference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    pub place: Box<Place>,
    /// The other place, when two things clash.
    pub related: Option<Box<Place>>,
}

/// A file, or a spot in one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub(crate) path: PathBuf,
    /// The line and the column in characters, both from 1.
    pub position: Option<(usize, usize)>,
    /// Dotted, such as `sources.web.listen`.
    pub key: Option<String>,
    /// The source line without its secrets, and the bytes of it to underline.
    pub(crate) excerpt: Option<(String, Range<usize>)>,
}

impl Place {
    pub(crate) fn file(path: &Path) -> Self {
        Self { path: path.to_owned(), position: None, key: None, excerpt: None }
    }

    pub(crate) fn line(path: &Path, line: usize) -> Self {
        Self { position: Some((line, 1)), ..Self::file(path) }
    }

    /// The path, relative to the working directory if it is below it.
    pub fn path(&self) -> String {
        let here = std::env::current_dir().unwrap_or_default();
        let below = self.path.strip_prefix(here).ok().filter(|path| *path != Path::new(""));
        printable(&below.unwrap_or(&self.path).to_string_lossy())
    }

    fn element(&self, kind: AnnotationKind) -> Element<'_> {
        match (self.position, &self.excerpt) {
            (Some((line, _)), Some((text, marked))) => {
                let mark = kind.span(marked.clone()).label(self.key.as_deref());
                Snippet::source(text).line_start(line).path(self.path()).annotation(mark).into()
            }
            (Some((line, column)), None) => {
                Origin::path(self.path()).line(line).char_column(column).into()
            }
            (None, _) => Origin::path(self.path()).into(),
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.position {
            Some((line, column)) => write!(out, "{}:{line}:{column}", self.path()),
            None => out.write_str(&self.path()),
        }
    }
}

impl Diagnostic {
    pub fn new(place: Place, message: impl Into<String>) -> Self {
        let message = printable(&message.into());
        Self { severity: Severity::Error, message, help: None, place: place.into(), related: None }
    }

    /// A mistake that only the runner can see, placed at a key of a compiled pipeline.
    pub fn at(pipeline: &Pipeline, key: &[&str], message: impl Into<String>) -> Self {
        let message = (pipeline.redactor)(&message.into());
        let Ok(document) = document::parse(&pipeline.file) else {
            return Self::in_file(&pipeline.file.path, message);
        };
        let key: Vec<_> = key.iter().map(|&part| part.to_owned()).collect();
        Self::new(Report::new(&pipeline.file, &document.root).place(&key, Aim::Value), message)
    }

    /// A mistake that concerns a whole file.
    pub fn in_file(path: &Path, message: impl Into<String>) -> Self {
        Self::new(Place::file(path), message)
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(printable(&help.into())), ..self }
    }

    pub(crate) fn related(self, place: Place) -> Self {
        Self { related: Some(place.into()), ..self }
    }

    /// As rustc would print it, with ANSI colours or without.
    pub fn render(&self, colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let group = Group::with_title(level.primary_title(&self.message))
            .element(self.place.element(AnnotationKind::Primary))
            .elements(self.related.iter().map(|place| place.element(AnnotationKind::Context)))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }

    /// `file:line:column: message`, on one line.
    pub fn summary(&self) -> String {
        match &self.related {
            Some(related) => format!("{}: {} (see {related})", self.place, self.message),
            None => format!("{}: {}", self.place, self.message),
        }
    }
}

/// Escapes control characters, so that text from a file cannot break a line or drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
