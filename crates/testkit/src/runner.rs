//! A running `flowctl run`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::sandbox::ending;
use crate::{
    Finished, OrPanic, PATIENCE, Process, Sandbox, Signal, Status, count_lines, poll, wait_for,
};

const NOBODY: u32 = 65_534;

/// How to start a runner.
pub struct Launch {
    sandbox: Sandbox,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    uid: Option<u32>,
    descriptor_limit: Option<u64>,
    stdout: Option<Stdio>,
}

impl Launch {
    pub(crate) fn new(sandbox: Sandbox) -> Self {
        let args = vec!["run".into()];
        Self { sandbox, args, env: Vec::new(), uid: None, descriptor_limit: None, stdout: None }
    }

    /// Adds an argument after `run`.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: &[&str]) -> Self {
        args.iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs as another user, who is given the sandbox and its top folders. Needs root.
    pub fn uid(self, uid: u32) -> Self {
        Self { uid: Some(uid), ..self }
    }

    /// Makes file permissions bind the runner, also when the test runs as root.
    pub fn unprivileged(self) -> Self {
        if rustix::process::geteuid().is_root() { self.uid(NOBODY) } else { self }
    }

    /// Sets the soft and the hard limit on open files.
    pub fn descriptor_limit(self, limit: u64) -> Self {
        Self { descriptor_limit: Some(limit), ..self }
    }

    /// Sends standard output here, and does not capture it.
    pub fn stdout(self, stdout: impl Into<Stdio>) -> Self {
        Self { stdout: Some(stdout.into()), ..self }
    }

    /// Starts the runner, and waits until it answers `status`.
    #[track_caller]
    pub fn start(self) -> Runner {
        let runner = self.spawn();
        runner.wait_until("the runner to answer", || {
            runner.sandbox.try_status().is_some_and(|status| status["pid"] == runner.process().0)
        });
        runner
    }

    /// Runs with `--once`, to the end.
    #[track_caller]
    pub fn once(self) -> Finished {
        self.arg("--once").spawn().wait()
    }

    /// Starts the runner without waiting for it.
    #[track_caller]
    pub fn spawn(self) -> Runner {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let mut command = self.command();
        let Self { sandbox, args, env, stdout, .. } = self;
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let path = |stream| sandbox.path(format!("runner-{number}.{stream}"));
        let (stdout_path, stderr_path) = (path("stdout"), path("stderr"));
        let capture =
            |path| Stdio::from(File::create(path).or_panic("capture the runner's output"));
        command.args(args).envs(env).stderr(capture(&stderr_path));
        command.stdout(stdout.unwrap_or_else(|| capture(&stdout_path)));
        let child = command.spawn().or_panic(format_args!("start {command:?}"));
        Runner { sandbox, child, stdout_path, stderr_path }
    }

    #[track_caller]
    fn command(&self) -> Command {
        let sandbox = &self.sandbox;
        let binary = self.uid.map_or_else(|| sandbox.binary.clone(), |uid| hand_over(sandbox, uid));
        let mut command = sandbox.program(&binary);
        if let Some(limit) = self.descriptor_limit {
            command = sandbox.program("sh");
            command.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#)).arg(binary);
        }
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }
}

/// Gives a user the sandbox, and a copy of the binary, whose own folder may be closed to them.
#[track_caller]
fn hand_over(sandbox: &Sandbox, uid: u32) -> PathBuf {
    for folder in ["", "pipelines", "in", "out"] {
        std::os::unix::fs::chown(sandbox.path(folder), Some(uid), Some(uid))
            .or_panic("hand the sandbox to another user");
    }
    let copy = sandbox.path("flowctl");
    if !copy.exists() && fs::hard_link(&sandbox.binary, &copy).is_err() {
        // Written here, the copy could still be open in a child that another test is starting.
        Finished::of(Command::new("cp").arg(&sandbox.binary).arg(&copy)).assert_success();
    }
    copy
}

/// A runner, killed when dropped. If that is because of a panic, its log is printed.
pub struct Runner {
    sandbox: Sandbox,
    child: Child,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
}

impl Runner {
    /// For signals, memory, CPU time, threads and descriptors.
    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn stdout(&self) -> String {
        self.sandbox.text(&self.stdout_path)
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.sandbox.text(&self.stderr_path)
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        Status(self.sandbox.flowctl(&["status", "--json"]).json())
    }

    /// Runs `flowctl reload`, which must succeed.
    #[track_caller]
    pub fn reload(&self) -> Finished {
        self.sandbox.flowctl(&["reload"]).assert_success()
    }

    /// Waits for `probe` to give a value. Fails at once if the runner exits.
    #[track_caller]
    pub fn wait_for<T>(
        &self,
        what: &str,
        deadline: Duration,
        mut probe: impl FnMut() -> Option<T>,
    ) -> T {
        let outcome = poll(deadline, || {
            let alive = self.process().is_alive();
            probe().map(Some).or((!alive).then_some(None))
        });
        match outcome {
            Some(Some(value)) => value,
            Some(None) => panic!("the runner exited while the test waited for {what}"),
            None => panic!("gave up after {deadline:?} waiting for {what}"),
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, PATIENCE, || condition().then_some(()));
    }

    /// Returns the first status that meets `condition`.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        what: &str,
        mut condition: impl FnMut(&Status) -> bool,
    ) -> Status {
        self.wait_for(what, PATIENCE, || self.sandbox.try_status().filter(&mut condition))
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Waits until a file holds at least `count` whole lines.
    #[track_caller]
    pub fn wait_for_lines(&self, path: impl AsRef<Path>, count: u64) {
        let what = format!("{count} lines in {}", path.as_ref().display());
        self.wait_until(&what, || count_lines(&self.sandbox.read(&path)) >= count);
    }

    /// Waits until no channel holds an event. Input that is still unread does not count.
    #[track_caller]
    pub fn wait_until_drained(&self) -> Status {
        self.wait_for_status("the channels to drain", Status::is_drained)
    }

    /// The end of a test: waits until drained, checks the ledger and stops cleanly. Returns the
    /// status that was checked.
    #[track_caller]
    pub fn finish(self) -> Status {
        let mut status = self.wait_until_drained();
        // Sources and channels are not read at one instant, so a batch can be between them.
        poll(Duration::from_secs(5), || {
            if status.ledger_faults().is_empty() {
                return Some(());
            }
            status = self.wait_until_drained();
            None
        });
        status.check_ledger();
        self.stop().assert_success();
        status
    }

    /// Sends SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.process().signal(Signal::TERM);
        self.wait()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(self) -> Finished {
        self.process().signal(Signal::KILL);
        self.wait()
    }

    /// Waits for the runner to exit.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status = wait_for("the runner to exit", PATIENCE, || self.child.try_wait().ok()?);
        Finished { status, stdout: self.stdout(), stderr: self.log() }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the runner's log\n{}", ending(&self.log()));
            // A runner that is stuck would not answer, so the question is not waited for long.
            let asked = self.sandbox.command().arg("status").stdout(Stdio::piped()).spawn();
            if let Ok(mut asked) = asked {
                poll(Duration::from_secs(3), || asked.try_wait().ok()?);
                let _ = asked.kill();
                let answer = asked.wait_with_output().map(|output| output.stdout);
                eprintln!(
                    "--- its status\n{}",
                    String::from_utf8_lossy(&answer.unwrap_or_default())
                );
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
