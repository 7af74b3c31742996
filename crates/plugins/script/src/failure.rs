//! Why a script did not finish an event, in words that name the script's line.

use std::fmt;

use mlua::Error;

/// The chunk name of the Luau code that flowctl brings, whose lines mean nothing to a user.
pub const OWN_CHUNK: &str = "flowctl";

/// A message may quote an event of any size.
const MAX_MESSAGE_CHARS: usize = 400;

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    pub out_of_memory: bool,
}

impl Failure {
    pub fn new(message: String) -> Self {
        Self { message, out_of_memory: false }
    }

    /// `script` is the script's chunk name, and `max_memory` its limit.
    pub fn describe(error: &Error, script: &str, max_memory: impl fmt::Display) -> Self {
        let (mut cause, mut traceback) = (error, "");
        while let Error::CallbackError { cause: inner, traceback: outer } = cause {
            (cause, traceback) = (inner, outer);
        }
        let text = match cause {
            Error::MemoryError(_) => {
                let message = format!("{script}: the script needs over {max_memory} of memory");
                return Self { message, out_of_memory: true };
            }
            Error::RuntimeError(text) | Error::SyntaxError { message: text, .. } => text.clone(),
            other => other.to_string(),
        };
        let (message, traceback) =
            text.split_once("\nstack traceback:").unwrap_or((&text, traceback));
        let message = after_line(message, OWN_CHUNK).map_or(message, |(_, rest)| rest);
        let frame = || traceback.lines().find_map(|frame| after_line(frame.trim_start(), script));
        Self::new(match after_line(message, script).or_else(|| Some((frame()?.0, message))) {
            Some((line, message)) => format!("{script}:{line}: {message:.MAX_MESSAGE_CHARS$}"),
            None => format!("{script}: {message:.MAX_MESSAGE_CHARS$}"),
        })
    }
}

/// Splits `chunk:line: rest`.
fn after_line<'a>(text: &'a str, chunk: &str) -> Option<(u32, &'a str)> {
    let (line, rest) = text.strip_prefix(chunk)?.strip_prefix(':')?.split_once(':')?;
    Some((line.parse().ok()?, rest.trim_start()))
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}
