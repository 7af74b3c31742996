//! Text and paths made from an event's headers and time, with Flume's escapes.

mod clock;
mod group;
mod host;
mod parse;
mod render;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use jiff::tz::TimeZone;

use self::clock::Field;
pub use self::clock::Rounding;
pub use self::group::Group;
pub use self::render::{Renderer, Unrenderable};

/// A mistake in a template.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TemplateError {
    pub message: String,
    pub help: &'static str,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(Vec<u8>),
    Header { name: String, fallback: Option<String> },
    Time(Field),
}

/// A compiled template. It renders plain text, in UTC and unrounded, until told otherwise.
#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Part>,
    zone: TimeZone,
    rounding: Option<Rounding>,
    /// For a path, how many bytes the caller adds to its last name.
    path_reserve: Option<usize>,
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        Self::from_source(text.as_bytes())
    }
}

impl Template {
    /// Compiles text that need not be UTF-8, such as that of [`source`](Self::source).
    pub fn from_source(source: &[u8]) -> Result<Self, TemplateError> {
        let parts = parse::parts(source)?;
        Ok(Self { parts, zone: TimeZone::UTC, rounding: None, path_reserve: None })
    }

    /// Text that compiles to the same parts on any host and in any folder.
    pub fn source(&self) -> Vec<u8> {
        parse::source(&self.parts)
    }

    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    pub fn rounded(self, rounding: Option<Rounding>) -> Self {
        Self { rounding, ..self }
    }

    /// Renders a missing header that has no fallback as nothing.
    pub fn lenient(mut self) -> Self {
        for part in &mut self.parts {
            if let Part::Header { fallback, .. } = part {
                fallback.get_or_insert_default();
            }
        }
        self
    }

    /// Makes this a path, in which a header is always one visible name or a part of one. The
    /// caller will add up to `reserve` bytes to the last name.
    pub fn into_path(self, reserve: usize) -> Self {
        Self { path_reserve: Some(reserve), ..self }
    }

    /// Starts a relative path at `folder`, which is literal text whatever it holds.
    pub fn under(mut self, folder: &Path) -> Self {
        if !self.fixed_start().starts_with(b"/") {
            let mut start = folder.join("").as_os_str().as_bytes().to_vec();
            if let Some(Part::Literal(first)) = self.parts.first() {
                start.extend(first);
                self.parts.remove(0);
            }
            self.parts.insert(0, Part::Literal(start));
        }
        self
    }

    /// This path, a slash, and `name`.
    pub fn join(mut self, name: Template) -> Self {
        parse::push_literal(&mut self.parts, b"/");
        self.parts.extend(name.parts);
        self
    }

    /// The text before the first escape.
    pub fn fixed_start(&self) -> &[u8] {
        match self.parts.first() {
            Some(Part::Literal(text)) => text,
            _ => b"",
        }
    }

    /// The names in `%{...}`.
    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Header { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    /// Checks what every event has in common, so that a path that can never be used is refused.
    pub fn check(&self) -> Result<(), Unrenderable> {
        let mut sample = crate::Batch::from_bodies([""]);
        for name in self.header_names() {
            sample.set_header(name, crate::Column::constant("0"));
        }
        self.renderer(&sample).render(0, &mut Vec::new())
    }

    /// The span of time within which the time escapes cannot change, if there are any.
    fn resolution_millis(&self) -> Option<i64> {
        let resolution = |part: &Part| match part {
            Part::Time(field) => Some(field.resolution_millis()),
            _ => None,
        };
        self.parts.iter().filter_map(resolution).min()
    }
}
