//! `${...}` references, and their values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Environment;
use crate::environment::is_variable_name;
use crate::listing::read_small;
use crate::secrets::{self, Secrets};

const MAX_NESTING: usize = 8;
/// Bounds what one pipeline's references can add up to.
const MAX_SUBSTITUTED_BYTES: usize = 16 << 20;

pub const REFERENCE_FORMS: &str = "the forms are `${NAME}`, `${NAME:-default}`, `${file:PATH}` \
                                   and `${host:name}`; write `$${` for a literal `${`";

pub enum Failure {
    Malformed(String),
    /// Why each reference that has no value has none.
    Unresolved(Vec<String>),
}

/// Gives one pipeline's references their values, and remembers what it gave.
pub struct Scope<'a> {
    environment: &'a Environment,
    folder: &'a Path,
    /// Each is read once, so that all of its uses agree.
    files: BTreeMap<PathBuf, Result<String, String>>,
    substituted_bytes: usize,
    unresolved: Vec<String>,
    pub secrets: Secrets,
}

/// The length of the reference that `text` starts with. Braces nest, as in `${A:-%{b}}`.
pub fn length(text: &str) -> Option<usize> {
    let mut open = 1;
    let close = text.strip_prefix("${")?.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })?;
    Some(close + "${}".len())
}

pub fn is_whole(text: &str) -> bool {
    length(text) == Some(text.len())
}

impl<'a> Scope<'a> {
    pub fn new(environment: &'a Environment, folder: &'a Path) -> Self {
        Self {
            environment,
            folder,
            files: BTreeMap::new(),
            substituted_bytes: 0,
            unresolved: Vec::new(),
            secrets: Secrets::default(),
        }
    }

    /// The `${file:}` paths, whether or not they could be read.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    /// Returns the text with its references replaced, and whether any of it came from outside.
    pub fn substitute(&mut self, text: &str) -> Result<(String, bool), Failure> {
        let before = self.substituted_bytes;
        let expanded = self.expand(text, 0);
        let unresolved = std::mem::take(&mut self.unresolved);
        let expanded = expanded.map_err(Failure::Malformed)?;
        if !unresolved.is_empty() {
            return Err(Failure::Unresolved(unresolved));
        }
        let is_secret = self.substituted_bytes > before;
        if is_secret {
            // A value too short to be recognised alone is recognised with the text around it.
            self.secrets.add(&expanded, &secrets::hide_setting("", text));
        }
        Ok((expanded, is_secret))
    }

    fn expand(&mut self, mut rest: &str, depth: usize) -> Result<String, String> {
        if depth > MAX_NESTING {
            return Err(format!("references are nested more than {MAX_NESTING} deep"));
        }
        let mut expanded = String::new();
        while let Some(start) = rest.find("${") {
            let (before, from) = rest.split_at(start);
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = &from[2..];
            } else {
                let reference;
                (reference, rest) = from.split_at(length(from).ok_or("a `${` is never closed")?);
                expanded.push_str(&self.value_of(reference, depth)?);
            }
        }
        Ok(expanded + rest)
    }

    fn value_of(&mut self, reference: &str, depth: usize) -> Result<String, String> {
        let inner = &reference[2..reference.len() - 1];
        let (name, default) = split_default(inner);
        let found = if let Some(path) = name.strip_prefix("file:").filter(|path| !path.is_empty()) {
            let known_before = self.unresolved.len();
            let path = self.expand(path, depth + 1)?;
            if self.unresolved.len() > known_before {
                return Ok(String::new());
            }
            self.read(&path)
        } else if name == "host:name" {
            Ok(rustix::system::uname().nodename().to_string_lossy().into_owned())
        } else if is_variable_name(name) {
            match self.environment.get(name).map(|value| value.to_str()) {
                Some(Some(value)) => Ok(value.to_owned()),
                Some(None) => return Err(format!("the value of `${{{name}}}` is not UTF-8")),
                None => Err("is not set".to_owned()),
            }
        } else {
            return Err("this `${...}` is not a reference".to_owned());
        };
        match (found, default) {
            (Ok(value), _) if !value.is_empty() || default.is_none() => {
                self.substituted_bytes += value.len();
                if self.substituted_bytes > MAX_SUBSTITUTED_BYTES {
                    let limit = MAX_SUBSTITUTED_BYTES >> 20;
                    return Err(format!("references add more than {limit} MiB to the file"));
                }
                self.secrets.add(&value, &format!("${{{name}}}"));
                Ok(value)
            }
            (_, Some(default)) => self.expand(default, depth + 1),
            (found, None) => {
                self.unresolved.extend(found.err().map(|why| format!("`{reference}` {why}")));
                Ok(String::new())
            }
        }
    }

    fn read(&mut self, path: &str) -> Result<String, String> {
        let path = self.folder.join(path).components().collect();
        let content = self.files.entry(path).or_insert_with_key(|path| {
            let bytes = read_small(path).map_err(|error| format!("cannot be read: {error}"))?;
            let text = String::from_utf8(bytes).map_err(|_| "is not UTF-8 text")?;
            let text = text.trim_start_matches('\u{feff}');
            Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).to_owned())
        });
        content.clone()
    }
}

/// Splits at the first `:-` that is not inside a nested reference.
fn split_default(inner: &str) -> (&str, Option<&str>) {
    let mut open = 0;
    let split = inner.char_indices().find(|&(offset, character)| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0 && inner[offset..].starts_with(":-")
    });
    split.map_or((inner, None), |(offset, _)| (&inner[..offset], Some(&inner[offset + 2..])))
}
