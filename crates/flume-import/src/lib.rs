//! Turns a Flume properties file into pipeline files, and a report on each.
//!
//! The file's keys are dealt out to its agents, and theirs to components. A component's converter,
//! in `components`, takes the keys that it knows. Whatever is left over at any level is reported,
//! so no key can go missing in silence.

mod agent;
mod components;
mod globs;
mod groups;
mod java;
mod names;
mod part;
mod properties;
mod report;
mod selectors;
mod settings;
mod text;
mod yaml;

pub use report::{Note, Topic};

use names::Names;
use settings::Settings;
use text::Scope;

/// The largest file that [`import`] takes.
pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("line {0}: `\\u` must be followed by the four hex digits of a character")]
    BadEscape(usize),
    #[error("the file defines no agent; it needs lines such as `a1.channels = c1`")]
    NoAgent,
    #[error("the file has no agent named `{wanted}`; its agents are {known}")]
    UnknownAgent { wanted: String, known: String },
}

pub struct Import {
    pub pipelines: Vec<Pipeline>,
    /// On the lines that belong to no agent.
    pub notes: Vec<Note>,
}

/// What became of one agent.
pub struct Pipeline {
    pub agent: String,
    /// A valid pipeline name, and so a safe file stem.
    pub name: String,
    pub yaml: String,
    pub notes: Vec<Note>,
}

impl Pipeline {
    /// How many things could not be carried over. The YAML marks each, and is invalid until then.
    pub fn gaps(&self) -> usize {
        self.notes.iter().filter(|note| note.topic == Topic::Gap).count()
    }
}

/// Converts every agent, or the one called `name`. A file's only agent takes `name` as its own.
pub fn import(file: &[u8], name: Option<&str>) -> Result<Import, Error> {
    if file.len() > MAX_FILE_BYTES {
        return Err(Error::TooLarge);
    }
    // A comment may be in any encoding. A value that is not UTF-8 is refused where it is used.
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let (mut settings, mut notes) = Settings::new(properties::parse(&text)?);
    let scope = Scope::new(&settings);
    let agents = settings.agents();
    match name {
        _ if agents.is_empty() => return Err(Error::NoAgent),
        Some(wanted) if agents.len() > 1 && !agents.iter().any(|agent| agent == wanted) => {
            return Err(Error::UnknownAgent {
                wanted: wanted.into(),
                known: report::list(&agents),
            });
        }
        _ => {}
    }
    let mut names = Names::default();
    let mut pipelines = Vec::new();
    for agent in &agents {
        let own = settings.take_under(agent);
        if agents.len() == 1 || name.is_none_or(|name| name == agent) {
            let name = names.claim(name.unwrap_or(agent));
            let (yaml, notes) = agent::convert(agent, &name, own, &scope);
            pipelines.push(Pipeline { agent: agent.clone(), name, yaml, notes });
        }
    }
    notes.extend(settings.into_ignored(&scope));
    Ok(Import { pipelines, notes })
}
