//! The `exec` source.

use std::collections::BTreeMap;

use super::Role::Source;
use super::{BATCHES, Kind, encoding};
use crate::part::Part;
use crate::text::{Bare, Piece, Text};
use crate::yaml::{Map, Node};

pub const KINDS: &[Kind] = &[(Source, &["exec", "source.ExecSource"], exec)];

fn exec(part: &mut Part) {
    part.becomes("exec");
    part.require(&["command"]);
    let shell = part.word("shell");
    if let Some(command) = part.free_text("command", Bare::Literal) {
        if command.spelt().split_whitespace().next().is_some_and(|it| it.ends_with("tail")) {
            part.loses(
                "`tail` keeps no position, so a restart skips or repeats lines; use `taildir`",
            );
        }
        let command = part.hide_secrets("command", command);
        set_command(part, shell.as_deref(), &command);
    }
    if part.flag("restart", false) {
        part.set("restart", "always");
        let pause = part.millis("restartThrottle", 10_000);
        part.set_if("interval", (!pause.is_zero()).then_some(pause));
    } else {
        part.set("restart", "never");
        part.unneeded(&["restartThrottle"], "`restart` is off");
    }
    encoding(part, "charset");
    part.unneeded(&["batchSize", "batchTimeout"], BATCHES);
    part.unneeded(&["logStdErr"], "standard error always goes to the runner's log");
    part.differs("the program runs in the pipeline file's folder");
    part.loses("a full channel ends the program, and loses the lines in hand");
}

/// Nothing is substituted in our `command`, so variables reach it through `env` and a shell.
fn set_command(part: &mut Part, shell: Option<&str>, command: &Text) {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let mut variables = BTreeMap::new();
    let mut script = String::new();
    let mut quoting = Quoting::default();
    for piece in command.pieces() {
        match piece {
            Piece::Literal(text) if shell.is_some() => {
                text.chars().for_each(|character| quoting.read(character));
                script += text;
            }
            Piece::Literal(text) => script.extend(text.chars().map(shell_character)),
            Piece::Variable { name, .. } => {
                // Unquoted, the shell splits the value into words, as Flume does.
                script += &match quoting.open {
                    Some('\'') => format!("'\"${{{name}}}\"'"),
                    _ => format!("${{{name}}}"),
                };
                variables.insert(name, Text::from(piece.clone()));
            }
        }
    }
    let arguments = match (shell, command.literal()) {
        (Some(shell), _) => [words(shell), vec![script]].concat(),
        (None, Some(command)) => words(command),
        (None, None) => [words("/bin/sh -fc"), vec![format!("exec {script}")]].concat(),
    };
    part.set("command", Vec::from_iter(arguments.iter().map(|it| Node::verbatim(it))));
    if !variables.is_empty() {
        let env = variables.into_iter().fold(Map::default(), |env, (name, it)| env.with(name, it));
        part.set("env", env);
    }
}

/// Which quotes a shell is within.
#[derive(Default)]
struct Quoting {
    open: Option<char>,
    is_escaped: bool,
}

impl Quoting {
    fn read(&mut self, character: char) {
        match (self.open, character) {
            _ if self.is_escaped => self.is_escaped = false,
            (None | Some('"'), '\\') => self.is_escaped = true,
            (None, '\'' | '"') => self.open = Some(character),
            (Some(open), _) if open == character => self.open = None,
            _ => {}
        }
    }
}

/// Without `shell`, Flume gives no character but a blank any meaning.
fn shell_character(character: char) -> String {
    match character {
        _ if character.is_ascii_whitespace() => " ".to_owned(),
        _ if character.is_alphanumeric() || "-_./=:,@".contains(character) => character.into(),
        _ => format!("\\{character}"),
    }
}
