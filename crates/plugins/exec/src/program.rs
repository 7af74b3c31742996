//! What to run.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use flowctl_plugin::{BuildContext, SettingError};
use tokio::process::Command;

/// The checked settings `command` and `env`.
pub struct Program {
    name: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    folder: PathBuf,
}

impl Program {
    /// Whether the program exists is left to the host that runs it.
    pub fn new(
        command: Vec<String>,
        env: BTreeMap<String, String>,
        context: &BuildContext,
    ) -> Result<Self, SettingError> {
        if let Some(index) = command.iter().position(|word| word.contains('\0')) {
            return Err(SettingError::new(&format!("command.{index}"), "this holds a zero byte"));
        }
        let unusable = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        if let Some((name, _)) = env.iter().find(unusable) {
            return Err(SettingError::new("env", format!("cannot set the variable {name:?}"))
                .help("a name cannot be empty or hold `=`, and nothing can hold a zero byte"));
        }
        let mut words = command.into_iter();
        let Some(name) = words.next().filter(|name| !name.is_empty()) else {
            return Err(SettingError::new("command", "`command` must begin with a program"));
        };
        if name.contains(char::is_whitespace) && !context.path(&name).exists() {
            return Err(SettingError::new("command.0", "the program's name holds a space").help(
                "no shell splits it: write `[tail, -F, app.log]` or `[sh, -c, 'tail -F app.log']`",
            ));
        }
        Ok(Self { name, args: words.collect(), env, folder: context.folder().to_owned() })
    }

    pub fn command(&self) -> Command {
        // A bare name is looked up in `PATH`.
        let base = if self.name.contains('/') { &self.folder } else { Path::new("") };
        let mut command = Command::new(base.join(&self.name));
        command.args(&self.args).current_dir(&self.folder);
        // These would let the child speak to systemd as if it were the runner.
        command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM").envs(&self.env);
        command
    }
}

/// The name alone, since arguments may hold secrets.
impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{}`", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_cannot_run_anywhere_is_refused() {
        let mistake = |command: &[&str], variable: &str| {
            let command = command.iter().map(|&word| word.into()).collect();
            let env = [(variable.to_owned(), "x".to_owned())].into();
            Program::new(command, env, &BuildContext::new("/")).err().map(|it| it.key.join("."))
        };
        assert_eq!(mistake(&["sh", "-c", "echo a b"], "A"), None);
        assert_eq!(mistake(&[], "A").unwrap(), "command");
        assert_eq!(mistake(&["tail -F app.log"], "A").unwrap(), "command.0");
        assert_eq!(mistake(&["echo", "a\0"], "A").unwrap(), "command.1");
        assert_eq!(mistake(&["echo"], "A=B").unwrap(), "env");
    }
}
