//! A folder to run flowctl in.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use crate::{Launch, OrPanic, Runner, Status};

/// A temporary folder that holds `pipelines/`, `in/` and `out/`, and `data/` once a runner has
/// started. Commands run in it, and the paths that its methods take start at it. A pipeline
/// reaches the others as `../in` and `../out`.
///
/// The folder goes with the last clone, unless `FLOWCTL_TEST_KEEP` is set.
#[derive(Clone)]
pub struct Sandbox {
    root: Arc<TempDir>,
    pub(crate) binary: PathBuf,
}

impl Sandbox {
    #[track_caller]
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let keep = std::env::var_os("FLOWCTL_TEST_KEEP").is_some();
        let root = tempfile::Builder::new().prefix("flowctl-").disable_cleanup(keep).tempdir();
        let root = Arc::new(root.or_panic("create a temporary folder"));
        for folder in ["pipelines", "in", "out"] {
            fs::create_dir(root.path().join(folder)).or_panic("create the sandbox");
        }
        Self { root, binary: binary.into() }
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    /// Saves `pipelines/<file>`, dedented, by renaming a hidden file over it.
    #[track_caller]
    pub fn save(&self, file: &str, text: &str) {
        let hidden = self.write(format!("pipelines/.{file}.new"), dedent(text));
        fs::rename(hidden, self.path("pipelines").join(file)).or_panic(format_args!("save {file}"));
    }

    /// Saves `pipelines/<file>`, dedented, by truncating and writing it.
    #[track_caller]
    pub fn save_in_place(&self, file: &str, text: &str) {
        self.write(format!("pipelines/{file}"), dedent(text));
    }

    /// Creates or replaces a file, and its folders. Returns its absolute path.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.put(path.as_ref(), content.as_ref(), fs::File::options().write(true).truncate(true))
    }

    /// Like [`Self::write`], but keeps what the file holds.
    #[track_caller]
    pub fn append(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.put(path.as_ref(), content.as_ref(), fs::File::options().append(true))
    }

    #[track_caller]
    fn put(&self, path: &Path, content: &[u8], options: &mut fs::OpenOptions) -> PathBuf {
        let path = self.path(path);
        (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| options.create(true).open(&path)?.write_all(content))
            .or_panic(format_args!("write {}", path.display()));
        path
    }

    /// A file's content, or nothing if it does not exist yet.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> Vec<u8> {
        match fs::read(self.path(&path)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            content => content.or_panic(format_args!("read {}", path.as_ref().display())),
        }
    }

    /// [`Self::read`] as text.
    #[track_caller]
    pub fn text(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&self.read(path)).into_owned()
    }

    /// The absolute paths of all files under a folder, hidden ones too, sorted.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        let mut files: Vec<_> = paths
            .flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] })
            .collect();
        files.sort();
        files
    }

    /// `flowctl`, set to run here and use `data/`.
    pub fn command(&self) -> Command {
        self.program(&self.binary)
    }

    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).env("FLOWCTL_DATA_DIR", self.path("data"));
        // Under systemd, the test's own surroundings would redirect the runner's log.
        command.env_remove("JOURNAL_STREAM").env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
        command
    }

    /// Runs a subcommand to its end.
    #[track_caller]
    pub fn flowctl(&self, args: &[&str]) -> Finished {
        Finished::of(self.command().args(args))
    }

    /// `flowctl run`, to be adjusted and started.
    pub fn launch(&self) -> Launch {
        Launch::new(self.clone())
    }

    /// Starts `flowctl run`, and waits until it answers.
    #[track_caller]
    pub fn start(&self) -> Runner {
        self.launch().start()
    }

    /// Runs `flowctl run --once` to its end.
    #[track_caller]
    pub fn run_once(&self) -> Finished {
        self.launch().once()
    }

    /// `None` if no runner answers.
    pub fn try_status(&self) -> Option<Status> {
        serde_json::from_str(&self.flowctl(&["status", "--json"]).stdout).ok().map(Status)
    }
}

/// A command that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs any command to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().or_panic(format_args!("run {command:?}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_code(0)
    }

    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, but got {self}");
        self
    }

    /// Checks that standard output or standard error holds `text`.
    #[track_caller]
    pub fn assert_says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "expected the command to say {text:?}, but got {self}");
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).or_panic(format_args!("read JSON from {self}"))
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (stdout, stderr) = (ending(&self.stdout), ending(&self.stderr));
        write!(out, "{}\n--- stdout\n{stdout}\n--- stderr\n{stderr}", self.status)
    }
}

/// As much of the end of some output as is worth showing.
pub(crate) fn ending(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(8000))..]
}

/// Removes a first empty line and the indentation that all lines share.
pub fn dedent(text: &str) -> String {
    let lines = || text.strip_prefix('\n').unwrap_or(text).trim_end_matches(' ').lines();
    let indents = lines().filter_map(|line| line.find(|c| c != ' '));
    let indent = indents.min().unwrap_or(0);
    lines().flat_map(|line| [line.get(indent..).unwrap_or(""), "\n"]).collect()
}
