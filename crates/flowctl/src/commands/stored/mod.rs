//! The commands on what a data directory holds, and what they have in common.

pub mod channel;
pub mod dead_letters;
pub mod positions;
mod print;

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use clap::Args;
use flowctl_codec::Printable;
use flowctl_plugin::{Error, Mark};
use flowctl_runtime::Error as RuntimeError;
use flowctl_runtime::admin::{self, Command, Events, Reply, Tally};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::Global;
use crate::style::WARN;

/// A data directory, whether or not a runner is using it.
struct Stored {
    data_dir: PathBuf,
}

impl Stored {
    fn of(global: &Global) -> Result<Self, Error> {
        Ok(Self { data_dir: global.data_dir_to_look_in()? })
    }

    /// Shows progress and warnings, and hands on the other replies. Says if there was no warning.
    fn call(
        &self,
        command: Command,
        mut listen: impl FnMut(Reply) -> io::Result<()>,
    ) -> Result<bool, Error> {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} events, {eta} left")?;
        let (bar, mut is_clean) = (ProgressBar::no_length().with_style(style), true);
        let outcome = admin::call(&self.data_dir, command, |reply| -> Result<(), Error> {
            match reply {
                Reply::Progress { done: 0, .. } => {}
                Reply::Progress { done, total } => {
                    bar.set_length(total);
                    bar.set_position(done);
                }
                Reply::Warning(text) => {
                    is_clean = false;
                    let text = Printable(text.as_bytes());
                    bar.suspend(|| writeln!(anstream::stderr(), "{WARN}warning{WARN:#}: {text}"))?;
                }
                reply if bar.position() == 0 => listen(reply)?,
                reply => bar.suspend(|| listen(reply))?,
            }
            Ok(())
        });
        bar.finish_and_clear();
        if let Some(&RuntimeError::OtherOwner { uid, gid, .. }) =
            outcome.as_ref().err().and_then(|error| error.downcast_ref())
            && rustix::process::geteuid().is_root()
        {
            let mut again = std::process::Command::new("/proc/self/exe");
            let error = again.args(std::env::args_os().skip(1)).uid(uid).gid(gid).exec();
            return Err(
                format!("cannot act as the owner of {}: {error}", self.data_dir.display()).into()
            );
        }
        outcome.map(|()| is_clean)
    }

    /// The replies that `pick` accepts.
    fn collect<T>(&self, command: Command, pick: fn(Reply) -> Option<T>) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        self.call(command, |reply| {
            found.extend(pick(reply));
            Ok(())
        })?;
        Ok(found)
    }

    /// How many events are chosen now, and where they end.
    fn count(&self, events: Events) -> Result<(u64, Mark), Error> {
        let mut counts = self.collect(Command::Count { events }, |reply| match reply {
            Reply::Count { events, upto } => Some((events, upto)),
            _ => None,
        })?;
        Ok(counts.pop().unwrap_or((0, Mark(0))))
    }

    fn change(&self, command: Command) -> Result<Tally, Error> {
        let mut tallies = self.collect(command, |reply| match reply {
            Reply::Tally(tally) => Some(tally),
            _ => None,
        })?;
        Ok(tallies.pop().unwrap_or_default())
    }

    /// Asks, and then discards the events that were there when it asked.
    fn discard(&self, events: Events, what: &str, consent: &Consent) -> Result<u64, Error> {
        let (count @ 1.., upto) = self.count(events.clone())? else { return Ok(0) };
        consent.ask(&format!("Discard {count} {what} for good?"))?;
        Ok(self.change(Command::Discard { events, upto })?.done)
    }
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    fn ask(&self, question: &str) -> Result<(), Error> {
        if self.yes {
            return Ok(());
        }
        let question = Printable(question.as_bytes());
        if !io::stdin().is_terminal() {
            return Err(format!("{question} There is no terminal to ask on; add --yes").into());
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err("nothing was changed".into()),
        }
    }
}
