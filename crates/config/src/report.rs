//! Collects the mistakes of one file and gives each its place.

use std::cell::OnceCell;
use std::ops::Range;

use flowctl_plugin::KeyPath;

use crate::diagnostic::printable;
use crate::document::{Aim, Node};
use crate::{Diagnostic, PipelineFile, Place, secrets};

/// Past this many, a file's mistakes are only counted.
const MAX_DIAGNOSTICS: usize = 1_000;
/// How many bytes of a long line are quoted on either side of a spot.
const EXCERPT_REACH: usize = 400;

/// A mistake that has a key, but no line yet.
pub struct Finding {
    pub key: KeyPath,
    pub aim: Aim,
    pub message: String,
    pub help: Option<String>,
    pub related: Option<KeyPath>,
}

impl Finding {
    pub fn at_value(key: &[String], message: impl Into<String>) -> Self {
        let message = message.into();
        Self { key: key.to_vec(), aim: Aim::Value, message, help: None, related: None }
    }

    pub fn at_key(key: &[String], message: impl Into<String>) -> Self {
        Self { aim: Aim::Key, ..Self::at_value(key, message) }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn related(self, key: &[String]) -> Self {
        Self { related: Some(key.to_vec()), ..self }
    }
}

pub fn child(key: &[String], name: impl ToString) -> KeyPath {
    key.iter().cloned().chain([name.to_string()]).collect()
}

/// A file's text, ready for quoting.
pub struct Lines<'a> {
    file: &'a PipelineFile,
    starts: Vec<usize>,
    /// The text with its secrets blanked out, byte for byte.
    blanked: OnceCell<String>,
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a PipelineFile) -> Self {
        let ends = file.text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self { file, starts: [0].into_iter().chain(ends).collect(), blanked: OnceCell::new() }
    }

    /// A line and the one above it, where a parser may have gone astray.
    pub fn up_to(&self, line: usize) -> &str {
        let end = self.starts.get(line).copied().unwrap_or(self.file.text.len());
        &self.file.text[self.starts[line.saturating_sub(2)]..end]
    }

    pub fn place(&self, span: Option<Range<usize>>) -> Place {
        let mut place = Place::file(&self.file.path);
        let Some(span) = span else { return place };
        let text = &self.file.text;
        // A mistake at the very end of the file is shown on its last line with text.
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        let line = self.starts.partition_point(|&line_start| line_start <= start);
        let line_start = self.starts[line - 1];
        let line_end = self.starts.get(line).map_or(text.len(), |next| next - 1);
        place.position = Some((line, text[line_start..start].chars().count() + 1));

        let blanked = self.blanked.get_or_init(|| secrets::blank_out(text));
        let quote = |from: usize, to: usize| {
            let cut = |offset| text.floor_char_boundary(offset);
            &blanked[cut(from)..cut(to)]
        };
        let end = span.end.clamp(start, line_end.min(start + EXCERPT_REACH));
        let from = line_start.max(start.saturating_sub(EXCERPT_REACH));
        let width = |to| secrets::collapse_blanks(quote(from, to)).len();
        let excerpt = secrets::collapse_blanks(quote(from, line_end.min(end + EXCERPT_REACH)));
        place.excerpt = Some((excerpt, width(start)..width(end)));
        place
    }
}

/// Names what text copied from a page or a chat holds in place of plain syntax.
pub fn pasted_text_hint(text: &str) -> Option<String> {
    if text.lines().any(|line| line.starts_with("```")) {
        return Some("remove the Markdown fence".to_owned());
    }
    text.chars().find_map(|character| {
        let (name, meant) = match character {
            '\u{a0}' | '\u{202f}' => ("a no-break space", "a space"),
            '\u{3000}' => ("a full-width space", "a space"),
            '\u{200b}' | '\u{feff}' => ("a zero-width space", "nothing"),
            '：' => ("a full-width colon", "`:`"),
            '，' => ("a full-width comma", "`,`"),
            '“' | '”' | '‘' | '’' => ("a curly quote", "a straight one"),
            _ => return None,
        };
        Some(format!("look for {name} (U+{:04X}) where {meant} was meant", u32::from(character)))
    })
}

pub struct Report<'a> {
    lines: Lines<'a>,
    root: &'a Node,
    diagnostics: Vec<Diagnostic>,
    omitted: usize,
}

impl<'a> Report<'a> {
    pub fn new(file: &'a PipelineFile, root: &'a Node) -> Self {
        Self { lines: Lines::new(file), root, diagnostics: Vec::new(), omitted: 0 }
    }

    pub fn place(&self, key: &[String], aim: Aim) -> Place {
        let dotted =
            (!key.is_empty()).then(|| printable(&secrets::hide_setting("", &key.join("."))));
        Place { key: dotted, ..self.lines.place(self.root.span_of(key, aim)) }
    }

    /// The scalar at `key` as the file has it, which is safe to quote.
    pub fn written(&self, key: &[String]) -> String {
        self.root.written(key)
    }

    /// Whether further mistakes are only counted.
    pub fn is_full(&self) -> bool {
        self.diagnostics.len() >= MAX_DIAGNOSTICS
    }

    pub fn add(&mut self, finding: Finding) {
        if self.is_full() {
            self.omitted += 1;
            return;
        }
        let Finding { key, aim, message, help, related } = finding;
        let place = self.place(&key, aim);
        let marked = place.excerpt.as_ref().and_then(|(line, marked)| line.get(marked.clone()));
        let hint = marked.filter(|_| aim == Aim::Key).and_then(pasted_text_hint);
        self.push(Diagnostic {
            help: hint.or(help.as_deref().map(printable)),
            related: related.map(|key| self.place(&key, aim).into()),
            ..Diagnostic::new(place, message)
        });
    }

    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// The diagnostics in the order of the file.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.place.position);
        if self.omitted > 0 {
            let message = format!("{} more mistakes in this file are not shown", self.omitted);
            self.diagnostics.push(Diagnostic::in_file(&self.lines.file.path, message));
        }
        self.diagnostics
    }
}
