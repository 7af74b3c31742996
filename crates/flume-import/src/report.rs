//! What there is to say about an import.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Carried,
    Unneeded,
    Ignored,
    Differs,
    Loses,
    Variable,
    Gap,
}

impl Topic {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Carried => "Carried over",
            Self::Unneeded => "No longer needed",
            Self::Ignored => "Left out, as Flume ignores it too",
            Self::Differs => "Behaves differently",
            Self::Loses => "Where the original loses data",
            Self::Variable => "Set before running",
            Self::Gap => "Not carried over",
        }
    }
}

/// One line of the report. It may name keys, but holds no value that could be a secret.
#[derive(Clone, Debug)]
pub struct Note {
    pub topic: Topic,
    /// Such as `source r1` or `line 12`.
    pub subject: String,
    pub text: String,
}

impl Note {
    pub(crate) fn new(topic: Topic, subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { topic, subject: subject.into(), text: text.into() }
    }
}

/// `` `a`, `b` ``
pub fn list(names: &[impl AsRef<str>]) -> String {
    names.iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
