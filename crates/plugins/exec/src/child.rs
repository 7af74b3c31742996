//! A child process whose descendants end with it, and with the runner.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use flowctl_plugin::{Reporter, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::{self, ChildStdout, Command};
use tokio_util::task::AbortOnDropHandle;

use crate::log;
use crate::program::Program;

/// How long processes have between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(1);

/// Runs in the child's process group and reads a pipe that only the runner holds open, so it
/// wakes when the runner dies in any way. A parent-death signal would reach only the child, and
/// would be sent as soon as the thread that spawned it ended.
const WATCHDOG: &str = "trap '' HUP INT QUIT TERM; read _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// Where a child's standard output goes.
pub enum Stdout {
    Piped,
    Logged,
}

/// Leads a process group, all of which is killed on drop.
pub struct Child {
    process: process::Child,
    group: Pid,
    /// Until it is reaped, no other group can get this one's id.
    watchdog: process::Child,
    /// Ends once every process has closed standard error.
    log: AbortOnDropHandle<Option<String>>,
}

impl Child {
    pub fn spawn(
        program: &Program,
        stdin: impl Into<Stdio>,
        stdout: Stdout,
        reporter: &Reporter,
    ) -> Result<Self> {
        Self::start(program.command().stdin(stdin), stdout, reporter)
            .map_err(|error| format!("cannot start {program}: {error}").into())
    }

    fn start(command: &mut Command, stdout: Stdout, reporter: &Reporter) -> io::Result<Self> {
        let (said, stderr) = io::pipe()?;
        let said = pipe::Receiver::from_owned_fd(OwnedFd::from(said))?;
        command.stdout(match stdout {
            Stdout::Piped => Stdio::piped(),
            Stdout::Logged => stderr.try_clone()?.into(),
        });
        let process = command.stderr(stderr).process_group(0).spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id as i32));
        let group = group.expect("a child that was not waited for has an id");
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "flowctl-watchdog"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(group.as_raw_pid())
            .spawn()
            .map_err(|error| {
                let _ = kill_process_group(group, Signal::KILL);
                io::Error::other(format!("/bin/sh, which watches over it: {error}"))
            })?;
        let log = AbortOnDropHandle::new(tokio::spawn(log::relay(said, reporter.clone())));
        Ok(Self { process, group, watchdog, log })
    }

    /// Takes the pipe of a child that was spawned with [`Stdout::Piped`].
    pub fn stdout(&mut self) -> ChildStdout {
        self.process.stdout.take().expect("standard output is piped, and taken once")
    }

    /// Waits for the child itself to exit. Cancel-safe.
    pub async fn exited(&mut self) {
        let _ = self.process.wait().await;
    }

    /// Ends whatever is left of the group, and reaps it.
    pub async fn end(mut self) -> Ending {
        self.signal(Signal::TERM);
        let quiet = async { tokio::join!(self.process.wait(), &mut self.log).1 };
        let last_words = tokio::time::timeout(GRACE, quiet).await.ok().and_then(|it| it.ok()?);
        self.signal(Signal::KILL);
        // A child that has become another user cannot be killed, and is not waited for long.
        let reaped = async { tokio::join!(self.process.wait(), self.watchdog.wait()).0 };
        let status = tokio::time::timeout(GRACE, reaped).await.ok().and_then(|it| it.ok());
        Ending { status, last_words }
    }

    fn signal(&self, signal: Signal) {
        if self.watchdog.id().is_some() {
            let _ = kill_process_group(self.group, signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// How a child ended. It displays as what follows the program's name in a sentence.
pub struct Ending {
    status: Option<ExitStatus>,
    last_words: Option<String>,
}

impl Ending {
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.code(), self.status) {
            (Some(code), _) => write!(out, "exited with status {code}")?,
            (None, Some(status)) => write!(out, "was ended by {status}")?,
            (None, None) => write!(out, "could not be ended")?,
        }
        self.last_words.iter().try_for_each(|line| write!(out, "; it last said: {line}"))
    }
}
