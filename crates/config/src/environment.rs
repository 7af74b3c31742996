//! The variables that references read.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::listing::read_text;
use crate::{Diagnostic, Place};

/// The process's variables, and over them those of an env file.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn load(env_file: Option<&Path>) -> Result<Self, Vec<Diagnostic>> {
        let mut environment: Self = std::env::vars_os().collect();
        let Some(path) = env_file else { return Ok(environment) };
        let mut mistakes = Vec::new();
        for (index, line) in read_text(path).map_err(|mistake| vec![mistake])?.lines().enumerate() {
            match parse_line(line) {
                Ok(None) => {}
                Ok(Some((name, value))) => {
                    environment.variables.insert(name.into(), value.into());
                }
                // The line itself is not quoted, since any part of it may be a secret.
                Err((message, help)) => {
                    mistakes.push(Diagnostic::new(Place::line(path, index + 1), message).help(help))
                }
            }
        }
        if mistakes.is_empty() { Ok(environment) } else { Err(mistakes) }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }
}

impl<Name: Into<OsString>, Value: Into<OsString>> FromIterator<(Name, Value)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { variables: pairs.collect() }
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A cause and its cure.
type Refusal = (&'static str, &'static str);

/// Values are taken byte for byte. A form that shells, systemd and Docker read differently from
/// each other is refused, because a wrong guess would change a password.
fn parse_line(line: &str) -> Result<Option<(&str, &str)>, Refusal> {
    const QUOTE_IT: &str =
        "put the whole value in single quotes; all between them is kept as it is";
    let line = line.trim_ascii();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
    let (name, written) = assignment
        .map(|(name, written)| (name.trim_ascii(), written))
        .filter(|(name, _)| is_variable_name(name))
        .ok_or(("expected NAME=value", "a name is made of letters, digits and `_`"))?;
    let value = written.trim_ascii_start();
    let Some(quote) = value.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        return match written.contains(" #") || written.contains("\t#") {
            true => Err(("this `#` could start a comment or belong to the value", QUOTE_IT)),
            false => Ok(Some((name, value))),
        };
    };
    let inner = &value[1..];
    let ends_value = |rest: &str| {
        let comment = rest.trim_ascii_start();
        rest.is_empty() || (comment.starts_with('#') && comment.len() < rest.len())
    };
    let close = inner.match_indices(quote).find(|(offset, _)| ends_value(&inner[offset + 1..]));
    let (close, _) =
        close.ok_or(("the value's opening quote is not closed at its end", QUOTE_IT))?;
    if quote == '"' && inner[..close].contains('\\') {
        return Err(("a backslash in double quotes could be an escape or itself", QUOTE_IT));
    }
    Ok(Some((name, &inner[..close])))
}

#[cfg(test)]
mod tests {
    use super::parse_line;

    #[test]
    fn values_are_taken_byte_for_byte() {
        for (line, value) in [
            (r#"A=p"a'$s#\n${B}="#, r#"p"a'$s#\n${B}="#),
            ("export A = two words ", "two words"),
            (r"A=' it's \ #1 ' # it's a comment", r" it's \ #1 "),
            (r#"A="$x""#, "$x"),
            ("A=#1", "#1"),
            ("A=", ""),
        ] {
            assert_eq!(parse_line(line), Ok(Some(("A", value))), "{line}");
        }
    }

    #[test]
    fn what_tools_disagree_on_is_refused() {
        for line in ["A=x # note", "A= #", r#"A="x\"y""#, "A='open", "A", "1A=x", "=x", "A B=x"] {
            assert!(parse_line(line).is_err(), "{line}");
        }
    }
}
